// What happened to a request, a task, an incident or a moment, in the sidecar's own sentences.
import { Component } from "./vendor/preact.js";
import { incidentLink, query } from "./address.js";
import { Loaded } from "./loaded.js";
import { html, prose } from "./text.js";

// The journal is written a moment after the fact.
const LAG_MS = 2500;

// `about` is {id} or {at}. It is told anew when `news` changes. `shown` is an incident that is
// already on the page.
export class Story extends Component {
  state = { again: 0 };
  #timer;

  componentDidMount() {
    if (this.props.fresh) this.#later();
  }

  componentDidUpdate({ news }) {
    if (news !== this.props.news) this.#later();
  }

  componentWillUnmount() {
    clearTimeout(this.#timer);
  }

  #later() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.setState({ again: this.state.again + 1 }), LAG_MS);
  }

  render({ feed, about, news, shown }, { again }) {
    const told = ({ data, problem }) => {
      if (!data) return problem && html`<p class="quiet note">There is no story to tell: ${prose(problem.message)}.</p>`;
      const { incident, sentences } = data;
      const repeats = (sentence) => shown && (sentence.endsWith(incident?.summary) || sentence.endsWith(incident?.action));
      return html`<div class="story">
        ${sentences.filter((sentence) => !repeats(sentence)).map((sentence) => html`<p>${prose(sentence)}</p>`)}
        ${incident && !shown && html`<p><a href=${incidentLink(incident.id)}>Open the incident</a></p>`}
      </div>`;
    };
    return html`<${Loaded} feed=${feed} path="api/explain?${query(about)}" news="${news} ${again}">${told}<//>`;
  }
}
