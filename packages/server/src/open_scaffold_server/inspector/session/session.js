// One session, at a position of its log. With no position in the address it follows the end.

import { Questions } from "../questions/list.js";
import { get, ownPath } from "../shared/api.js";
import { shortId } from "../shared/format.js";
import { Graph } from "../shared/graph.js";
import { useListener, useLoad, useSession } from "../shared/loading.js";
import { Missing } from "../shared/missing.js";
import { sessionLink } from "../shared/places.js";
import { Button, classes, html, Icon, isTyping, Panel, Problem } from "../shared/ui.js";
import { useEffect, useState } from "../vendor/hooks.js";
import { Call } from "./call.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { Failure } from "./failure.js";
import { ForkDialog } from "./fork.js";
import { Facts, Heading, useHasSource } from "./heading.js";
import { Log } from "./log.js";
import { Scrubber } from "./scrubber.js";
import { State } from "./state.js";
import { Timeline } from "./timeline.js";
import { Unserved, Waits } from "./waits.js";

export function Session({ id, query, replace, workflows }) {
  const [info, error] = useSession(id);
  useEffect(() => {
    document.title = info ? `${info.workflow} ${shortId(id)} · Open Scaffold` : "Open Scaffold";
    return () => (document.title = "Open Scaffold");
  }, [info?.workflow]);
  if (!info) return html`<${Missing} id=${id} error=${error} linkTo=${(whole) => sessionLink(whole, query)} />`;
  if (error?.code === "SESSION_NOT_FOUND") return html`<div class="page"><${Problem} error=${error} /></div>`;
  const workflow = workflows?.find((each) => each.name === info.workflow);
  const show = (changes) => replace(sessionLink(id, { ...query, ...changes }));
  return html`<${Loaded}
    key=${info.createdAt}
    info=${info}
    graph=${workflow?.graph}
    style=${workflow?.style}
    unserved=${workflows && !workflow}
    query=${query}
    show=${show}
  />`;
}

function Loaded({ info, graph, style, unserved, query, show }) {
  const { id, length } = info;
  const position = /^\d+$/.test(query.at) ? Math.min(Number(query.at), length) : length;
  const [outline, error] = useLoad(() => get(ownPath(id, "/outline"), { position }), [position, length]);
  const hasSource = useHasSource(info);
  const [forkAt, setForkAt] = useState(null);
  const seek = (to, span) => show({ at: to >= length ? null : Math.max(to, 0), span });
  const canFork = outline?.changedAt != null;
  useListener(document, "keydown", (event) => {
    if (event.key === "f" && canFork && forkAt === null && !isTyping(event))
      (event.preventDefault(), setForkAt(position));
  });

  const begun = outline?.spans.filter((span) => span.start < outline.position) ?? [];
  const chosen = begun.find((each) => `${each.start}` === query.span);
  const span = chosen ?? begun.at(-1);
  const isInFlight = (each) => each.endedAt === null || each.endedAt >= outline.position;
  const together = chosen ? [] : begun.filter((each) => ["agent", "child"].includes(each.kind) && isInFlight(each));
  const pick = (each) => seek(each.endedAt === null ? length : each.stop, each.start);
  const isChat = info.style === "chat";
  const views = [...(isChat ? ["Conversation"] : []), "Timeline", "Log"];
  const view = views.find((name) => name.toLowerCase() === query.view) ?? views[0];
  const tabs = views.map(
    (name) =>
      html`<button
        class="tab"
        aria-pressed=${name === view}
        onClick=${() => show({ view: name === views[0] ? null : name.toLowerCase() })}
      >
        ${name}
      </button>`,
  );
  return html`
    <div class="session">
      <${Heading} info=${info} pausing=${outline?.pausing} served=${Boolean(graph)} hasSource=${hasSource} />
      <${Questions} sessions=${[info]} />
      ${info.error && html`<div class="problem"><strong>${info.error.code}</strong> <${Failure} error=${info.error} /></div>`}
      ${unserved && !info.parent && html`<${Unserved} info=${info} />`}
      ${outline && html`<${Waits} info=${info} outline=${outline} />`}
      <${Problem} error=${error} />
      <div class="card travel">
        <${Facts} info=${info} hasSource=${hasSource} />
        ${
          !isChat &&
          (outline?.style ?? style) !== "function" &&
          html`<${Graph}
            graph=${graph}
            path=${outline?.path}
            phase=${outline?.phase}
            status=${position === length && info.status}
          />`
        }
        <${Scrubber} info=${info} position=${position} outline=${outline} chosen=${query.span} seek=${seek} />
      </div>
      <div class=${classes("panels", isChat && "chat")}>
        <${Panel} name=${view} title=${tabs} footer=${isChat && html`<${Composer} info=${info} onSent=${() => seek(Infinity)} />`}>
          ${view === "Conversation" && html`<${Conversation} info=${info} position=${position} />`}
          ${view === "Log" && html`<${Log} info=${info} position=${position} seek=${seek} />`}
          ${
            view === "Timeline" &&
            outline &&
            html`<${Timeline} info=${info} outline=${outline} current=${span} onPick=${pick} seek=${seek} />`
          }
        <//>
        <${Call} ...${{ id, span, together, position }} onPick=${pick} onFork=${setForkAt} />
        <${Panel}
          name="State"
          tools=${html`<${Button} off=${!canFork} onClick=${() => setForkAt(position)}><${Icon} name="fork" />Edit and fork<//>`}
        >
          ${outline && html`<${State} id=${id} changedAt=${outline.changedAt} />`}
        <//>
      </div>
      ${forkAt !== null && html`<${ForkDialog} info=${info} position=${forkAt} onMove=${setForkAt} onClose=${() => setForkAt(null)} />`}
    </div>
  `;
}
