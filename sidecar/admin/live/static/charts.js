// What the three charts show.
import { Chart } from "./chart.js";
import { classColour } from "./classes.js";
import { count, epoch, html, percent, roundSeconds, seconds } from "./text.js";

export const TIME_STEPS = [
  0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200,
  21600, 86400, 864000,
];
const COUNT_STEPS = [1, 10, 100, 1e3, 1e4, 1e5].flatMap((n) => [n, 2 * n, 5 * n]);
const PHASES = [
  ["streaming", "streaming", "--generation"],
  ["awaiting_output", "awaiting output", "--engine_wait"],
  ["queued", "queued", "--queue"],
  ["overflow", "at the overflow", "--before"],
];

// A name such as `constructor` is a good class name, and must not find a prototype's property.
const own = (values, key) => (Object.hasOwn(values ?? {}, key) ? values[key] : null);
const keysOf = (points, field) => [...new Set(points.flatMap((p) => Object.keys(p[field] ?? {})))];

// A point with nothing in it breaks the lines, where no sidecar was watching.
const withGaps = (points) =>
  points.flatMap((p, i) => (i && p.since > points[i - 1].at ? [{ at: (points[i - 1].at + p.since) / 2, gap: true }, p] : [p]));
const valuesOf = (points, read) => points.map((p) => (p.gap ? null : (read(p) ?? null)));

function waitChart({ classes }, points) {
  const series = classes.flatMap(({ name, targets }, i) => {
    const one = (style, read) => ({ label: name, colour: classColour(i), style, values: valuesOf(points, read) });
    return [
      one("line", (p) => own(p.waiting, name) ?? 0),
      one("dots", (p) => own(p.waited, name)),
      ...(targets.wait ? [one("target", () => targets.wait)] : []),
    ];
  });
  const targets = classes.map((c) => c.targets.wait).filter(Boolean);
  const tightest = targets.length ? Math.min(...targets) : 1;
  return {
    title: "Longest wait",
    note: "dots: ended · dashes: target",
    series,
    format: seconds,
    tick: (s) => (s > 60 && s % 60 ? `${s} s` : roundSeconds(s)),
    steps: TIME_STEPS,
    ceiling: (max) => Math.max(max, tightest) * 1.15,
  };
}

function backlogChart(points) {
  const used = ([phase]) => phase !== "overflow" || keysOf(points, "backlog").includes(phase);
  const series = PHASES.filter(used).map(([phase, label, colour]) => ({
    label,
    colour,
    style: "area",
    values: valuesOf(points, (p) => own(p.backlog, phase) ?? 0),
  }));
  const values = valuesOf(points, (p) => p.engine_queue);
  if (values.some((value) => value != null)) {
    series.push({ label: "engine's queue", colour: "--text", style: "line", values });
  }
  return {
    title: "Backlog",
    note: "requests in flight",
    series,
    format: count,
    tick: count,
    steps: COUNT_STEPS,
    ceiling: (max) => Math.max(max * 1.1, 4),
  };
}

function memoryChart({ gpus }, points) {
  const share = (value) => `${Math.round(value * 100)}%`;
  const gib = (bytes) => (bytes / 2 ** 30).toFixed(1);
  const cards = keysOf(points, "gpus").map((gpu) => {
    const total = gpus.find((known) => known.gpu === gpu)?.total_bytes;
    const format = total && ((value) => `${gib(value * total)} of ${gib(total)} GiB`);
    return { label: `GPU ${gpu}`, format, values: points.map((p) => own(p.gpus, gpu)) };
  });
  const caches = keysOf(points, "kv_cache").map((upstream, _, all) => ({
    label: all.length > 1 ? `KV cache, ${upstream}` : "KV cache",
    values: points.map((p) => own(p.kv_cache, upstream)),
  }));
  return {
    title: "GPU memory",
    note: cards.length ? "share in use" : `no GPU seen${caches.length ? "; KV cache only" : ""}`,
    series: [...caches, ...cards].map((s, i) => ({ ...s, style: "line", colour: classColour(i + 3) })),
    format: share,
    tick: percent,
    steps: [0.25],
    ceiling: () => 1,
  };
}

export function Charts({ state, points: all, incidents, span }) {
  const range = [state.wall - span, state.wall];
  // With the one before the range, so that the lines reach its edge.
  const points = withGaps(all.filter((p, i) => (all[i + 1] ?? p).at > range[0]));
  const times = points.map((p) => p.at);
  const marks = incidents
    .map(({ started_at: start, ended_at: end }) => [epoch(start), end ? epoch(end) : state.wall])
    .filter(([start, end]) => end >= range[0] && start <= range[1]);
  const charts = [waitChart(state, points), backlogChart(points), memoryChart(state, points)];
  return html`<div class="charts">${charts.map((chart) => html`<${Chart} ...${{ ...chart, times, range, marks }} />`)}</div>`;
}
