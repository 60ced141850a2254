// One task's page: its totals, and its calls in order.
import { Component } from "./vendor/preact.js";
import { iso, query, taskLink } from "./address.js";
import { withEarlierVerdicts } from "./attempts.js";
import { layOut } from "./calls.js";
import { Loaded, Problem } from "./loaded.js";
import { Story } from "./story.js";
import { Empty, Id, Result, WAIT_SIGNS, taskLength, taskStanding } from "./tables.js";
import { clock, count, dated, epoch, html, name, plural, seconds, shortName, words } from "./text.js";
import { Axis, Bar, Key, scaleToFit } from "./waterfall.js";

const MOST_REQUESTS = 500;
// Its calls are searched for in the journal, which must not happen at every poll.
const REFRESH_MS = 4000;
const ENDINGS = {
  answer: "It ended with an answer that called no tool.",
  api: "The application ended it.",
  idle: "It ended when no further call came.",
  evicted: "The sidecar stopped following it, to make room for newer tasks.",
};

function ending({ ended_by: by, inferred, verdict }) {
  if (inferred && by === "idle" && !verdict) {
    return "No tool results came. That is not a failure, since a tool call can be the final result.";
  }
  return by && (ENDINGS[by] ?? `It was ended by ${words(by)}.`);
}

function Totals({ task }) {
  // Time that could not be split belongs to one of these two.
  const known = task.unsplit_s ? atLeast : seconds;
  const figures = [
    ["Total", seconds(taskLength(task))],
    ["Waiting", known(task.waiting_s)],
    ["Model", known(task.model_s)],
    task.unsplit_s > 0 && ["Waiting or model", seconds(task.unsplit_s)],
    ["Tools", seconds(task.between_calls_s)],
    ["Calls", count(task.calls)],
    task.requests > task.calls && ["Retries", count(task.requests - task.calls)],
    ["Tokens in", task.input_tokens ? count(task.input_tokens) : "–"],
    ["Tokens out", task.output_tokens ? count(task.output_tokens) : "–"],
  ];
  return html`<dl class="totals">
    ${figures.filter(Boolean).map(([label, text]) => html`<div><dt>${label}</dt><dd>${text}</dd></div>`)}
  </dl>`;
}

const atLeast = (s) => (s >= 0.001 ? `≥ ${seconds(s)}` : "–");

// Where the wait inside the engine is not known, each is only a bound.
function waitingAndModel({ record, split, waiting, atEngine }) {
  if (!split) return [atLeast(waiting), `≤ ${seconds(atEngine)}`];
  const source = record.engine_wait_s > 0 && record.engine_wait_source;
  const sign = WAIT_SIGNS[source] ?? "";
  return [sign + seconds(waiting), source === "upper_bound" ? atLeast(atEngine) : sign + seconds(atEngine)];
}

function Attempt({ laid, label, scale, whole, list }) {
  const { record, between } = laid;
  const [waited, model] = waitingAndModel(laid);
  const cell = (title, text, tone = "") => html`<td class="number ${tone}" data-label=${title}>${text}</td>`;
  return html`<tr>
    <${Id} row=${{ ...record, spans: laid.spans }} list=${list} label=${label} /><${Result} row=${record} />
    <${Bar} spans=${laid.spans} scale=${scale} />
    ${cell("Waiting", waited, record.verdicts.wait === "missed" ? "bad" : "")}${cell("Model", model)}
    ${cell("Tools", (between && !whole ? "≤ " : "") + seconds(between))}
  </tr>`;
}

