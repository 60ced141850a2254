// Who waited, who caused it, and what each team used.
import { Component } from "./vendor/preact.js";
import { standing } from "./classes.js";
import { Empty } from "./tables.js";
import { count, html, name, percent, seconds, sum, words } from "./text.js";

const FIRST_SHOWN = 8;
// With less waiting than this in all, a share would blame a team for the relay's own milliseconds.
const LEAST_SHARED_S = 1;
const MEANINGS = {
  nobody: "outages and back-off",
  anonymous: "sent no key",
  other: "refused or surplus keys",
};

const compact = (n) => n.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
const money = (n) => n.toLocaleString("en", n < 1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 });

function Share({ label, kind, part, whole }) {
  const share = part != null && whole >= LEAST_SHARED_S ? part / whole : null;
  return html`<td class="share" data-label=${label}>
    <div>
      <span>${seconds(part)}</span>
      <span class="bar"><i class="span ${kind}" style=${{ width: percent(share ?? 0) }} /></span>
      <b>${share === null ? "" : `${Math.round(share * 100)}%`}</b>
    </div>
  </td>`;
}

function Team({ team, waited, caused, priced }) {
  const onTime = standing(team);
  // A total of zero cannot tell requests that were not measured from those that had nothing.
  const tokens = [team.input_tokens, team.output_tokens].map((n) => (n ? compact(n) : "–"));
  const wait = team.wait_s || null;
  const cell = (label, text) => html`<td class="number" data-label=${label}>${text}</td>`;
  return html`<tr>
    <td class="team">
      ${name(team.name)}${Object.hasOwn(MEANINGS, team.name) && html`<span class="quiet"> · ${MEANINGS[team.name]}</span>`}
    </td>
    <${Share} label="Waiting caused" kind="queue" part=${caused ? team.caused_wait_s : null} whole=${caused} />
    <${Share} label="Waiting suffered" kind="waiting" part=${wait} whole=${waited} />
    <td class="number on-time" data-label="On time">
      ${onTime.met + onTime.missed ? onTime.text : "–"}
      ${onTime.unmeasured > 0 && html`<small class="warn"> ${count(onTime.unmeasured)} unmeasured</small>`}
    </td>
    ${cell("Requests", team.name === "nobody" ? "–" : count(team.requests))}
    ${cell("Tokens in", tokens[0])}${cell("Tokens out", tokens[1])}
    ${cell("Engine time", seconds(team.slot_s || null))}
    ${priced && cell("Cost", team.cost == null ? "–" : money(team.cost))}
  </tr>`;
}

export class Teams extends Component {
  render({ state: { teams, classes, currency }, period }, { all }) {
    const [waited, caused] = ["wait_s", "caused_wait_s"].map((key) => sum(teams.map((team) => team[key])));
    const priced = teams.some((team) => team.cost != null);
    const numbers = ["Requests", "Tokens in", "Tokens out", "Engine time", ...(priced ? [`Cost, ${currency}`] : [])];
    return html`<section class="panel" aria-label="Teams">
      <h2>Teams<small>${period}</small></h2>
      ${classes.filter((row) => row.mostly_client_errors).map(
        (row) => html`<p class="warn">For ${row.name}, ${words(row.mostly_client_errors)}. The shares on time leave those out.</p>`,
      )}
      ${teams.length
        ? html`<table class="rows teams">
            <thead>
              <tr>
                <th>Team</th><th class="share">Waiting caused</th><th class="share">Waiting suffered</th>
                <th class="number on-time">On time</th>${numbers.map((text) => html`<th class="number">${text}</th>`)}
              </tr>
            </thead>
            <tbody>
              ${(all ? teams : teams.slice(0, FIRST_SHOWN)).map(
                (team) => html`<${Team} key=${team.name} ...${{ team, waited, caused, priced }} />`,
              )}
            </tbody>
          </table>`
        : html`<${Empty}>No request has ended in this time.<//>`}
      ${teams.length > FIRST_SHOWN &&
      html`<p class="note">
        <button class="link" onClick=${() => this.setState({ all: !all })}>
          ${all ? `Show the first ${FIRST_SHOWN}` : `Show all ${count(teams.length)}`}
        </button>
      </p>`}
    </section>`;
  }
}
