// Who is waiting now, recent requests, retries and tasks.
import { Component } from "./vendor/preact.js";
import { requestLink, searchLink, taskLink } from "./address.js";
import { clock, count, html, name, plural, seconds, shortName, sum, words } from "./text.js";
import { Axis, Bar, Key, scaleFor, spansOf } from "./waterfall.js";

export const WAIT_SIGNS = { estimated: "≈ ", upper_bound: "≤ " };

const waitTarget = (state, row) => state.classes.find((c) => c.name === row.class)?.targets.wait;
export const Empty = ({ children }) => html`<p class="empty quiet">${children}</p>`;

// `list` is told of the row that is opened.
export const Id = ({ row, list, label }) =>
  html`<td class="id"><a href=${requestLink(row.id)} onClick=${() => list(row)}>${label ?? row.id.slice(0, 8)}</a></td>`;

function Who({ row }) {
  const names = [shortName(row.tenant), shortName(row.task), row.model].filter(Boolean);
  const retry = row.attempt > 1 && ` · try ${row.attempt}`;
  return html`<td class="who">
    ${row.team && html`${name(row.team)} · `}${row.class}<span class="quiet">${retry}${names.map((text) => html` · ${name(text)}`)}</span>
  </td>`;
}

export function standingOf({ outcome, cause, verdicts }) {
  const missed = Object.keys(verdicts).filter((objective) => objective !== "on_time" && verdicts[objective] === "missed");
  const why = [cause && `Cause: ${words(cause)}.`, missed.length && `Missed: ${missed.map(words).join(", ")}.`].filter(Boolean).join(" ");
  const late = verdicts.on_time === "missed";
  if (outcome && outcome !== "completed") return { tone: "bad", text: words(outcome), why };
  if (late) return { tone: "warn", text: outcome ? "late" : "in flight, late", why };
  if (verdicts.on_time === "unmeasured") return { tone: "warn", text: "unmeasured", why };
  return { tone: "", text: outcome ?? "in flight", why };
}

export function Result({ row }) {
  const { tone, text, why } = standingOf(row);
  return html`<td class="result ${tone}" title=${why}>${text}</td>`;
}

