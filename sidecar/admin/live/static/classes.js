// Whether people are served on time: the headline, and a card for each class.
import { attained, count, html, percent, plural, roundSeconds, seconds, sum, words } from "./text.js";

const OBJECTIVES = ["wait", "first_token", "first_usable", "tpot", "silence", "completion", "deadline"];
const HELD = { operator: "Paused by an operator", stopping_rule: "Stopped to protect a higher class" };

export const classColour = (index) => `--series-${index % 6}`;

export function headline({ classes, upstreams }) {
  const total = (key) => sum(classes.map((c) => c[key]));
  const down = upstreams.filter((upstream) => !upstream.ready);
  const late = classes.filter((c) => c.overdue);
  const unseen = total("unseen");
  const inFlight =
    `${count(total("in_flight"))} in flight, ${count(total("waiting"))} waiting` +
    (unseen ? `, ${count(unseen)} not streaming and not seen to wait.` : ".");
  const noUpstream = down.length === upstreams.length;
  if (late.length) {
    const each = late.map(
      (c) => `${c.name}: up to ${seconds(c.oldest_wait_s)}, against ${roundSeconds(c.targets.wait)}.`,
    );
    const more = [noUpstream ? "No upstream is ready." : "", ...each, inFlight].join(" ");
    return { tone: "bad", text: `${plural(total("overdue"), "request")} waiting past the target`, more };
  }
  if (noUpstream) return { tone: "bad", text: "No upstream is ready", more: inFlight };
  const unmeasured = sum(classes.map((c) => c.counts.on_time?.unmeasured ?? 0));
  if (!unseen && !unmeasured) return { tone: "good", text: "Nobody is waiting past the target", more: inFlight };
  const belowGoal = classes.some((c) => c.counts.on_time?.unmeasured && standing(c.counts.on_time, c.goal).share < c.goal);
  const more = unmeasured ? `${inFlight} ${plural(unmeasured, "request")} could not be measured.` : inFlight;
  return { tone: belowGoal ? "warn" : "quiet", text: "Nobody is seen to be waiting past the target", more };
}

export function standing(verdicts = {}, goal) {
  const { met = 0, missed = 0, unmeasured = 0 } = verdicts;
  const judged = met + missed + unmeasured;
  const share = judged ? met / judged : null;
  // The unmeasured are not on time, and not misses either.
  let tone = unmeasured ? "quiet" : "good";
  if (share === null) tone = "quiet";
  else if (missed && met / (met + missed) < goal) tone = "bad";
  else if (share < goal) tone = "warn";
  return { met, missed, unmeasured, judged, share, tone, text: share === null ? "–" : attained(share) };
}

function Objective({ objective, target, verdicts, goal }) {
  const { met, missed, unmeasured, tone, text } = standing(verdicts, goal);
  const notes = [missed && `${count(missed)} missed`, unmeasured && `${count(unmeasured)} unmeasured`];
  return html`<tr>
    <th scope="row">${words(objective)} <span class="quiet">${target && `≤ ${roundSeconds(target)}`}</span></th>
    <td class="number quiet">${notes.filter(Boolean).join(", ")}</td>
    <td class="number ${tone === "good" ? "" : tone}">${met + missed ? text : "–"}</td>
  </tr>`;
}

function Card({ row, colour, minutes }) {
  const { counts, targets, goal } = row;
  const onTime = standing(counts.on_time, goal);
  const outcomes = Object.entries(counts.outcome ?? {}).sort((a, b) => b[1] - a[1]);
  const ended = outcomes.map(([outcome, n]) => `${count(n)} ${words(outcome)}`);
  const rate = minutes ? `${(onTime.met / minutes).toFixed(1)} on time a minute` : null;
  return html`<section class="panel card" aria-label=${row.name}>
    <h2>
      <i class="swatch" style=${{ background: `var(${colour})` }} /><span class="cut">${row.name}</span>
      ${goal && html`<small>${onTime.tone === "bad" && "below its "}goal ${percent(goal)}</small>`}
    </h2>
    ${row.held_by.map((by) => html`<p><span class="badge warn">${HELD[by]}</span></p>`)}
    <p class="attainment">
      <b class=${onTime.tone}>${onTime.text}</b>
      ${onTime.share === null
        ? "nothing judged yet"
        : `on time, ${count(onTime.met)} of ${count(onTime.judged)}`}
      ${onTime.unmeasured > 0 && html`${" "}<span class="badge warn">${count(onTime.unmeasured)} unmeasured</span>`}
    </p>
    <div class="meter">
      <i class=${onTime.tone} style=${{ width: percent(onTime.share ?? 0) }} />
      ${goal && html`<i class="mark" style=${{ left: percent(goal) }} />`}
    </div>
    <table>
      ${OBJECTIVES.filter((key) => key in targets || key in counts).map(
        (key) => html`<${Objective} objective=${key} target=${targets[key]} verdicts=${counts[key]} goal=${goal} />`,
      )}
    </table>
    <p class="outcomes quiet">
      ${[rate, ...ended, `${count(row.in_flight)} in flight`].filter(Boolean).map((text) => html`<span>${text}</span>`)}
    </p>
  </section>`;
}

export function Classes({ state }) {
  const minutes = Math.min(state.window_s, state.uptime_s) / 60;
  return html`<div class="cards">
    ${state.classes.map(
      (row, i) => html`<${Card} key=${row.name} row=${row} colour=${classColour(i)} minutes=${minutes} />`,
    )}
  </div>`;
}
