// What is read from the journal: once, and again only when `path` or `news` changes.
import { Component } from "./vendor/preact.js";
import { html, prose } from "./text.js";

// Its child is a function of {data, problem}. Both are missing until the first answer.
export class Loaded extends Component {
  #round = 0;

  componentDidMount() {
    this.#load();
  }

  componentDidUpdate({ path, news }) {
    if (path !== this.props.path || news !== this.props.news) this.#load();
  }

  async #load() {
    const round = ++this.#round;
    const { feed, path, complete = (data) => data } = this.props;
    const result = await feed
      .get(path)
      .then(complete)
      .then(
        (data) => ({ data, problem: null }),
        (problem) => ({ problem }),
      );
    if (round === this.#round) this.setState(result);
  }

  render({ children }, result) {
    return children(result);
  }
}

export const Problem = ({ problem }) =>
  problem && html`<p class="bad" role="alert">Cannot load it: ${prose(problem.message)}.</p>`;
