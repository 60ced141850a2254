// Bars that show where a request's or a task's time went.
import { Component } from "./vendor/preact.js";
import { TIME_STEPS } from "./charts.js";
import { html, percent, roundSeconds, seconds } from "./text.js";

const LABELS = {
  before: "before arrival",
  upload: "upload",
  queue: "sidecar's queue",
  engine_wait: "engine wait",
  prefill: "prefill",
  reasoning: "reasoning",
  generation: "generation",
  unsplit: "not split",
  in_flight: "in flight",
  waiting: "waiting",
  model: "model",
  between: "tools, between calls",
};

export const scaleToFit = (end) => TIME_STEPS.find((step) => step >= end) ?? end;

// One long job must not squash the rest, so it runs off the end of the axis instead.
export function scaleFor(ends) {
  const sorted = [...ends].sort((a, b) => a - b);
  const wanted = Math.min(sorted.at(-1) ?? 0, 4 * (sorted[Math.floor(sorted.length * 0.7)] ?? 0));
  return scaleToFit(wanted);
}

export const Axis = ({ scale }) =>
  html`<th class="timeline"><div class="axis"><span>0</span><span>${roundSeconds(scale / 2)}</span><span>${roundSeconds(scale)}</span></div></th>`;

// What no phase covers shows as the bar underneath them.
export function spansOf(row, { before }) {
  const covered = row.spans.reduce((total, [, start, end]) => total + end - start, 0);
  const unsplit = row.end_s - row.start_s - covered;
  return [
    ...(before && row.start_s ? [["before", 0, row.start_s]] : []),
    ...(unsplit > 0.05 * row.end_s ? [["unsplit", row.start_s, row.end_s, false, unsplit]] : []),
    // Every request spends an instant in the sidecar's queue, which must not look like queueing.
    ...row.spans.filter(([kind, start, end]) => end - start > (kind === "queue" ? 0.01 * row.end_s : 0)),
  ];
}

export const describe = (spans) =>
  spans
    .map(([kind, start, end, estimated, length = end - start]) => `${LABELS[kind]} ${seconds(length)}${estimated ? " (estimated)" : ""}`)
    .join(", ");

// A click, a tap or a key writes its times out under it.
export class Bar extends Component {
  render({ spans, scale, target }, { open = false }) {
    const at = (s) => percent(Math.min(s / scale, 1));
    const times = describe(spans) || "no time";
    const cut = spans.some(([, , end]) => end > scale);
    return html`<td class="timeline">
      <button class="times" aria-label=${times} aria-expanded=${open} title=${times} onClick=${() => this.setState({ open: !open })}>
        <span class="bar ${cut ? "runs-on" : ""}">
          ${spans.map(
            ([kind, start, end, estimated]) => html`<i
              class="span ${kind} ${estimated ? "estimated" : ""}"
              style=${{ left: at(start), width: at(Math.max(0, Math.min(end, scale) - start)) }}
            />`,
          )}
          ${target < scale && html`<i class="mark" style=${{ left: at(target) }} />`}
        </span>
      </button>
      ${open && html`<p class="phases quiet">${times}</p>`}
    </td>`;
  }
}

export function Key({ spans, target }) {
  const kinds = Object.keys(LABELS).filter((kind) => spans.some((span) => span[0] === kind));
  return html`<div class="legend">
    ${kinds.map((kind) => html`<span><i class="swatch span ${kind}" />${LABELS[kind]}</span>`)}
    ${spans.some((span) => span[3]) && html`<span><i class="swatch span before estimated" />estimated</span>`}
    ${target && html`<span><i class="swatch mark" />wait target</span>`}
    <span class="hint">Select a bar for its times</span>
  </div>`;
}
