// One uPlot chart, with a legend that reads the latest point, or the one under the pointer.
import { Component, createRef } from "./vendor/preact.js";
import { clock, html } from "./text.js";

const HEIGHT = 160;
const CLOCK_STEPS = [5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400, 604800, 2592000];
const STYLES = {
  line: (colour) => ({ stroke: colour, width: 1.75 }),
  area: (colour) => ({ stroke: colour, fill: colour, width: 0 }),
  // A target far above the data must not flatten it.
  target: (colour) => ({ stroke: colour, width: 1.25, dash: [5, 5], auto: false }),
  dots: (colour) => ({
    stroke: colour,
    paths: () => null,
    points: { show: true, size: 4, width: 0, fill: `${colour}90` },
  }),
};

const css = (variable) => getComputedStyle(document.documentElement).getPropertyValue(variable).trim();

function widthOfLabels({ ctx, axes }, labels) {
  ctx.save();
  ctx.font = axes[1].font[0];
  const widest = Math.max(0, ...(labels ?? []).map((label) => ctx.measureText(label).width));
  ctx.restore();
  return Math.max(32, Math.ceil(widest / devicePixelRatio) + 10);
}

// Each series is {label, colour, style, values}. Those that share a label hide together, and the
// first of them stands in the legend. Areas are stacked in order. `marks` are the incidents' spans.
export class Chart extends Component {
  state = { index: null, hidden: [] };
  #box = createRef();
  #resized = new ResizeObserver(() => this.#plot?.setSize(this.#size()));
  #plot;
  #madeFor;

  componentDidMount() {
    this.#resized.observe(this.#box.current);
    this.componentDidUpdate({}, {});
  }

  componentWillUnmount() {
    this.#resized.disconnect();
    this.#plot?.destroy();
  }

  componentDidUpdate(props, state) {
    if (props === this.props && state.hidden === this.state.hidden) return;
    const drawn = this.#drawn();
    const data = [this.props.times, ...drawn.map((series) => series.values)];
    const shape = JSON.stringify(drawn.map((series) => [series.style, css(series.colour)])) + css("--line");
    if (shape === this.#madeFor) return this.#plot.setData(data);
    this.#madeFor = shape;
    this.#plot?.destroy();
    this.#plot = new uPlot(this.#options(drawn), data, this.#box.current);
  }

  #size() {
    return { width: this.#box.current.clientWidth, height: HEIGHT };
  }

  #drawn() {
    const shown = this.props.series.filter((series) => !this.state.hidden.includes(series.label));
    let top = this.props.times.map(() => 0);
    const areas = shown
      .filter((series) => series.style === "area")
      .map((series) => ({ ...series, values: (top = top.map((n, i) => (series.values[i] === null ? null : n + series.values[i]))) }));
    // The tallest is painted first, and the others over it.
    return [...areas.reverse(), ...shown.filter((series) => series.style !== "area")];
  }

  #options(drawn) {
    const axis = {
      stroke: css("--quiet"),
      font: `11px ${css("--font")}`,
      grid: { stroke: css("--line"), width: 1 },
      ticks: { show: false },
    };
    const times = (_, ticks, _axis, _space, step) =>
      ticks.map((t) => clock(t * 1000).slice(0, step < 60 ? 8 : 5));
    return {
      ...this.#size(),
      // Half of a time's label can hang past the right edge.
      padding: [8, 28, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false }, sync: { key: "page" } },
      scales: {
        x: { range: () => this.props.range },
        y: { range: (_, _min, max) => [0, this.props.ceiling(max ?? 0)] },
      },
      axes: [
        { ...axis, size: 24, space: 70, incrs: CLOCK_STEPS, values: times },
        { ...axis, size: widthOfLabels, space: 28, incrs: this.props.steps, values: (_, ticks) => ticks.map(this.props.tick) },
      ],
      series: [{}, ...drawn.map((s) => ({ points: { show: false }, ...STYLES[s.style](css(s.colour)) }))],
      hooks: {
        setCursor: [(plot) => this.setState({ index: plot.cursor.idx })],
        drawClear: [(plot) => this.#shade(plot)],
      },
    };
  }

  #shade(plot) {
    const { ctx, bbox } = plot;
    const x = (time) => Math.min(Math.max(plot.valToPos(time, "x", true), bbox.left), bbox.left + bbox.width);
    ctx.save();
    for (const [start, end] of this.props.marks) {
      const width = Math.max(x(end) - x(start), 2);
      ctx.fillStyle = `${css("--bad")}24`;
      ctx.fillRect(x(start), bbox.top, width, bbox.height);
      ctx.fillStyle = css("--bad");
      ctx.fillRect(x(start), bbox.top - 4 * devicePixelRatio, width, 3 * devicePixelRatio);
    }
    ctx.restore();
  }

  #toggle(label) {
    const { hidden } = this.state;
    this.setState({ hidden: hidden.includes(label) ? hidden.filter((l) => l !== label) : [...hidden, label] });
  }

  render({ title, note, times, series, format, marks }, { index, hidden }) {
    const pointed = index != null && index < times.length;
    const at = pointed ? index : times.length - 1;
    const listed = series.filter((s, i) => series.findIndex((other) => other.label === s.label) === i);
    return html`<section class="panel chart" aria-label=${title}>
      <h2>${title}<small>${pointed ? `at ${clock(times[at] * 1000)}` : note}</small></h2>
      <div class="plot" ref=${this.#box} />
      <div class="legend">
        ${listed.map(
          (s) => html`<button aria-pressed=${!hidden.includes(s.label)} onClick=${() => this.#toggle(s.label)}>
            <i class="swatch ${s.style}" style=${{ background: `var(${s.colour})` }} />
            <span>${s.label}</span>
            <b>${s.values[at] == null ? "–" : (s.format ?? format)(s.values[at])}</b>
          </button>`,
        )}
        ${marks.length > 0 && html`<span><i class="swatch incident" />incident</span>`}
      </div>
    </section>`;
  }
}
