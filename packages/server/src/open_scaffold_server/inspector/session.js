// One session, at a position of its log. With no position in the address it follows the end.

import { get, ownPath } from "./api.js";
import { Call } from "./call.js";
import { ForkDialog } from "./fork.js";
import { shortId } from "./format.js";
import { Graph } from "./graph.js";
import { Heading } from "./heading.js";
import { useListener, useLoad, useSession } from "./loading.js";
import { Log } from "./log.js";
import { sessionLink } from "./places.js";
import { Questions } from "./questions.js";
import { Scrubber } from "./scrubber.js";
import { State } from "./state.js";
import { Timeline } from "./timeline.js";
import { html, Icon, isTyping, Panel, Problem, Text } from "./ui.js";
import { useEffect, useState } from "./vendor/hooks.js";

export function Session({ id, query, replace, workflows }) {
  const [info, error] = useSession(id);
  useEffect(() => {
    document.title = info ? `${info.workflow} ${shortId(id)} · Open Scaffold` : "Open Scaffold";
    return () => (document.title = "Open Scaffold");
  }, [info?.workflow]);
  if (!info || error?.code === "SESSION_NOT_FOUND") return html`<div class="page"><${Problem} error=${error} /></div>`;
  const workflow = workflows?.find((each) => each.name === info.workflow);
  const show = (changes) => replace(sessionLink(id, { ...query, ...changes }));
  return html`<${Loaded}
    key=${info.createdAt}
    info=${info}
    graph=${workflow?.graph}
    unserved=${workflows && !workflow}
    query=${query}
    show=${show}
  />`;
}

function Loaded({ info, graph, unserved, query, show }) {
  const { id, length } = info;
  const position = /^\d+$/.test(query.at) ? Math.min(Number(query.at), length) : length;
  const [outline, error] = useLoad(() => get(ownPath(id, "/outline"), { position }), [position, length]);
  const [forkAt, setForkAt] = useState(null);
  const seek = (to, span) => show({ at: to >= length ? null : Math.max(to, 0), span });
  const canFork = outline?.changedAt != null;
  useListener(document, "keydown", (event) => {
    if (event.key === "f" && canFork && !isTyping(event)) (event.preventDefault(), setForkAt(position));
  });

  const begun = outline?.spans.filter((span) => span.start < outline.position) ?? [];
  const span = begun.find((each) => `${each.start}` === query.span) ?? begun.at(-1);
  const pick = (each) => seek(each.endedAt ? each.stop : length, each.start);
  const view = query.view === "log" ? "Log" : "Timeline";
  const tabs = ["Timeline", "Log"].map(
    (name) =>
      html`<button
        class="tab"
        aria-pressed=${name === view}
        onClick=${() => show({ view: name === "Log" ? "log" : null })}
      >
        ${name}
      </button>`,
  );
  return html`
    <div class="session">
      <${Heading} info=${info} served=${Boolean(graph)} />
      ${info.error && html`<div class="problem"><strong>${info.error.code}</strong> <${Text} text=${info.error.message} /></div>`}
      ${
        unserved &&
        !info.parent &&
        ["queued", "interrupted"].includes(info.status) &&
        html`<p class="notice">
          This server does not have the code of ${info.workflow}. The session goes on once a worker that has it runs.
        </p>`
      }
      ${info.pending.length > 0 && html`<div class="asked"><${Questions} info=${info} /></div>`}
      <${Problem} error=${error} />
      <div class="card travel">
        <${Graph}
          graph=${graph}
          path=${outline?.path}
          phase=${outline?.phase}
          status=${position === length && info.status}
        />
        <${Scrubber} info=${info} position=${position} outline=${outline} seek=${seek} />
      </div>
      <div class="panels">
        <${Panel} name=${view} title=${tabs}>
          ${
            view === "Log"
              ? html`<${Log} info=${info} position=${position} seek=${seek} />`
              : outline &&
                html`<${Timeline} info=${info} outline=${outline} current=${span} onPick=${pick} seek=${seek} />`
          }
        <//>
        <${Call} key=${span?.start} id=${id} span=${span} position=${position} onFork=${setForkAt} />
        <${Panel}
          name="State"
          tools=${html`<button disabled=${!canFork} onClick=${() => setForkAt(position)}><${Icon} name="fork" />Edit and fork</button>`}
        >
          ${outline && html`<${State} id=${id} changedAt=${outline.changedAt} />`}
        <//>
      </div>
      ${forkAt !== null && html`<${ForkDialog} id=${id} position=${forkAt} onClose=${() => setForkAt(null)} />`}
    </div>
  `;
}
