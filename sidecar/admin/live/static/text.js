// Markup and figures. Values in an `html` template become text nodes, never markup.
import { h } from "./vendor/preact.js";
import htm from "./vendor/htm.js";

export const html = htm.bind(h);

// A caller's name, isolated so that right-to-left controls cannot reorder what is beside it.
export const name = (text) => html`<bdi>${text}</bdi>`;

// The sidecar's sentences have commands and config between backticks.
export const prose = (text) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? html`<code>${part}</code>` : part));

// An inferred task's name is a hash, as are the journal's names of tasks and tenants.
export const shortName = (text) => (/^[0-9a-f]{32}$/.test(text) ? text.slice(0, 8) : text);

export const words = (key) => key.replaceAll("_", " ");
export const count = (n) => n.toLocaleString("en");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const clock = (when) => new Date(when).toLocaleTimeString("en-GB");
export const dated = (when) => `${toField(when).slice(0, 10)} ${clock(when)}`;
export const epoch = (text) => Date.parse(text) / 1000;

// A field for a time holds it in the browser's zone, and the sidecar is sent UTC.
export const fromField = (text) => text && new Date(text).toISOString();
export function toField(when) {
  const date = new Date(when);
  return isNaN(date) ? "" : new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19);
}

export function seconds(s) {
  if (s == null) return "–";
  if (s === 0) return "0 s";
  if (s < 0.9995) return `${Math.round(s * 1000)} ms`;
  if (s < 59.95) return `${s.toFixed(1)} s`;
  const whole = Math.round(s);
  const minutes = Math.floor(whole / 60);
  if (minutes < 60) return `${minutes} min` + (whole % 60 ? ` ${whole % 60} s` : "");
  return `${Math.floor(minutes / 60)} h` + (minutes % 60 ? ` ${minutes % 60} min` : "");
}

// For targets and axes, whose values are round.
export const roundSeconds = (s) => (s >= 1 && s < 60 ? `${+s.toFixed(3)} s` : seconds(s));

// Rounded down, so that a miss never shows as 100% and a near miss never as the goal.
export const attained = (share) => `${Math.floor(share * 1000 + 1e-9) / 10}%`;
export const percent = (share) => `${+(share * 100).toFixed(4)}%`;
