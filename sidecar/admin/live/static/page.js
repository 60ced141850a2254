// The page's frame: its header, its connection to the sidecar, and the order of its panels.
import { render } from "./vendor/preact.js";
import { linkedTask, taskLink } from "./address.js";
import { Charts } from "./charts.js";
import { Classes, headline } from "./classes.js";
import { Feed } from "./feed.js";
import { RecordDialog } from "./record.js";
import { Lineages, Requests, Tasks, Waiting } from "./tables.js";
import { TaskPage } from "./task.js";
import { Teams } from "./teams.js";
import { clock, count, html, name, roundSeconds } from "./text.js";

const TITLE = "LLM SLO sidecar";
const feed = new Feed(draw);
let openRecord = null;
// Counts moves from one address to another, so that each task's page starts empty.
let visit = 0;

function show(id) {
  openRecord = id;
  draw();
}

// A name can be used again, so the address that is shared holds the id.
function foundTask(id) {
  history.replaceState(null, "", taskLink(id));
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

function Upstream({ upstream }) {
  const { ready, engine, limit } = upstream;
  return html`<span class="upstream">
    <i class="dot ${ready ? "good" : "bad"}" />${name(upstream.name)}
    <span class=${ready ? "quiet" : "bad"}>
      ${engine && !["unknown", "simulated"].includes(engine) && `${engine}, `}${ready ? "ready" : "not ready"}
    </span>
    ${limit !== null && html`<span class="quiet">· ${count(upstream.in_flight)} running, limit ${count(limit)}</span>`}
  </span>`;
}

function Controls({ state }) {
  const windows = [60, 300].filter((s) => s < state.history_s).concat(state.history_s);
  return html`<div class="controls">
    <div class="choice" role="group" aria-label="Time shown">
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

// What the page says first. It never passes old figures off as the present.
function banner() {
  const { state, heardAt } = feed;
  if (feed.status === "lost") {
    const age = heardAt && roundSeconds(Math.round((Date.now() - heardAt) / 1000));
    const old = heardAt ? `These figures are from ${clock(heardAt)}, ${age} ago. ` : "";
    return { tone: "lost", text: "Lost the sidecar", more: `${old}Trying again (${feed.problem}).` };
  }
  if (!state) return { tone: "plain", text: "Connecting" };
  const now = headline(state);
  return feed.paused ? { tone: "plain", text: `Paused at ${clock(heardAt)}`, more: now.text } : now;
}

function Overview({ state }) {
  return html`
    <${Classes} state=${state} />
    <${Charts} state=${state} points=${feed.points} />
    <${Teams} state=${state} />
    <div class="pair">
      <${Waiting} state=${state} show=${show} />
      <${Requests} state=${state} show=${show} />
    </div>
    <div class="pair even">
      <${Lineages} state=${state} show=${show} />
      <${Tasks} state=${state} />
    </div>
  `;
}

function Page({ top }) {
  const { state } = feed;
  const task = linkedTask();
  const stale = feed.status === "lost" ? "stale" : "";
  return html`
    <header>
      <h1><img src="live/icon.svg" alt="" />${TITLE}</h1>
      <div class="upstreams ${stale}">
        ${state?.upstreams.map((upstream) => html`<${Upstream} upstream=${upstream} />`)}
      </div>
      ${state?.upstreams.some((upstream) => upstream.engine === "simulated") &&
      html`<span class="badge warn">Simulated: no real model is running</span>`}
      ${state && html`<${Controls} state=${state} />`}
    </header>
    ${top
      ? html`<div class="banner ${top.tone}" role=${stale ? "alert" : null}>
          <strong>${top.text}</strong> <span>${top.more}</span>
        </div>`
      : html`<${SignIn} />`}
    ${state &&
    html`<main class=${stale}>
        ${task
          ? html`<${TaskPage} key=${visit} id=${task} state=${state} feed=${feed} show=${show} found=${foundTask} />`
          : html`<${Overview} state=${state} />`}
      </main>
      <footer class="quiet">
        Version ${state.version}, running for ${roundSeconds(Math.round(state.uptime_s))}. Times are in
        this browser's time zone. <a href="metrics">Metrics</a>
      </footer>
      ${openRecord &&
      html`<${RecordDialog} key=${openRecord} id=${openRecord} feed=${feed} close=${() => show(null)} />`}`}
  `;
}

function draw() {
  const top = feed.status === "locked" ? null : banner();
  document.title = ["bad", "lost"].includes(top?.tone) ? `${top.text} · ${TITLE}` : TITLE;
  render(html`<${Page} top=${top} />`, document.getElementById("page"));
}

// A canvas does not follow the style sheet by itself.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
addEventListener("hashchange", () => {
  visit++;
  show(null);
});
draw();
feed.poll();
