// The page as it was around a past time.
import { iso, link, query, searchLink, timeLink } from "./address.js";
import { Charts } from "./charts.js";
import { Classes } from "./classes.js";
import { IncidentList, incidentNews } from "./incidents.js";
import { Loaded, Problem } from "./loaded.js";
import { Story } from "./story.js";
import { Teams } from "./teams.js";
import { dated, html, roundSeconds } from "./text.js";

const WINDOWS = [300, 1800, 3 * 3600, 86400];

function Period({ past, now, feed }) {
  const { at, wall: until, window_s: window, points, incidents } = past;
  const since = until - window;
  const missing = past.complete
    ? "The journal has no charts of this time."
    : "The journal is off or cannot be read, so only what is still in memory can be shown.";
  return html`<section class="panel subject" aria-label="Past time">
      <h2>The ${roundSeconds(window)} around ${dated(at * 1000)}</h2>
      <p class="links">
        <a href=${timeLink(since - window / 2, window)}>← Earlier</a>
        ${until < now - 5 && html`<a href=${timeLink(Math.min(until + window / 2, now), window)}>Later →</a>`}
        ${WINDOWS.filter((s) => s !== window).map((s) => html`<a href=${timeLink(at, s)}>Show ${roundSeconds(s)}</a>`)}
        <a href=${searchLink({ since: iso(since), until: iso(until) })}>Requests of this time</a>
        <a href=${link({})}>Back to now</a>
      </p>
      ${!(past.complete && points.length) && html`<p class="warn" role="note">${missing}</p>`}
      ${past.complete && html`<${Story} feed=${feed} about=${{ at: iso(at) }} shown />`}
      ${incidents.length > 0 && html`<${IncidentList} incidents=${incidents} now=${now} />`}
    </section>
    ${points.length > 0 &&
    html`<${Classes} state=${past} incidents=${incidents} mayBeGreen=${!incidents.length} past />
      <${Charts} state=${past} points=${points} incidents=${incidents} span=${window} />
      <${Teams} state=${past} period="in these ${roundSeconds(window)}" />`}`;
}

export function PastPage({ state, feed, at, window }) {
  const withIncidents = async (past) => {
    const period = { since: iso(Math.max(0, past.wall - past.window_s)), until: iso(past.wall) };
    return { ...past, ...(await feed.get(`api/incidents?${query(period)}`)) };
  };
  const page = ({ data, problem }) =>
    data ? html`<${Period} past=${data} now=${state.wall} feed=${feed} />` : html`<${Problem} problem=${problem} />`;
  const path = `live/past?${query({ at, window })}`;
  return html`<${Loaded} feed=${feed} path=${path} complete=${withIncidents} news=${incidentNews(state)}>${page}<//>`;
}
