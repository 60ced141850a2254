// One request: its story, and its whole record as the admin API gives it.
import { Component } from "./vendor/preact.js";
import { searchLink, taskLink, timeLink } from "./address.js";
import { earlierAttempts, withEarlierVerdicts } from "./attempts.js";
import { Problem } from "./loaded.js";
import { Story } from "./story.js";
import { standingOf } from "./tables.js";
import { epoch, html, name, seconds, words } from "./text.js";
import { describe } from "./waterfall.js";

const LEFT_OUT = ["prefix_hashes", "spans", "start_s", "end_s"];

function value(field, record) {
  const given = record[field];
  if (field === "task") return html`<a href=${taskLink(record.task_id ?? given)}>${name(given)}</a>`;
  if (field.endsWith("_s")) return seconds(given);
  if (field === "verdicts") return Object.entries(given).map((pair) => words(pair.join(" "))).join(", ");
  return name(String(given));
}

// `listed` is the row that was clicked, which stands in if the record is no longer kept.
export class RecordDialog extends Component {
  #loading = false;
  #earlier;

  componentDidMount() {
    this.base.showModal();
    this.#load();
  }

  // The record of one in flight comes from memory, so it can follow every poll.
  componentDidUpdate(before) {
    const { record, problem } = this.state;
    const settled = record?.outcome || problem?.status === 404;
    if (before.state !== this.props.state && !settled) this.#load();
  }

  async #load() {
    if (this.#loading) return;
    this.#loading = true;
    const { feed, id } = this.props;
    try {
      const record = await feed.get(`api/requests/${encodeURIComponent(id)}`);
      this.#earlier ??= await earlierAttempts([record], feed);
      this.setState({ record: withEarlierVerdicts(record, this.#earlier), problem: null });
    } catch (problem) {
      this.setState({ problem });
    } finally {
      this.#loading = false;
    }
  }

  render({ state, feed, listed, close }, { record, problem }) {
    const gone = problem?.status === 404 && listed;
    const shown = record ?? (gone ? listed : {});
    const fields = Object.keys(shown).filter((field) => shown[field] != null && !LEFT_OUT.includes(field));
    const { tone, text, why } = shown.verdicts ? standingOf(shown) : {};
    const arrived = epoch(shown.received_at);
    const running = record && !record.outcome;
    return html`<dialog class="panel" aria-label="Request" onClose=${close}>
      <h2>
        Request${text && html`<span class="badge ${tone || "quiet"}">${text}</span>`}
        <button onClick=${() => this.base.close()}>Close</button>
      </h2>
      ${gone
        ? html`<p class="warn" role="note">Its record is no longer kept. This is what the list had of it.</p>`
        : html`<${Problem} problem=${problem} />`}
      ${why && html`<p class=${tone}>${why}</p>`}
      ${running && html`<p>In flight for ${seconds(Math.max(0, state.wall - arrived))}, and now ${words(record.phase ?? "ending")}.</p>`}
      ${listed?.outcome && listed.spans?.length > 0 && html`<p class="phases">Phases: ${describe(listed.spans)}.</p>`}
      ${record &&
      html`<${Story} feed=${feed} about=${{ id: record.id }} news=${record.outcome} fresh=${state.wall - arrived - (record.ended_s ?? 0) < 5} />
        <p class="links">
          <a href=${timeLink(arrived)}>Charts of that time</a>
          ${record.attempt > 1 && html`<a href=${searchLink({ id: record.root_id })}>All its attempts</a>`}
        </p>`}
      <dl>${fields.map((field) => html`<dt>${field}</dt><dd>${value(field, shown)}</dd>`)}</dl>
    </dialog>`;
  }
}
