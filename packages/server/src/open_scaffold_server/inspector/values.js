// JSON values as trees, and differences between them. Only what is open is drawn, so size costs nothing.

import { brief, count, number, visible } from "./format.js";
import { isBranch, pointer, stringify } from "./json.js";
import { classes, html, Text } from "./ui.js";
import { useState } from "./vendor/hooks.js";

const CHUNK = 50;
const NOTHING = new Set();

/** `changed` holds the JSON pointers to mark. */
export const Value = ({ value, changed = NOTHING }) =>
  typeof value === "string"
    ? html`<${Text} text=${value} />`
    : html`<div class="tree">
        ${
          isBranch(value) && Object.keys(value).length
            ? html`<${Entries} value=${value} path="" depth=${0} changed=${changed} />`
            : html`<${Leaf} value=${value} />`
        }
      </div>`;

const Leaf = ({ value }) =>
  typeof value === "string" && value
    ? html`<${Text} class="string" text=${value} most=${400} />`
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
  const side = (value) => html`<${Text} text=${stringify(value)} most=${split ? 600 : 160} />`;
  return html`
    <ul class=${classes("changes", split && "split")} aria-label="Changes">
      ${changes.slice(0, most).map(
        (change) => html`
          <li key=${change.path}>
            <code>${brief(change.path || "/")}</code>
            ${change.op !== "add" && html`<del>${side(change.old)}</del>`}
            ${change.op !== "remove" && html`<ins>${side(change.value)}</ins>`}
          </li>
        `,
      )}
    </ul>
    ${changes.length > most && html`<button type="button" class="link more" onClick=${() => setMost(most * 4)}>${count(changes.length - most, "more change")}</button>`}
  `;
}
