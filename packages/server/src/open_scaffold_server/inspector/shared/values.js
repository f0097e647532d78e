// JSON values as trees, and differences between them. Only what is open is drawn, so size costs nothing.

import { useMemo, useState } from "../vendor/hooks.js";
import { brief, count, number, visible } from "./format.js";
import { isBranch, pointer, stringify } from "./json.js";
import { classes, html, Text } from "./ui.js";
import { compareWords, Runs } from "./words.js";

const CHUNK = 50;
const NOTHING = new Set();

/** `changed` holds the JSON pointers to mark, and `most` is how much is shown of a value that is one string. */
export const Value = ({ value, changed = NOTHING, most = 4000 }) =>
  html`<div class="tree">
    ${
      isBranch(value) && Object.keys(value).length
        ? html`<${Entries} value=${value} path="" depth=${0} changed=${changed} />`
        : html`<${Leaf} value=${value} most=${most} />`
    }
  </div>`;

/** The quotes tell "3000" from 3000. Line breaks stay as they are, to be read. */
const Leaf = ({ value, most = 400 }) =>
  typeof value === "string"
    ? html`<${Text} class="string" text=${`"${value}"`} most=${most} />`
    : html`<span class="literal">${stringify(value)}</span>`;

function Entries({ value, path, depth, changed }) {
  const [most, setMost] = useState(CHUNK);
  const keys = Object.keys(value);
  return html`
    ${keys.slice(0, most).map((key) => html`<${Entry} key=${key} name=${key} value=${value[key]} path=${pointer(path, key)} ...${{ depth, changed }} />`)}
    ${keys.length > most && html`<button type="button" class="link" onClick=${() => setMost(most * 4)}>${number(keys.length - most)} more</button>`}
  `;
}

function Entry({ name, value, path, depth, changed }) {
  const size = isBranch(value) ? Object.keys(value).length : 0;
  const [chosen, setOpen] = useState(null);
  const label = html`<span class="key">${visible(name)}</span>`;
  const style = classes("entry", changed.has(path) && "changed");
  if (!size) return html`<div class=${style}>${label}<${Leaf} value=${value} /></div>`;
  const open = chosen ?? (depth < 2 && size <= 12);
  return html`
    <div class=${style}>
      <button type="button" class="branch" aria-expanded=${open} onClick=${() => setOpen(!open)}>
        ${label}<span class="muted">${count(size, Array.isArray(value) ? "item" : "field")}</span>
      </button>
      ${open && html`<div class="entries"><${Entries} depth=${depth + 1} ...${{ value, path, changed }} /></div>`}
    </div>
  `;
}

export function Changes({ changes, split }) {
  const [most, setMost] = useState(CHUNK);
  return html`
    <ul class=${classes("changes", split && "split")} aria-label="Changes">
      ${changes.slice(0, most).map((change) => html`<${Change} key=${change.path} change=${change} most=${split ? 600 : 160} />`)}
    </ul>
    ${changes.length > most && html`<button type="button" class="link more" onClick=${() => setMost(most * 4)}>${count(changes.length - most, "more change")}</button>`}
  `;
}

function Change({ change: { op, path, old, value }, most }) {
  const texts = [stringify(old), stringify(value)];
  const hasWords = op === "replace" && typeof old === "string" && typeof value === "string";
  const runs = useMemo(() => hasWords && compareWords(...texts), texts);
  const side = (index) =>
    runs
      ? html`<${Runs} key=${texts[index]} runs=${runs[index]} most=${most} />`
      : html`<${Text} text=${texts[index]} most=${most} />`;
  return html`
    <li>
      <code>${brief(path || "/")}</code>
      ${op !== "add" && html`<del>${side(0)}</del>`} ${op !== "remove" && html`<ins>${side(1)}</ins>`}
    </li>
  `;
}
