import { stringify } from "./json.js";

export const number = (value) => value.toLocaleString("en-US");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const shortId = (id) => (/^[0-9a-f]{32}$/.test(id) ? id.slice(0, 8) : id);

export const tokens = (usage) => (usage ? usage.inputTokens + usage.outputTokens : 0);

export const dollars = (usd) =>
  usd == null ? "" : usd > 0 && usd < 0.0001 ? "<$0.0001" : `$${usd.toFixed(usd < 1 ? 4 : 2)}`;

export const spent = (usage) =>
  [tokens(usage) && count(tokens(usage), "token"), tokens(usage) && dollars(usage.usd)].filter(Boolean).join(" · ");

export const moment = (time) => new Date(time).toLocaleString();

export function duration(ms) {
  if (ms < 1000) return `${Math.max(Math.round(ms), 0)} ms`;
  if (ms < 60e3) return `${(ms / 1e3).toFixed(1)} s`;
  if (ms < 3600e3) return `${Math.round(ms / 60e3)} min`;
  return ms < 48 * 3600e3 ? `${Math.round(ms / 3600e3)} h` : `${Math.round(ms / 86400e3)} d`;
}

export function ago(time) {
  const ms = Date.now() - Date.parse(time);
  return ms < 60e3 ? "now" : duration(ms);
}

export const age = (time) => (ago(time) === "now" ? "just now" : `${ago(time)} ago`);

/** Escape codes and marks that reorder text are spelt out, so that what someone approves is what they read. */
export const visible = (text) =>
  text
    .replace(/[\0-\x08\x0b\x0c\x0e-\x1f]/g, (char) => String.fromCharCode(0x2400 + char.charCodeAt(0)))
    .replace(
      /[\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
      (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
    );

export const cut = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

export const brief = (value, most = 200) => visible(cut(typeof value === "string" ? value : stringify(value), most));
