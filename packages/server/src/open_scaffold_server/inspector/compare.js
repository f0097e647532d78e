// Two sessions side by side, live: how their states differ, and what each did after they parted.

import { get, ownPath } from "./api.js";
import { number, shortId } from "./format.js";
import { Facts } from "./heading.js";
import { diff } from "./json.js";
import { useLoad, useSession } from "./loading.js";
import { go, sessionLink } from "./places.js";
import { Questions } from "./questions.js";
import { stateAt } from "./state.js";
import { Timeline } from "./timeline.js";
import { Empty, html, Panel, Problem, Status } from "./ui.js";
import { Changes } from "./values.js";

export function Compare({ ids }) {
  const [[left, leftError], [right, rightError]] = [useSession(ids[0]), useSession(ids[1])];
  const [changes, error] = useLoad(
    async () => diff(...(await Promise.all([stateAt(ids[0]), stateAt(ids[1])]))),
    [left?.length, right?.length],
  );
  if (!left || !right) return html`<div class="page"><${Problem} error=${leftError ?? rightError} /></div>`;
  const parted = right.forkedFrom === left.id ? right.forkedAt : left.forkedFrom === right.id ? left.forkedAt : 0;
  return html`
    <div class="page wide">
      <h1>Compare ${parted > 0 && html`<small>They share their first ${number(parted)} events.</small>`}</h1>
      <div class="sides">${[left, right].map((info) => html`<${Summary} info=${info} />`)}</div>
      ${left.pending.length + right.pending.length > 0 && html`<div class="sides">${[left, right].map((info) => html`<div><${Questions} info=${info} /></div>`)}</div>`}
      <${Panel} name="How their states differ">
        <${Problem} error=${error} />
        ${changes?.length === 0 && html`<${Empty}>Their states are the same.<//>`}
        ${changes?.length > 0 && html`<div class="padded"><${Changes} changes=${changes} split /></div>`}
      <//>
      <div class="sides">${[left, right].map((info) => html`<${Calls} info=${info} parted=${parted} />`)}</div>
    </div>
  `;
}

const Summary = ({ info }) => html`
  <div class="card">
    <h2>
      <a href=${sessionLink(info.id)}>${info.workflow} <code>${shortId(info.id)}</code></a>
      <${Status} status=${info.status} />
    </h2>
    <${Facts} info=${info} />
  </div>
`;

function Calls({ info, parted }) {
  const { id, length } = info;
  const [outline, error] = useLoad(() => get(ownPath(id, "/outline"), { position: parted }), [length]);
  const since = outline && {
    ...outline,
    spans: outline.spans.filter((span) => span.stop > parted),
    earlier: 0,
    position: length,
  };
  const open = (at, span) => go(sessionLink(id, { at, span }));
  return html`
    <${Panel} name="Calls of ${shortId(id)}${parted ? " since the fork" : ""}">
      <${Problem} error=${error} />
      ${since && html`<${Timeline} info=${info} outline=${since} onPick=${(span) => open(span.stop, span.start)} seek=${open} />`}
    <//>
  `;
}
