// One request's whole record, as the admin API gives it.
import { Component } from "./vendor/preact.js";
import { taskLink } from "./address.js";
import { html, name, seconds } from "./text.js";

function value(field, given, close) {
  if (field === "task") return html`<a href=${taskLink(given)} onClick=${close}>${name(given)}</a>`;
  if (field.endsWith("_s")) return seconds(given);
  if (field === "verdicts") return Object.entries(given).map((pair) => pair.join(" ")).join(", ");
  return name(String(given));
}

export class RecordDialog extends Component {
  async componentDidMount() {
    this.base.showModal();
    try {
      this.setState({ record: await this.props.feed.get(`api/requests/${this.props.id}`) });
    } catch (error) {
      this.setState({ problem: error.message });
    }
  }

  render({ close }, { record, problem }) {
    const fields = Object.entries(record ?? {}).filter(([field, given]) => given != null && field !== "prefix_hashes");
    return html`<dialog class="panel" aria-label="Record" onClose=${close}>
      <h2>Record<button onClick=${() => this.base.close()}>Close</button></h2>
      ${problem && html`<p class="bad">Cannot show it: ${problem}.</p>`}
      <dl>${fields.map(([field, given]) => html`<dt>${field}</dt><dd>${value(field, given, close)}</dd>`)}</dl>
    </dialog>`;
  }
}
