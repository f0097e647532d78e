// Small parts that every view uses. Text only ever becomes a text node: nothing here or elsewhere parses it as markup.

import { useEffect, useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";
import { count, visible } from "./format.js";

export const html = htm.bind(h);

export const classes = (...names) => names.filter(Boolean).join(" ");

const ICONS = {
  agent: "M8 2l1.5 4.5L14 8l-4.5 1.5L8 14l-1.5-4.5L2 8l4.5-1.5z",
  step: "M5.5 4.5L2 8l3.5 3.5M10.5 4.5L14 8l-3.5 3.5",
  tool: "M9 2L3.5 9H8l-1 5 5.5-7H8z",
  child: "M4 2v6a2 2 0 002 2h7M10 7l3 3-3 3",
  question: "M8 8a2.7 2.7 0 100-5.4A2.7 2.7 0 008 8zM3 14c.5-2.6 2.4-4 5-4s4.5 1.4 5 4",
  timer: "M8 14A6 6 0 108 2a6 6 0 000 12zM8 5v3l2 1.5",
  signal: "M2 4h12v8H2zM2 4.5L8 9l6-4.5",
  fork: "M4.5 2v12M4.5 10.5c0-3 7-1 7-5V2",
  file: "M9 2H4v12h8V5zM9 2v3h3",
  close: "M4 4l8 8M12 4l-8 8",
  first: "M4 3.5v9M12 4L8 8l4 4",
  last: "M12 3.5v9M4 4l4 4-4 4",
  back: "M10 4L6 8l4 4",
  forward: "M6 4l4 4-4 4",
  theme: "M8 14A6 6 0 108 2a6 6 0 000 12zM8 2v12M8 5.5l3-2M8 9l5-3.5M8 12.5l6-4",
};

export const Icon = ({ name }) =>
  html`<svg class="icon ${name}" viewBox="0 0 16 16" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;

/**
 * A button for something with consequences. While it is `off` it keeps the focus, which a disabled one would drop.
 * The second click of a double click does nothing, as the first may have put this button under the pointer.
 */
export function Button({ off, onClick, type = "button", ...rest }) {
  const click = (event) => (off || event.detail > 1 ? event.preventDefault() : onClick?.());
  return html`<button type=${type} aria-disabled=${off ? "true" : null} onClick=${click} ...${rest} />`;
}

export const Status = ({ status }) => html`<span class="status ${status}">${status}</span>`;

export const Problem = ({ error }) => error && html`<p class="problem" role="alert">${visible(error.message)}</p>`;

export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;

export const Panel = ({ name, title = name, tools, footer, children }) => html`
  <section class="panel" aria-label=${name}>
    <header>
      <h2>${title}</h2>
      ${tools}
    </header>
    <div class="body" tabindex="0">${children}</div>
    ${footer}
  </section>
`;

export function Text({ text, most = 4000, class: style }) {
  const [whole, setWhole] = useState(false);
  const hidden = whole ? 0 : text.length - most;
  const more = html` <button class="link" type="button" onClick=${() => setWhole(true)}>
    … ${count(hidden, "more character")}
  </button>`;
  return html`<span class=${classes("text", style)}
    >${visible(whole ? text : text.slice(0, most))}${hidden > 0 && more}</span
  >`;
}

export function Dialog({ title, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => {
    const opener = document.activeElement;
    dialog.current.showModal();
    return () => setTimeout(() => opener.focus());
  }, []);
  return html`<dialog ref=${dialog} aria-label=${title} tabindex="-1" onClose=${onClose}>
    <h2>${title}</h2>
    ${children}
  </dialog>`;
}

/** Keeps the current row of a list in sight, scrolling nothing but its own panel, nor a `live` one under the pointer. */
export function useCurrentInSight(key, live) {
  const list = useRef();
  useEffect(() => {
    const [row, body] = [
      list.current?.querySelector("[aria-current=true]")?.parentElement,
      list.current?.closest(".body"),
    ];
    if (!row || !body || (live && body.matches(":hover"))) return;
    const [inner, outer] = [row.getBoundingClientRect(), body.getBoundingClientRect()];
    body.scrollTop += Math.min(inner.top - outer.top - 50, Math.max(inner.bottom - outer.bottom + 70, 0));
  }, [key]);
  return list;
}

export const isTyping = (event) =>
  event.ctrlKey ||
  event.metaKey ||
  event.altKey ||
  event.target.closest("input:not([type=range]), textarea, select") ||
  document.querySelector("dialog[open]");
