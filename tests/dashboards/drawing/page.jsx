// `window.draw` turns a dashboard's JSON into a scene, as Grafana does when it opens one.
import '@fontsource/inter/latin-400.css';
import '@fontsource/inter/latin-500.css';

import * as data from '@grafana/data';
import * as runtime from '@grafana/runtime';
import * as scenes from '@grafana/scenes';
import { GlobalStyles } from '@grafana/ui';
import { createRoot } from 'react-dom/client';
import { BrowserRouter } from 'react-router-dom';
import { catchError, from, map, of } from 'rxjs';

import { plugin } from './panels.jsx';
import { Prometheus } from './prometheus.js';

// What Grafana's own page sets up before it opens a dashboard.
function provide(source) {
  data.standardTransformersRegistry.setInit(() =>
    Object.values(data.standardTransformers)
      .filter((one, n, all) => all.findIndex(({ id }) => id === one.id) === n)
      .map((transformation) => ({ id: transformation.id, transformation })),
  );
  runtime.setAppEvents(new data.EventBusSrv());
  runtime.setPluginImportUtils({ getPanelPluginFromCache: plugin });
  runtime.setTemplateSrv({ getAdhocFilters: () => [] });
  runtime.setDataSourceSrv({
    get: async () => source,
    getList: () => [source],
    getInstanceSettings: () => source,
  });
  runtime.setRunRequest((_, request) => {
    const answer = { request, timeRange: request.range };
    const isMark = (frame) => frame.meta?.dataTopic === 'annotations';
    return from(source.query(request)).pipe(
      map((frames) => ({
        ...answer,
        state: 'Done',
        series: frames.filter((frame) => !isMark(frame)),
        annotations: frames.filter(isMark),
      })),
      catchError((error) => of({ ...answer, state: 'Error', series: [], errors: [error] })),
    );
  });
}

function variable({ type, multi, current, ...rest }, chosen) {
  const value = chosen[rest.name] ?? current?.value;
  const state = { ...rest, isMulti: multi, value, text: chosen[rest.name] ?? current?.text };
  if (type === 'datasource') {
    return new scenes.DataSourceVariable({ ...state, pluginId: rest.query });
  }
  return new { query: scenes.QueryVariable, custom: scenes.CustomVariable }[type](state);
}

function panel(json, $variables) {
  const { type, title, description, options, fieldConfig, datasource, maxDataPoints } = json;
  const $data = new scenes.SceneDataTransformer({
    $data: new scenes.SceneQueryRunner({
      datasource,
      queries: json.targets,
      maxDataPoints,
      maxDataPointsFromWidth: true,
    }),
    transformations: json.transformations ?? [],
  });
  const state = structuredClone({ pluginId: type, title, description, options, fieldConfig });
  return new scenes.VizPanel({ ...state, $data, $variables });
}

function repeated(json) {
  return new scenes.SceneByVariableRepeater({
    variableName: json.repeat,
    body: new scenes.SceneCSSGridLayout({
      children: [],
      templateColumns: `repeat(auto-fit, minmax(${90 / json.maxPerRow}%, 1fr))`,
      // A unit of the grid is 30 pixels and a gap of 8.
      autoRows: `${json.gridPos.h * 38 - 8}px`,
    }),
    getLayoutChild({ value, label }) {
      const own = new scenes.LocalValueVariable({ name: json.repeat, value, text: label });
      const body = panel(json, new scenes.SceneVariableSet({ variables: [own] }));
      return new scenes.SceneCSSGridItem({ body });
    },
  });
}

function layout(panels) {
  const rows = [];
  for (const json of panels) {
    const { x, y, w: width, h: height } = json.gridPos;
    if (json.type === 'row') rows.push({ title: json.title, y, children: [] });
    else {
      const body = json.repeat ? repeated(json) : panel(json);
      rows.at(-1).children.push(new scenes.SceneGridItem({ x, y, width, height, body }));
    }
  }
  return new scenes.SceneGridLayout({ children: rows.map((row) => new scenes.SceneGridRow(row)) });
}

window.draw = ({ board, url, start, end, scrape, chosen }) => {
  window.source = new Prometheus(url, scrape * 1000);
  provide(window.source);
  const [from, to] = [start, end].map((at) => new Date(at * 1000).toISOString());
  const { AnnotationsDataLayer } = scenes.dataLayers;
  const layers = board.annotations.list.map(
    (query) => new AnnotationsDataLayer({ name: query.name, query, isEnabled: query.enable }),
  );
  const variables = board.templating.list.map((json) => variable(json, chosen));
  const scene = new scenes.EmbeddedScene({
    $timeRange: new scenes.SceneTimeRange({ from, to, timeZone: 'utc' }),
    $variables: new scenes.SceneVariableSet({ variables }),
    $data: new scenes.SceneDataLayerSet({ layers }),
    controls: [new scenes.VariableValueSelectors({})],
    body: layout(board.panels),
  });
  createRoot(document.querySelector('main')).render(
    <BrowserRouter>
      <data.ThemeContext.Provider value={runtime.config.theme2}>
        <GlobalStyles />
        <scene.Component model={scene} />
      </data.ThemeContext.Provider>
    </BrowserRouter>,
  );
};
