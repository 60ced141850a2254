// The page's frame: its header, its connection to the sidecar, and the order of its panels.
import { render } from "./vendor/preact.js";
import { address, link, searchLink, timeLink } from "./address.js";
import { Banner, headline } from "./banner.js";
import { Charts } from "./charts.js";
import { Classes } from "./classes.js";
import { Feed } from "./feed.js";
import { IncidentList, IncidentPage, IncidentsPage, incidentNews, withOpen } from "./incidents.js";
import { Loaded } from "./loaded.js";
import { PastPage } from "./past.js";
import { RecordDialog } from "./record.js";
import { SearchPage } from "./search.js";
import { Requests, Retries, Tasks, Waiting } from "./tables.js";
import { TaskPage } from "./task.js";
import { Teams } from "./teams.js";
import { count, epoch, fromField, html, name, roundSeconds } from "./text.js";

const TITLE = "LLM SLO sidecar";
const SHORTEST_RANGE_S = 60;
const LATEST_INCIDENTS = 3;
const feed = new Feed(draw);
// The row whose request was opened last.
let listed = null;
const list = (row) => void (listed = row);

// What is under the dialog of a request.
const place = () => link({ ...address(), request: null });

function amend(changes) {
  history.replaceState(null, "", link({ ...address(), ...changes }));
  draw();
}

function SignIn() {
  const submit = (event) => {
    event.preventDefault();
    feed.signIn(event.target.querySelector("input").value.trim());
  };
  // The field has no name, so not even a failed script could put the token in a URL.
  return html`<form class="panel sign-in" onSubmit=${submit}>
    <label for="token">Admin token</label>
    <p class="quiet">The value of <code>SIDECAR_ADMIN_TOKEN</code>. Only this tab keeps it.</p>
    <input id="token" type="password" autocomplete="off" required autofocus />
    <button>Open</button>
    ${feed.problem && html`<p class="bad" role="alert">${feed.problem}</p>`}
  </form>`;
}

// An engine that is frozen can still say that it is ready.
function Upstream({ upstream, isWell }) {
  const { ready, engine, limit } = upstream;
  return html`<span class="upstream">
    <i class="dot ${ready ? (isWell ? "good" : "quiet") : "bad"}" />${name(upstream.name)}
    <span class=${ready ? "quiet" : "bad"}>
      ${engine && !["unknown", "simulated"].includes(engine) && `${engine}, `}${ready ? "ready" : "not ready"}
    </span>
    ${limit !== null && html`<span class="quiet">· ${count(upstream.in_flight)} running, limit ${count(limit)}</span>`}
  </span>`;
}

function Controls({ state, isOverview }) {
  const windows = [60, 300].filter((s) => s < state.history_s).concat(state.history_s);
  return html`<div class="controls">
    <div class="choice" role="group" aria-label="Time shown" hidden=${!isOverview}>
      ${windows.map(
        (s) => html`<button aria-pressed=${s === state.window_s} onClick=${() => feed.setWindow(s)}>
          ${roundSeconds(s)}
        </button>`,
      )}
    </div>
    <button onClick=${() => feed.setPaused(!feed.paused)}>${feed.paused ? "Resume" : "Pause"}</button>
    ${feed.token && html`<button onClick=${signOut}>Sign out</button>`}
  </div>`;
}

function signOut() {
  feed.paused = false;
  feed.signOut();
}

function Navigation({ view }) {
  const go = (event) => {
    event.preventDefault();
    location.hash = timeLink(epoch(fromField(event.target.querySelector("input").value)));
  };
  const to = (text, href, here) => html`<a href=${href} aria-current=${here ? "page" : null}>${text}</a>`;
  return html`<nav>
    ${to("Now", "#", view === Overview)}${to("Incidents", link({ view: "incidents" }), view === IncidentsPage)}
    ${to("Requests", searchLink({}), view === SearchPage)}
    <form onSubmit=${go}><input type="datetime-local" aria-label="A past time" required /><button>Go to this time</button></form>
  </nav>`;
}

