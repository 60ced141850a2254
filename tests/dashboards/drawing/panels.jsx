// Grafana's panel plugins are part of its server. These give the same components of @grafana/ui
// the panel's data and options, and say in `data-shows` what they drew.
import {
  PanelPlugin,
  applyNullInsertThreshold,
  getDisplayValueAlignmentFactors,
  getFieldDisplayValues,
  identityOverrideProcessor,
  standardFieldConfigEditorRegistry,
} from '@grafana/data';
import { BigValue, Table, TimeSeries, VizRepeater, useTheme2 } from '@grafana/ui';
import { useLayoutEffect, useMemo } from 'react';

// The libraries drop any field setting that is not registered.
const STANDARD = 'unit min max decimals displayName noValue color thresholds mappings';
const CUSTOM = 'lineWidth lineStyle fillOpacity stacking axisSoftMax minWidth';
const setting = (path) => ({
  id: path,
  path,
  name: path,
  process: identityOverrideProcessor,
  shouldApply: () => true,
});
standardFieldConfigEditorRegistry.setInit(() => STANDARD.split(' ').map(setting));

function Stat({ data, options, fieldConfig, replaceVariables, width, height, renderCounter }) {
  const theme = useTheme2();
  const asked = { data: data.series, fieldConfig, replaceVariables, theme };
  return (
    <VizRepeater
      {...{ width, height, renderCounter }}
      source={data}
      orientation={options.orientation}
      itemSpacing={3}
      autoGrid
      getValues={() => getFieldDisplayValues({ ...asked, reduceOptions: options.reduceOptions })}
      getAlignmentFactors={getDisplayValueAlignmentFactors}
      renderValue={({ value, ...box }) => (
        <BigValue {...options} {...box} value={value.display} theme={theme} />
      )}
    />
  );
}

function Chart({ data, options, timeRange, timeZone, width, height }) {
  const marks = data.annotations?.flatMap(rows) ?? [];
  const frames = useMemo(() => data.series.filter((frame) => frame.length).map(plottable), [data]);
  return (
    <TimeSeries
      {...{ frames, timeRange, timeZone, width, height }}
      legend={options.legend}
      // The plot is made anew if the regions come after the series.
      key={marks.length}
    >
      {(plot) => <Regions plot={plot} marks={marks} />}
    </TimeSeries>
  );
}

function plottable(frame) {
  // Unlike the server's chart, this one forgets display names, from which colours are chosen.
  const named = (field) => ({ ...field, name: field.config.displayNameFromDS ?? field.name });
  return applyNullInsertThreshold({ frame: { ...frame, fields: frame.fields.map(named) } });
}

function Regions({ plot, marks }) {
  const theme = useTheme2();
  useLayoutEffect(() => {
    plot.addHook('draw', (chart) => {
      const { ctx, bbox } = chart;
      ctx.save();
      ctx.globalAlpha = 0.1;
      for (const { time, timeEnd, color } of marks) {
        const [left, right] = [time, timeEnd].map((at) => chart.valToPos(at, 'x', true));
        ctx.fillStyle = theme.visualization.getColorByName(color);
        ctx.fillRect(left, bbox.top, Math.max(right - left, 2), bbox.height);
      }
      ctx.restore();
    });
  }, [plot]);
  return null;
}

function Rows({ data, width, height }) {
  return <Table {...{ width, height }} data={data.series[0]} />;
}

function Heatmap() {
  return <Words>Heatmaps are not drawn</Words>;
}

function Words({ children }) {
  const style = { display: 'grid', placeItems: 'center', height: '100%', fontSize: 18 };
  return <div style={{ ...style, color: useTheme2().colors.text.secondary }}>{children}</div>;
}

function rows({ fields, length }) {
  const row = (_, n) => Object.fromEntries(fields.map(({ name, values }) => [name, values[n]]));
  return Array.from({ length }, row);
}

const KINDS = { stat: Stat, timeseries: Chart, table: Rows, heatmap: Heatmap };

export function plugin(id) {
  const Kind = KINDS[id];
  function Panel(props) {
    const { state, series, annotations = [], errors = [] } = props.data;
    if (state === 'Loading' || state === 'NotStarted') return null;
    const empty = series.every((frame) => !frame.length);
    const shows = { empty, errors: errors.map((e) => e.message), marks: annotations.flatMap(rows) };
    // A stat has its own way to show that it has no value.
    const words = empty && Kind !== Stat;
    return (
      <div data-shows={JSON.stringify(shows)} style={{ height: props.height }}>
        {words ? <Words>{props.fieldConfig.defaults.noValue}</Words> : <Kind {...props} />}
      </div>
    );
  }
  const useCustomConfig = (builder) =>
    CUSTOM.split(' ').forEach((path) => builder.addCustomEditor(setting(path)));
  const made = new PanelPlugin(Panel).useFieldConfig({ useCustomConfig });
  made.meta = { id, info: { version: '' } };
  return made.setDataSupport({ annotations: Kind === Chart || Kind === Heatmap });
}
