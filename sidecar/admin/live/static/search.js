// Finds requests, in memory and in the journal, a page at a time.
import { Component } from "./vendor/preact.js";
import { query, searchLink } from "./address.js";
import { earlierAttempts, withEarlierVerdicts } from "./attempts.js";
import { layOut } from "./calls.js";
import { Loaded, Problem } from "./loaded.js";
import { Empty, RequestTable } from "./tables.js";
import { dated, fromField, html, toField, words } from "./text.js";

const PAGE = 25;
const FILTERS = ["id", "team", "class", "outcome", "since", "until"];

function row(record, now) {
  const [[{ spans, end }]] = layOut([record], now);
  return { ...record, spans, start_s: 0, end_s: end, wait_source: record.engine_wait_source };
}

function Filters({ state, filters, found }) {
  const submit = (event) => {
    event.preventDefault();
    const typed = Object.fromEntries([...new FormData(event.target)].map(([key, text]) => [key, text.trim()]));
    found({ ...typed, since: fromField(typed.since), until: fromField(typed.until) });
  };
  const field = (label, key, more) => html`<label>${label}<input name=${key} defaultValue=${filters[key] ?? ""} ...${more} /></label>`;
  const time = (label, key) => field(label, key, { type: "datetime-local", step: 1, defaultValue: toField(filters[key]) });
  const choice = (label, key, values, text) => html`<label>${label}<select name=${key} aria-label=${label}>
    <option value="">any</option>
    ${values.map((value) => html`<option key=${value} value=${value} selected=${value === filters[key]}>${text(value)}</option>`)}
  </select></label>`;
  return html`<form class="filters" role="search" onSubmit=${submit}>
    ${field("Request id", "id", { placeholder: "ours, the client's or the engine's", size: 32 })}
    ${field("Team", "team", { list: "teams", size: 14 })}
    <datalist id="teams">${state.teams.map((team) => html`<option key=${team.name} value=${team.name} />`)}</datalist>
    ${choice("Class", "class", state.classes.map((c) => c.name), String)}${choice("Outcome", "outcome", state.outcomes, words)}
    ${time("From", "since")}${time("Until", "until")}
    <button>Search</button>
  </form>`;
}

export class SearchPage extends Component {
  state = { searches: 0 };

  #search = (filters) => {
    const wanted = searchLink(filters);
    if (wanted === location.hash) this.setState({ searches: this.state.searches + 1 });
    else location.hash = wanted;
  };

  render({ state, feed, address, list }, { searches }) {
    const filters = Object.fromEntries(FILTERS.map((key) => [key, address[key]]));
    const complete = async (page) => {
      const known = [...page.requests, ...(await earlierAttempts(page.requests, feed))];
      return { ...page, rows: page.requests.map((record) => row(withEarlierVerdicts(record, known), feed.state.wall)) };
    };
    const results = ({ data, problem }) => html`
      <${Problem} problem=${problem} />
      ${!data && !problem && html`<${Empty}>Searching…<//>`}
      ${data?.complete === false &&
      html`<p class="warn" role="note">The journal is off or cannot be read, so only the requests in memory were searched.</p>`}
      ${data?.rows.length === 0 && html`<${Empty}>No request matches.<//>`}
      ${data?.rows.length > 0 && html`<${RequestTable} state=${state} rows=${data.rows} list=${list} when=${dated} wide />`}
      <p class="links">
        ${address.before && html`<a href=${searchLink(filters)}>Newest</a>`}
        ${data?.next && html`<a href=${searchLink({ ...filters, before: data.next })}>Older</a>`}
      </p>
    `;
    const path = `api/requests?${query({ ...filters, before: address.before, limit: PAGE })}`;
    return html`<section class="panel" aria-label="Requests">
      <h2>Requests<small>newest first, as they were at the search</small></h2>
      <${Filters} state=${state} filters=${filters} found=${this.#search} />
      <${Loaded} feed=${feed} path=${path} complete=${complete} news=${searches}>${results}<//>
    </section>`;
  }
}
