// Markup and figures. Values in an `html` template become text nodes, never markup.
import { h } from "./vendor/preact.js";
import htm from "./vendor/htm.js";

export const html = htm.bind(h);

// A caller's name, isolated so that right-to-left controls cannot reorder what is beside it.
export const name = (text) => html`<bdi title=${text}>${text}</bdi>`;

// An inferred task's name is a hash, which in full would push the team out of its row.
export const taskName = (text) => (/^[0-9a-f]{32}$/.test(text) ? text.slice(0, 8) : text);

export const words = (key) => key.replaceAll("_", " ");
export const count = (n) => n.toLocaleString("en");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const clock = (when) => new Date(when).toLocaleTimeString("en-GB");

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