function Overview({ state }) {
  const known = Math.max(state.uptime_s, state.wall - (feed.points[0]?.since ?? state.wall));
  const span = Math.min(state.window_s, Math.max(known, SHORTEST_RANGE_S));
  const panels = ({ data }) => {
    const incidents = withOpen(data?.incidents, state.incident);
    const over = incidents.filter((incident) => incident.ended_at).slice(0, LATEST_INCIDENTS);
    return html`
      <${Classes} state=${state} incidents=${withOpen([], state.incident)} mayBeGreen=${state.service.name === "ok"} />
      <${Charts} state=${state} points=${feed.points} incidents=${incidents} span=${span} />
      <${Teams} state=${state} period="in the last ${roundSeconds(state.window_s)}" />
      <div class="pair">
        <${Waiting} state=${state} list=${list} />
        <${Requests} state=${state} list=${list} />
      </div>
      <div class="pair even">
        <${Retries} state=${state} list=${list} />
        <${Tasks} state=${state} />
      </div>
      ${over.length > 0 &&
      html`<section class="panel" aria-label="Latest incidents">
        <h2>Latest incidents<a href=${link({ view: "incidents" })}>All</a></h2>
        <${IncidentList} incidents=${over} now=${state.wall} />
      </section>`}
    `;
  };
  return html`<${Loaded} feed=${feed} path="api/incidents" news=${incidentNews(state)}>${panels}<//>`;
}

function viewAt(here) {
  // A name can be used again, so the address that is shared holds the id.
  if (here.task) return [TaskPage, { id: here.task, found: (task) => amend({ task }) }];
  if (here.incident) return [IncidentPage, { id: here.incident }];
  if (here.at) return [PastPage, { at: here.at, window: here.window }];
  if (here.view === "incidents") return [IncidentsPage, { until: here.until }];
  return here.view === "requests" ? [SearchPage, { address: here }] : [Overview, {}];
}

function Page({ top }) {
  const { state } = feed;
  const here = address();
  const [View, props] = viewAt(here);
  const stale = feed.status === "lost" ? "stale" : "";
  return html`
    <header>
      <h1><img src="live/icon.svg" alt="" />${TITLE}</h1>
      <div class="upstreams ${stale}">
        ${state?.upstreams.map((upstream) => html`<${Upstream} upstream=${upstream} isWell=${state.service.name === "ok"} />`)}
      </div>
      ${state?.upstreams.some((upstream) => upstream.engine === "simulated") &&
      html`<span class="badge warn">Simulated: no real model is running</span>`}
      ${state && html`<${Controls} state=${state} isOverview=${View === Overview} />`}
    </header>
    ${top ? html`<${Banner} ...${top} />` : html`<${SignIn} />`}
    ${state &&
    html`<${Navigation} view=${View} />
      <main class=${stale}><${View} key=${place()} ...${{ state, feed, list, ...props }} /></main>
      <footer class="quiet">
        Version ${state.version}, running for ${roundSeconds(Math.round(state.uptime_s))}. Times are in
        this browser's time zone. <a href="metrics">Metrics</a>
      </footer>
      ${here.request &&
      html`<${RecordDialog}
        key=${here.request}
        id=${here.request}
        listed=${listed?.id === here.request ? listed : null}
        close=${() => amend({ request: null })}
        ...${{ state, feed }}
      />`}`}
  `;
}

function draw() {
  const top = feed.status === "locked" ? null : headline(feed);
  document.title = ["bad", "lost"].includes(top?.tone) ? `${top.text} · ${TITLE}` : TITLE;
  render(html`<${Page} top=${top} />`, document.getElementById("page"));
}

// A canvas does not follow the style sheet by itself.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
let lastPlace = place();
addEventListener("hashchange", () => {
  if (place() !== lastPlace) scrollTo(0, 0);
  lastPlace = place();
  draw();
});
draw();
feed.poll();
