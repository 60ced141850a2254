// Stands in for Grafana's Prometheus data source, half of which is in its server. It asks a
// real Prometheus, and returns frames of the shapes that Grafana's does.
import { createDataFrame, dataFrameFromJSON, rangeUtil, renderLegendFormat } from '@grafana/data';
import { sceneGraph } from '@grafana/scenes';
import { of } from 'rxjs';

export class Prometheus {
  uid = 'prometheus';
  type = 'prometheus';
  name = 'Prometheus';
  meta = { id: 'prometheus' };
  unanswered = 0;

  constructor(url, scrapeMs) {
    this.url = url;
    this.scrapeMs = scrapeMs;
    this.interval = `${scrapeMs}ms`;
  }

  getRef() {
    return { uid: this.uid, type: this.type };
  }

  async query(request) {
    const answers = await Promise.all(request.targets.map((target) => this.#frames(target, request)));
    return answers.flat();
  }

  async metricFindQuery(query, request) {
    const { from, to } = request.range;
    const text = this.#fill(query, request, this.scrapeMs);
    const [, selector, label] = text.match(/^label_values\((.+), (\w+)\)$/) ?? [];
    if (label) {
      const asked = { 'match[]': selector, start: from / 1000, end: to / 1000 };
      return (await this.#api(`label/${label}/values`, asked)).map((text) => ({ text }));
    }
    const [, expr] = text.match(/^query_result\((.+)\)$/);
    const { result } = await this.#api('query', { query: expr, time: to / 1000 });
    return result.map(({ metric, value: [at, value] }) => {
      const labels = Object.entries(metric).map(([name, text]) => `${name}="${text}"`);
      return { text: `{${labels.join(',')}} ${value} ${at * 1000}` };
    });
  }

  annotations = {
    prepareQuery: ({ expr, step }) => ({ expr, interval: step, range: true, legendFormat: '' }),
    processEvents: (annotation, frames) => of(frames.flatMap((frame) => regions(annotation, frame))),
  };

  async #frames(target, request) {
    // The other source of a mixed panel: a frame that is written in the dashboard.
    if (target.snapshot) return target.snapshot.map(dataFrameFromJSON);

    const least = target.interval ? rangeUtil.intervalToMs(target.interval) : this.scrapeMs;
    const step = Math.max(request.intervalMs, least);
    const query = this.#fill(target.expr, request, step);
    const { from, to } = request.range;
    const [start, end] = [from, to].map((at) => (Math.floor(at / step) * step) / 1000);
    const { result } = await (target.instant
      ? this.#api('query', { query, time: to / 1000 })
      : this.#api('query_range', { query, start, end, step: step / 1000 }));

    if (!result.length) return [createDataFrame({ refId: target.refId, fields: [] })];
    if (target.format === 'table') return [table(target, result, request.targets.length > 1)];
    return result.map((found) => series(target, found, step));
  }

  #fill(text, request, step) {
    const { from, to } = request.range;
    const known = text
      .replaceAll('$__rate_interval', `${Math.max(step + this.scrapeMs, 4 * this.scrapeMs)}ms`)
      .replaceAll('$__interval', `${step}ms`)
      .replaceAll('$__range', `${Math.round((to - from) / 1000)}s`);
    const scope = request.scopedVars.__sceneObject.value.valueOf();
    const anyOf = (value) => (Array.isArray(value) ? value.join('|') : value);
    return sceneGraph.interpolate(scope, known, request.scopedVars, anyOf);
  }

  async #api(path, parameters) {
    this.unanswered++;
    const url = `${this.url}/api/v1/${path}?${new URLSearchParams(parameters)}`;
    const { data, error } = await fetch(url)
      .then((response) => response.json())
      .finally(() => this.unanswered--);
    if (error) throw new Error(error);
    return data;
  }
}

function series({ refId, legendFormat }, { metric: labels, value, values = [value] }, interval) {
  const config = { displayNameFromDS: renderLegendFormat(legendFormat, labels) };
  const fields = [
    { name: 'Time', type: 'time', config: { interval }, values: values.map(([at]) => at * 1000) },
    { name: 'Value', type: 'number', config, labels, values: values.map(([, v]) => Number(v)) },
  ];
  return createDataFrame({ refId, fields });
}

function table({ refId }, rows, oneOfSeveral) {
  const labels = [...new Set(rows.flatMap(({ metric }) => Object.keys(metric).sort()))];
  const column = (name, type, read) => ({ name, type, values: rows.map(read) });
  const fields = [
    column('Time', 'time', ({ value }) => value[0] * 1000),
    ...labels.map((name) => column(name, 'string', ({ metric }) => metric[name] ?? '')),
    column(oneOfSeveral ? `Value #${refId}` : 'Value', 'number', ({ value }) => Number(value[1])),
  ];
  return createDataFrame({ refId, fields });
}

// Points that are one step apart make one region.
function regions({ titleFormat }, { fields: [times, values] }) {
  const found = [];
  for (const at of times?.values ?? []) {
    const last = found.at(-1);
    if (last && at - last.timeEnd <= times.config.interval) last.timeEnd = at;
    else found.push({ time: at, timeEnd: at, title: renderLegendFormat(titleFormat, values.labels) });
  }
  return found;
}
