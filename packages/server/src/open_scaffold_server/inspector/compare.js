// Two sessions side by side, live: how their states differ, and what each did after they parted.

import { Questions } from "./questions/list.js";
import { Facts, useHasSource } from "./session/heading.js";
import { stateAt } from "./session/state.js";
import { Timeline } from "./session/timeline.js";
import { get, ownPath } from "./shared/api.js";
import { number, shortId } from "./shared/format.js";
import { diff } from "./shared/json.js";
import { useLoad, useSession } from "./shared/loading.js";
import { Missing } from "./shared/missing.js";
import { compareLink, go, sessionLink } from "./shared/places.js";
import { Empty, html, Panel, Problem, Status } from "./shared/ui.js";
import { Changes } from "./shared/values.js";

export function Compare({ ids }) {
  const [[left, leftError], [right, rightError]] = [useSession(ids[0]), useSession(ids[1])];
  const [changes, error] = useLoad(
    async () => diff(...(await Promise.all([stateAt(ids[0]), stateAt(ids[1])]))),
    [left?.length, right?.length],
  );
  if (!left)
    return html`<${Missing} key="left" id=${ids[0]} error=${leftError} linkTo=${(id) => compareLink(id, ids[1])} />`;
  if (!right)
    return html`<${Missing} key="right" id=${ids[1]} error=${rightError} linkTo=${(id) => compareLink(ids[0], id)} />`;
  const parted = right.forkedFrom === left.id ? right.forkedAt : left.forkedFrom === right.id ? left.forkedAt : 0;
  return html`
    <div class="page wide">
      <h1>Compare ${parted > 0 && html`<small>They share their first ${number(parted)} events.</small>`}</h1>
      <div class="sides">${[left, right].map((info) => html`<${Questions} sessions=${[info]} named />`)}</div>
      <div class="sides">${[left, right].map((info) => html`<${Summary} info=${info} />`)}</div>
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
    <${Facts} info=${info} hasSource=${useHasSource(info)} />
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
