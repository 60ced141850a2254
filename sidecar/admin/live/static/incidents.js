// Incidents: what is said of one, the list of them, and one's own page.
import { incidentLink, iso, link, query, searchLink, timeLink } from "./address.js";
import { Loaded, Problem } from "./loaded.js";
import { Story } from "./story.js";
import { Empty } from "./tables.js";
import { count, dated, epoch, html, name, prose, roundSeconds, words } from "./text.js";

const PAGE = 25;
const FIRST_NAMED = 6;

export const causeName = ({ cause, team }) => (cause === "unknown" ? "cause unknown" : words(cause)) + (team ? ` by ${team}` : "");
export const spanOf = (incident, now) => [epoch(incident.started_at), incident.ended_at ? epoch(incident.ended_at) : now];

// The list is read seldom, so the open one comes from the latest poll.
export const withOpen = (listed = [], open) => (open ? [open, ...listed.filter(({ id }) => id !== open.id)] : listed);
export const incidentNews = (state) => `${state.edition} ${state.incident_news}`;

export function course(incident, now) {
  const [start, end] = spanOf(incident, now);
  const length = roundSeconds(Math.max(0, Math.round(end - start)));
  if (!incident.ended_at) return `open for ${length}`;
  return `lasted ${length}${incident.recovered ? "" : ", until the sidecar stopped watching"}`;
}

function chartsLink(incident, now) {
  const [start, end] = spanOf(incident, now);
  return timeLink((start + end) / 2, Math.max(300, 60 * Math.ceil((end - start) / 40)));
}

function sufferers(noun, groups) {
  const all = Object.entries(groups);
  const each = all.slice(0, FIRST_NAMED).map(([group, n], i) => html`${i ? ", " : ""}${name(group)} (${count(n)})`);
  const rest = all.length > FIRST_NAMED && ` and ${count(all.length - FIRST_NAMED)} more`;
  return all.length > 0 && html`${noun[+(all.length > 1)]} ${each}${rest}. `;
}

export function Facts({ incident, now, linked }) {
  const { classes, teams, started_at: since, ended_at: until } = incident;
  const who = [sufferers(["Class", "Classes"], classes), sufferers(["Team", "Teams"], teams)];
  // Those who suffered first had arrived a little before it began.
  const during = { since: iso(epoch(since) - 60), until };
  return html`<dl class="facts">
      <dt>Who suffer${until ? "ed" : "s"}</dt><dd>${who.some(Boolean) ? who : "No request has come meanwhile."}</dd>
      <dt>Evidence${until ? " then" : ""}</dt><dd>${prose(incident.summary)}</dd>
      <dt>${until ? "Advice then" : "What to do"}</dt><dd>${prose(incident.action)}</dd>
    </dl>
    <p class="links">
      ${linked && html`<a href=${incidentLink(incident.id)}>Its page</a>`}
      <a href=${chartsLink(incident, now)}>Charts of that time</a>
      <a href=${searchLink(during)}>Requests of that time</a>
    </p>`;
}

export function IncidentList({ incidents, now }) {
  return html`<ul class="incidents">
    ${incidents.map(
      (incident) => html`<li key=${incident.id}>
        <p class="links">
          <a class=${incident.ended_at ? "" : "bad"} href=${incidentLink(incident.id)}><b>${name(causeName(incident))}</b></a>
          <span class="quiet">${dated(incident.started_at)}, ${course(incident, now)}</span>
          <a href=${chartsLink(incident, now)}>Charts of that time</a>
        </p>
        <p>${prose(incident.summary)}</p>
      </li>`,
    )}
  </ul>`;
}

export function IncidentsPage({ state, feed, until }) {
  const list = ({ data, problem }) => {
    const page = data?.incidents.slice(0, PAGE);
    return html`<section class="panel" aria-label="Incidents">
      <h2>Incidents<small>newest first</small></h2>
      <${Problem} problem=${problem} />
      ${page?.length === 0 && html`<${Empty}>No incident is recorded.<//>`}
      ${page?.length > 0 && html`<${IncidentList} incidents=${withOpen(page, !until && state.incident)} now=${state.wall} />`}
      <p class="links">
        ${until && html`<a href=${link({ view: "incidents" })}>Newest</a>`}
        ${data?.incidents.length > PAGE && html`<a href=${link({ view: "incidents", until: page.at(-1).started_at })}>Older</a>`}
      </p>
    </section>`;
  };
  const path = `api/incidents?${query({ until, limit: PAGE + 1 })}`;
  return html`<${Loaded} feed=${feed} path=${path} news=${incidentNews(state)}>${list}<//>`;
}

export function IncidentPage({ state, feed, id }) {
  const news = incidentNews(state);
  const page = ({ data, problem }) => {
    const incident = state.incident?.id === id ? state.incident : data;
    return html`<section class="panel subject" aria-label="Incident">
      <h2>
        <span>Incident${incident && html`: ${name(causeName(incident))}`}</span>
        ${incident && html`<span class="badge ${incident.ended_at ? "quiet" : "bad"}">${course(incident, state.wall)}</span>`}
      </h2>
      ${incident
        ? html`<p class="quiet">It began on ${dated(incident.started_at)}.</p>
            <${Facts} incident=${incident} now=${state.wall} />
            <${Story} feed=${feed} about=${{ id }} news=${news} fresh=${!incident.ended_at} shown />`
        : html`<${Problem} problem=${problem} />`}
    </section>`;
  };
  return html`<${Loaded} feed=${feed} path="api/incidents/${encodeURIComponent(id)}" news=${news}>${page}<//>`;
}