export function Waiting({ state, list }) {
  const rows = state.waiting;
  const [waiting, unseen] = ["waiting", "unseen"].map((key) => sum(state.classes.map((c) => c[key])));
  const scale = scaleFor(rows.map((row) => Math.max(row.wait_s, 1.2 * (waitTarget(state, row) ?? 0))));
  const spans = (row) => [
    ...(row.before_s ? [["before", 0, row.before_s]] : []),
    [row.phase === "queued" ? "queue" : "engine_wait", row.before_s, row.wait_s],
  ];
  const note = waiting > rows.length ? `the worst ${rows.length} of ${count(waiting)}` : "";
  return html`<section class="panel tall" aria-label="Waiting now">
    <h2>Waiting now<small>${note}</small></h2>
    ${rows.length
      ? html`<table class="rows">
            <thead>
              <tr><th class="id">Request</th><th class="who">Who</th><${Axis} scale=${scale} /><th class="number">So far</th></tr>
            </thead>
            <tbody>
              ${rows.map(
                (row) => html`<tr key=${row.id}>
                  <${Id} row=${row} list=${list} /><${Who} row=${row} />
                  <${Bar} spans=${spans(row)} scale=${scale} target=${waitTarget(state, row)} />
                  <td class="number ${row.overdue ? "bad" : ""}">${seconds(row.wait_s)}</td>
                </tr>`,
              )}
            </tbody>
          </table>
          <${Key} spans=${rows.flatMap(spans)} target=${rows.some((row) => waitTarget(state, row) < scale)} />`
      : html`<${Empty}>Nobody is ${unseen ? "seen to be " : ""}waiting.<//>`}
    ${unseen > 0 && html`<p class="quiet note">Not shown: ${plural(unseen, "request")} at the engine, not streaming and not seen to wait.</p>`}
  </section>`;
}

export function RequestTable({ state, rows, list, when, wide }) {
  const scale = scaleFor(rows.map((row) => row.end_s));
  const spans = (row) => spansOf(row, { before: true });
  return html`<table class="rows ${wide ? "dated" : ""}">
      <thead>
        <tr>
          <th class="id">Arrived</th><th class="who">Who</th><th class="result">Outcome</th><${Axis} scale=${scale} />
          <th class="number">Wait</th><th class="number">Total</th>
        </tr>
      </thead>
      <tbody>
        ${rows.map(
          (row) => html`<tr key=${row.id}>
            <${Id} row=${{ ...row, spans: spans(row) }} list=${list} label=${when(row.received_at)} />
            <${Who} row=${row} /><${Result} row=${row} />
            <${Bar} spans=${spans(row)} scale=${scale} target=${waitTarget(state, row)} />
            <td class="number ${row.verdicts.wait === "missed" ? "bad" : ""}">
              ${row.wait_s != null && WAIT_SIGNS[row.wait_source]}${seconds(row.wait_s)}
            </td>
            <td class="number">${seconds(row.end_s)}</td>
          </tr>`,
        )}
      </tbody>
    </table>
    <${Key} spans=${rows.flatMap(spans)} target=${rows.some((row) => waitTarget(state, row) < scale)} />`;
}

export class Requests extends Component {
  state = { which: "requests" };

  render({ state, list }, { which }) {
    const rows = state[which];
    const choice = (value, label) =>
      html`<button aria-pressed=${which === value} onClick=${() => this.setState({ which: value })}>${label}</button>`;
    return html`<section class="panel tall" aria-label="Recent requests">
      <h2>
        Recent requests<a href=${searchLink({})}>Search</a>
        <span class="choice" role="group">${choice("requests", "All")}${choice("troubled", "Late or unfinished")}</span>
      </h2>
      ${rows.length
        ? html`<${RequestTable} state=${state} rows=${rows} list=${list} when=${clock} />`
        : html`<${Empty}>${which === "requests" ? "No request has ended yet." : "None so far."}<//>`}
    </section>`;
  }
}

export function Retries({ state: { retried }, list }) {
  const scale = scaleFor(retried.map((attempts) => Math.max(...attempts.map((row) => row.end_s))));
  const spans = (row) => spansOf(row, { before: false });
  return html`<section class="panel" aria-label="Retries">
    <h2>Retries<small>timed from the first attempt</small></h2>
    ${retried.length
      ? html`<table class="rows">
            <thead>
              <tr>
                <th class="id">Attempt</th><th class="who">Who</th><th class="result">Outcome</th><${Axis} scale=${scale} />
                <th class="number">Total</th>
              </tr>
            </thead>
            ${retried.map(
              (attempts) => html`<tbody key=${attempts[0].id} class="attempts">
                ${attempts.map(
                  (row, i) => html`<tr key=${row.id}>
                    <${Id} row=${row} list=${list} label=${`try ${row.attempt}`} />
                    ${i
                      ? html`<td class="who quiet">↳ link: ${words(row.link)}</td>`
                      : html`<${Who} row=${{ ...row, attempt: 1 }} />`}
                    <${Result} row=${row} /><${Bar} spans=${spans(row)} scale=${scale} />
                    <td class="number">${seconds(row.end_s)}</td>
                  </tr>`,
                )}
              </tbody>`,
            )}
          </table>
          <${Key} spans=${retried.flat().flatMap(spans)} />`
      : html`<${Empty}>No request has been retried.<//>`}
  </section>`;
}

// A task's phases interleave, so these are its totals laid end to end.
function taskSpans(task) {
  const parts = { waiting: task.waiting_s, model: task.model_s, unsplit: task.unsplit_s, between: task.between_calls_s };
  if (task.in_flight && task.open_s) parts.in_flight = task.open_s - sum(Object.values(parts));
  let at = 0;
  return Object.entries(parts)
    .filter(([, length]) => length > 0)
    .map(([kind, length]) => [kind, at, (at += length)]);
}

export const taskLength = (task) => taskSpans(task).at(-1)?.[2] ?? 0;

export function taskStanding({ verdict, ended_by: endedBy, in_flight: inFlight, final_s: final }) {
  if (verdict === "missed") return ["bad", endedBy && final == null ? "no result" : "late"];
  if (verdict === "unmeasured") return ["warn", "unmeasured"];
  if (!endedBy) return ["", inFlight ? "running" : "open"];
  return ["", verdict === "met" ? "on time" : "ended"];
}

export function Tasks({ state: { tasks } }) {
  const scale = scaleFor(tasks.map(taskLength));
  return html`<section class="panel" aria-label="Tasks">
    <h2>Tasks<small>several calls that serve one job</small></h2>
    ${tasks.length
      ? html`<table class="rows">
            <thead>
              <tr>
                <th class="who">Task</th><th class="result">State</th><${Axis} scale=${scale} />
                <th class="number calls">Calls</th><th class="number">Total</th>
              </tr>
            </thead>
            <tbody>
              ${tasks.map((task) => {
                const [tone, standing] = taskStanding(task);
                return html`<tr key=${task.id}>
                  <td class="who">
                    <a href=${taskLink(task.id)}>${name(shortName(task.task))}</a>
                    <span class="quiet">${[task.team, shortName(task.tenant), task.class].filter(Boolean).map((text) => html` · ${name(text)}`)}</span>
                  </td>
                  <td class="result ${tone}">${standing}</td>
                  <${Bar} spans=${taskSpans(task)} scale=${scale} />
                  <td class="number calls">${count(task.calls)}</td>
                  <td class="number">${seconds(taskLength(task))}</td>
                </tr>`;
              })}
            </tbody>
          </table>
          <${Key} spans=${tasks.flatMap(taskSpans)} />`
      : html`<${Empty}>No reply has called a tool, and no request has named a task in <code>X-Sidecar-Task</code>.<//>`}
  </section>`;
}
