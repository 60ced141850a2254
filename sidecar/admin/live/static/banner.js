// What the page says first: the sidecar's word on the service. It judges nothing itself.
import { Facts, causeName, course } from "./incidents.js";
import { clock, count, html, prose, roundSeconds, sum } from "./text.js";

const STATES = {
  incident: ["bad", "Incident"],
  degraded: ["warn", "Degraded"],
  unknown: ["quiet", "Not known to be well"],
  ok: ["good", "Serving on time"],
  idle: ["quiet", "Idle"],
};

function inFlight({ classes }) {
  const [all, waiting, unseen] = ["in_flight", "waiting", "unseen"].map((key) => sum(classes.map((c) => c[key])));
  return `${count(all)} in flight, ${count(waiting)} waiting${unseen ? `, ${count(unseen)} not streaming and not seen to wait` : ""}.`;
}

// It never passes old figures off as the present.
export function headline({ state, status, problem, paused, heardAt }) {
  if (status === "lost") {
    const age = heardAt && roundSeconds(Math.round((Date.now() - heardAt) / 1000));
    const old = heardAt ? `These figures are from ${clock(heardAt)}, ${age} ago. ` : "";
    return { tone: "lost", text: "Lost the sidecar", more: `${old}Trying again (${problem}).` };
  }
  if (!state) return { tone: "plain", text: "Connecting" };
  const { service, incident, wall } = state;
  const [tone, word] = STATES[service.name];
  const text = incident ? `${word}: ${causeName(incident)}` : word;
  if (paused) return { tone: "plain", text: `Paused at ${clock(heardAt)}`, more: text };
  const why = incident ? `Since ${clock(incident.started_at)}, ${course(incident, wall)}.` : service.reason;
  return { tone, text, more: `${why} ${inFlight(state)}`, incident, now: wall };
}

export function Banner({ tone, text, more = "", incident, now }) {
  return html`<section class="banner ${tone}" aria-label="State" role=${tone === "lost" ? "alert" : null}>
    <p><strong>${text}</strong> <span>${prose(more)}</span></p>
    ${incident && html`<${Facts} incident=${incident} now=${now} linked />`}
  </section>`;
}
