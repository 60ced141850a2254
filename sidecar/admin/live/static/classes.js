// A card for each class, with its share on time.
import { attained, count, html, percent, roundSeconds, words } from "./text.js";

const OBJECTIVES = ["wait", "first_token", "first_usable", "tpot", "silence", "completion", "deadline"];
const HELD = { operator: "Paused by an operator", stopping_rule: "Stopped to protect a higher class" };

export const classColour = (index) => `--series-${index % 6}`;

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

function Card({ row, colour, minutes, hit, mayBeGreen, past }) {
  const { counts, targets, goal, mostly_client_errors: clientErrors } = row;
  const onTime = standing(counts.on_time, goal);
  // The share is of requests that have been judged, so it can be perfect while everyone is stuck.
  let tone = hit ? "bad" : onTime.tone === "good" && !mayBeGreen ? "quiet" : onTime.tone;
  if (clientErrors && tone !== "bad") tone = "warn";
  const outcomes = Object.entries(counts.outcome ?? {}).sort((a, b) => b[1] - a[1]);
  const ended = outcomes.map(([outcome, n]) => `${count(n)} ${words(outcome)}`);
  const rate = minutes ? `${(onTime.met / minutes).toFixed(1)} on time a minute` : null;
  return html`<section class="panel card" aria-label=${row.name}>
    <h2>
      <i class="swatch" style=${{ background: `var(${colour})` }} /><span>${row.name}</span>
      ${goal && html`<small>${onTime.tone === "bad" && "below its "}goal ${percent(goal)}</small>`}
    </h2>
    ${hit && html`<p><span class="badge bad">Hit by ${past ? "an" : "the open"} incident</span></p>`}
    ${row.held_by.map((by) => html`<p><span class="badge warn">${HELD[by]}</span></p>`)}
    <p class="attainment">
      <b class=${tone}>${onTime.text}</b>
      ${onTime.share === null
        ? "nothing judged yet"
        : `on time, ${count(onTime.met)} of ${count(onTime.judged)}`}
      ${onTime.unmeasured > 0 && html`${" "}<span class="badge warn">${count(onTime.unmeasured)} unmeasured</span>`}
    </p>
    ${clientErrors && html`<p class="warn">${words(clientErrors)}. The share on time leaves those out.</p>`}
    <div class="meter">
      <i class=${tone} style=${{ width: percent(onTime.share ?? 0) }} />
      ${goal && html`<i class="mark" style=${{ left: percent(goal) }} />`}
    </div>
    <table>
      ${OBJECTIVES.filter((key) => key in targets || key in counts).map(
        (key) => html`<${Objective} objective=${key} target=${targets[key]} verdicts=${counts[key]} goal=${goal} />`,
      )}
    </table>
    <p class="outcomes quiet">
      ${[rate, ...ended, !past && `${count(row.in_flight)} in flight`].filter(Boolean).map((text) => html`<span>${text}</span>`)}
    </p>
  </section>`;
}

export function Classes({ state, incidents, mayBeGreen, past }) {
  const minutes = state.watched_s / 60;
  return html`<div class="cards">
    ${state.classes.map((row, i) => {
      const hit = incidents.some(({ classes }) => Object.hasOwn(classes, row.name));
      return html`<${Card} key=${row.name} colour=${classColour(i)} ...${{ row, minutes, hit, mayBeGreen, past }} />`;
    })}
  </div>`;
}