function Calls({ task, records, now, list }) {
  if (!records.length) return html`<${Empty}>The records of its calls are no longer kept.<//>`;
  const whole = records.length >= task.requests;
  const calls = layOut(records, now);
  const scale = scaleToFit(Math.max(...calls.flat().map((laid) => laid.end)));
  // A call's number is known only if none before it is missing.
  const first = (record, index) => (whole ? `call ${index + 1}` : clock(record.received_at));
  const why = records.length < MOST_REQUESTS ? "Older ones are no longer kept" : "Older ones are left out";
  return html`
    ${!whole &&
    html`<p class="warn" role="note">
      This shows ${count(records.length)} of its ${plural(task.requests, "request")}. ${why}, but the totals above include them.
    </p>`}
    <table class="rows task-calls">
      <thead>
        <tr>
          <th class="id">Call</th><th class="result">Outcome</th><${Axis} scale=${scale} />
          ${["Waiting", "Model", "Tools"].map((text) => html`<th class="number">${text}</th>`)}
        </tr>
      </thead>
      ${calls.map(
        (attempts, index) => html`<tbody key=${attempts[0].record.root_id} class="attempts">
          ${attempts.map((laid, i) => {
            const label = i ? `↳ try ${laid.record.attempt}` : first(laid.record, index);
            return html`<${Attempt} key=${laid.record.id} ...${{ laid, label, scale, whole, list }} />`;
          })}
        </tbody>`,
      )}
    </table>
    <${Key} spans=${calls.flat().flatMap((laid) => laid.spans)} />
    <p class="quiet note">Tools is the time between calls, whatever the client did in it.</p>
  `;
}

function Namesakes({ feed, taskName }) {
  const links = ({ data }) => {
    const tasks = new Map(data?.requests.filter((record) => record.task_id).map((record) => [record.task_id, record]));
    return [...tasks].map(
      ([id, { team, received_at: at }]) => html`<p><a href=${taskLink(id)}>Task ${id.slice(0, 8)}</a> of ${name(team)}, ${dated(at)}</p>`,
    );
  };
  return html`<p role="alert">Several callers have a task of this name.</p>
    <${Loaded} feed=${feed} path="api/requests?${query({ task: taskName, limit: MOST_REQUESTS })}">${links}<//>`;
}

function NotShown({ problem, feed, id }) {
  if (problem.status === 404) return html`<p role="alert">This sidecar has no such task, in memory or in its journal.</p>`;
  return problem.status === 409 ? html`<${Namesakes} feed=${feed} taskName=${id} />` : html`<${Problem} problem=${problem} />`;
}

export class TaskPage extends Component {
  #loading = false;
  #loadedAt = 0;
  #gone = false;

  componentDidMount() {
    this.#load();
  }

  componentDidUpdate(before) {
    const { task, records, problem } = this.state;
    const over = problem ? problem.status < 500 : task?.ended_by && records.every((record) => record.outcome);
    if (before.state !== this.props.state && !over && Date.now() - this.#loadedAt > REFRESH_MS) this.#load();
  }

  componentWillUnmount() {
    this.#gone = true;
  }

  async #load() {
    if (this.#loading) return;
    this.#loading = true;
    const { feed, id, found } = this.props;
    try {
      // The task comes first, so that a call which begins in between is not taken for a lost one.
      const task = await feed.get(`api/tasks/${encodeURIComponent(id)}`);
      const calls = { task: task.id, since: iso(epoch(task.submitted_at) - 1), limit: MOST_REQUESTS };
      const { requests } = await feed.get(`api/requests?${query(calls)}`);
      if (this.#gone) return;
      this.setState({ task, records: requests.map((record) => withEarlierVerdicts(record, requests)), problem: null });
      if (task.id !== id) found(task.id);
    } catch (problem) {
      this.setState({ problem });
    } finally {
      [this.#loading, this.#loadedAt] = [false, Date.now()];
    }
  }

  render({ state, feed, id, list }, { task, records, problem }) {
    const [tone, standing] = task ? taskStanding(task) : [];
    const who = task && [task.team, shortName(task.tenant), task.class].filter(Boolean);
    return html`<section class="panel subject" aria-label="Task">
      <h2>
        <span>Task ${task && name(shortName(task.task))}</span>
        ${task && html`<span class="badge ${tone || "quiet"}">${standing}</span>`}
      </h2>
      ${problem && html`<${NotShown} ...${{ problem, feed, id }} />`}
      ${task &&
      html`<p class="quiet about">
          ${who.map((text) => html`${name(text)} · `)}began on ${dated(task.submitted_at)}.${" "}
          ${task.inferred && "The sidecar found it by its tool calls. "}${ending(task)}
        </p>
        <${Totals} task=${task} />
        <${Calls} task=${task} records=${records} now=${state.wall} list=${list} />
        <${Story} feed=${feed} about=${{ id: task.id }} news=${`${task.calls} ${task.ended_by}`} fresh />`}
    </section>`;
  }
}
