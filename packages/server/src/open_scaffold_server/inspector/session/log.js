// The raw events around a position.

import { get, sessionPath } from "../shared/api.js";
import { brief, moment, number } from "../shared/format.js";
import { useLoad } from "../shared/loading.js";
import { classes, html, Problem, useCurrentInSight } from "../shared/ui.js";
import { Value } from "../shared/values.js";

const STRIDE = 50;

export function Log({ info: { id, length }, position, seek }) {
  const start = Math.max(Math.floor(position / STRIDE) - 1, 0) * STRIDE;
  const stop = Math.min(start + 3 * STRIDE, length);
  const [page, error] = useLoad(() => get(sessionPath(id, "/log"), { start, stop }), [start, stop]);
  const list = useCurrentInSight(`${position} ${page?.events[0]?.position} ${page?.events.length}`);
  const rows = page?.events.map((event) => {
    const current = event.position === position - 1;
    return html`
      <li key=${event.position}>
        <button
          class=${classes("event", event.position >= position && "ahead")}
          aria-current=${current}
          title=${moment(event.timestamp)}
          onClick=${() => seek(event.position + 1)}
        >
          <span class="figure">${number(event.position)}</span>
          <code>${event.name}</code>
          <span class="preview"
            >${Object.values(event.payload)
              .map((value) => brief(value, 80))
              .join("  ")}</span
          >
        </button>
        ${current && html`<div class="payload"><${Value} value=${event.payload} /></div>`}
      </li>
    `;
  });
  return html`
    <${Problem} error=${error} />
    ${start > 0 && html`<button class="link more" onClick=${() => seek(start)}>Earlier events</button>`}
    <ol class="log" ref=${list}>
      ${rows}
    </ol>
    ${stop < length && html`<button class="link more" onClick=${() => seek(stop + 1)}>Later events</button>`}
  `;
}
