// One call, as far as it had come at a position: each turn's prompt, its streaming reply, and what else it logged.

import { get, ownPath, sessionPath } from "../shared/api.js";
import { brief, count, dollars, duration, moment, shortId, spent, visible } from "../shared/format.js";
import { useLoad } from "../shared/loading.js";
import { sessionLink } from "../shared/places.js";
import { classes, Empty, html, Icon, Panel, Problem, Text } from "../shared/ui.js";
import { Value } from "../shared/values.js";
import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { Content } from "./content.js";
import { Failure } from "./failure.js";

const STRETCH = 10_000;
const RECENT_MESSAGES = 4;
const RECENT_BLOCKS = 100;
const MOST_SIDE_BY_SIDE = 6;
const UNSHOWN = new Set(["state:updated", "child:progressed", "child:waiting", "child:resumed", "child:signalled"]);
const isTurn = ({ name }) => name === "agent:started" || name === "agent:continued";

/** `together` are the calls that were in flight side by side. They are shown in place of `span`, if there are several. */
export function Call({ id, span, together, position, onPick, onFork }) {
  if (!span) return html`<${Panel} name="Call"><${Empty}>No call has begun at this position.<//><//>`;
  if (together.length > 1) return html`<${SideBySide} ...${{ id, spans: together, position, onPick }} />`;
  const tools = onFork && html`<button title="Fork from just before this call" onClick=${() => onFork(span.start)}>
    Fork before
  </button>`;
  return html`<${Panel} key=${span.start} name="Call" title=${html`<${Name} span=${span} />`} tools=${tools}
    ><${Story} id=${id} span=${span} position=${position}
  /><//>`;
}

const Name = ({ span: { kind, name, item } }) =>
  html`<${Icon} name=${kind} /><span
      >${kind === "question" ? "Question" : visible(name)}${item !== null && ` #${item}`}</span
    >`;

const SideBySide = ({ id, spans, position, onPick }) => html`
  <${Panel} name="Call" title="${spans.length} calls side by side">
    ${spans.slice(0, MOST_SIDE_BY_SIDE).map(
      (span) =>
        html`<div class="lane" key=${span.start}>
          <button class="link" title="Show only this call" onClick=${() => onPick(span)}>
            <${Name} span=${span} />
          </button>
          <div><${Story} id=${id} span=${span} position=${position} folded /></div>
        </div>`,
    )}
    ${spans.length > MOST_SIDE_BY_SIDE && html`<${Empty}>Choose any of the others in the timeline.<//>`}
  <//>
`;

function Story({ id, span, position, folded }) {
  // A child's call can stretch over most of a long log, so more than this is read only on request.
  const [reach, setReach] = useState(STRETCH);
  const read = useRef({ events: [], next: span.start }).current;
  const stop = Math.min(span.stop, span.start + reach);
  async function readOn() {
    while (read.next < stop) {
      const page = await get(ownPath(id, "/span"), { key: span.key, start: read.next, stop });
      Object.assign(read, { events: read.events.concat(page.events), next: page.next ?? stop });
    }
    return read.events;
  }
  const [events = [], error] = useLoad(readOn, [stop]);
  const blocks = toBlocks(events.filter((event) => event.position < position));
  if (span.endedAt !== null && span.endedAt < position) for (const block of blocks) block.streaming &&= false;
  const lastTurn = !folded && blocks.findLast(isTurn);
  const story = useStuckToEnd(span.status === "running");
  return html`
    <div class="padded story" ref=${story}>
      <${Problem} error=${error} />
      ${blocks.length > RECENT_BLOCKS && html`<p class="muted">${count(blocks.length - RECENT_BLOCKS, "earlier event")}: move the slider back to see them.</p>`}
      ${blocks.slice(-RECENT_BLOCKS).map((block) => html`<${Block} key=${block.position} id=${id} span=${span} event=${block} open=${block === lastTurn} />`)}
      ${stop < span.stop && html`<button class="link more" onClick=${() => setReach(reach + STRETCH)}>Read further</button>`}
    </div>
  `;
}

/** Follows streaming text down, unless the reader has scrolled away from the end. */
function useStuckToEnd(streaming) {
  const story = useRef();
  const body = story.current?.parentElement;
  const atEnd = body && body.scrollHeight - body.scrollTop - body.clientHeight < 40;
  useEffect(() => {
    if (streaming && atEnd) body.scrollTop = body.scrollHeight;
  });
  return story;
}

/** Joins each run of deltas. A whole reply takes the place of its streamed text, and a new attempt voids it. */
function toBlocks(events) {
  let blocks = [];
  const streams = new Map();
  const latestText = new Map();
  for (const event of events) {
    const { name, payload } = event;
    if (name.endsWith(":delta") && "delta" in payload) {
      const key = `${name} ${payload.call} ${payload.turn} ${payload.attempt}`;
      if (!streams.has(key)) blocks.push(streams.set(key, { ...event, text: "", streaming: true }).get(key));
      const [stream, before] = [streams.get(key), latestText.get(payload.call)];
      stream.text += payload.delta;
      // A child passes up only its text, so only more text says that a reply was void, or was not its last.
      if (before && payload.call.includes("/")) {
        if (before.payload.turn !== payload.turn) Object.assign(before, { streaming: false, earlier: true });
        else if (before.payload.attempt !== payload.attempt) Object.assign(before, { streaming: false, void: true });
      }
      if (name === "text:delta") latestText.set(payload.call, stream);
    } else if (!UNSHOWN.has(name)) {
      if (/^(agent|child):/.test(name)) {
        const replied = name === "agent:replied" || name === "agent:completed";
        for (const stream of streams.values())
          Object.assign(stream, { streaming: false, void: stream.void || (!replied && name.startsWith("agent:")) });
        if (replied) blocks = blocks.filter((block) => block.name !== "text:delta" || block.void);
        streams.clear();
      }
      // A step that streams, as a pydantic-ai request does, keeps its text only if that attempt completes.
      if (/^step:(started|retried|failed|completed)$/.test(name))
        for (const [key, stream] of streams)
          if (stream.payload.call === payload.call) {
            Object.assign(stream, { streaming: false, void: name !== "step:completed" });
            streams.delete(key);
          }
      if (name === "progress:updated" && blocks.at(-1)?.name === name) blocks.pop();
      blocks.push(name.startsWith("agent:") ? amongTurns(blocks, event) : event);
    }
  }
  return blocks;
}

/** The block for an agent's event. It amends the earlier blocks that the event bears on. */
function amongTurns(blocks, event) {
  const { name, payload } = event;
  const turn = blocks.findLast(isTurn);
  const reply = blocks.findLast((block) => block.name === "agent:replied");
  // A summary was asked for in place of that turn, so the turn's prompt was never sent.
  if (name === "agent:compacted" && turn) blocks.splice(blocks.lastIndexOf(turn), 1);
  if (name === "agent:checking" || name === "agent:checked")
    if (blocks.at(-1)?.name === "agent:checking") blocks.pop();
  if (name === "agent:checked" && reply && "output" in reply.payload) reply.void = payload.rejected != null;
  return { ...event, model: payload.model ?? turn?.payload.model };
}

function failureLabel({ name, payload, model }) {
  if (name === "signal:dropped") return `Dropped ${brief(payload.value, 80)}`;
  if (name === "agent:checked") return "The check failed";
  if (payload.fallback) return `${visible(model ?? "")} failed, so the next model takes the turn`;
  if (payload.window != null) return `Too long, so it is compacted to ${count(payload.window, "token")}`;
  return name.endsWith(":retried") ? "Failed, and is tried again" : "Failed";
}

export const Part = ({ label, note, style, children }) =>
  html`<div class=${classes("part", style)}>
    <h3>${label} <small>${note}</small></h3>
    ${children}
  </div>`;

function Block({ id, span, event, open }) {
  const { name, payload } = event;
  const figures = [payload.usage && event.model && visible(event.model), payload.durationMs && duration(payload.durationMs), spent(payload.usage)]
    .filter(Boolean)
    .join(" · ");
  const part = (label, value, note = figures) => html`<${Part} ...${{ label, note }}><${Value} value=${value} /><//>`;
  const prose = (label, value, note, style) =>
    html`<${Part} ...${{ label, note, style }}
      >${typeof value === "string" ? html`<${Text} text=${value} />` : html`<${Value} value=${value} />`}<//
    >`;
  const attempt = payload.attempt > 1 ? `attempt ${payload.attempt}` : "";
  if (event.text !== undefined) {
    const note = event.void ? "discarded" : payload.call.includes("/") ? payload.agent : "";
    return html`<${Part}
      label=${name !== "text:delta" ? "Thinking" : event.earlier ? "Earlier reply" : "Reply"}
      note=${note}
      style=${classes(name === "text:delta" ? !event.earlier && !event.void && "assistant" : "thinking", event.void && "void")}
    >
      <${Text} class=${event.streaming && "streaming"} text=${event.text} most=${Infinity} />
    <//>`;
  }
  if (payload.error)
    return html`<${Part}
      label=${failureLabel(event)}
      note=${payload.error.code}
      style="error"
      ><${Failure} error=${payload.error} open=${name.endsWith(":failed")}
    /><//>`;
  switch (name) {
    case "agent:started":
    case "agent:continued":
      return html`<${Turn} id=${id} event=${event} attempt=${attempt} open=${open} />`;
    case "agent:replied":
      if ("output" in payload)
        return prose(event.void ? "Rejected reply" : "Proposed reply", payload.text, figures, event.void && "void");
      return html`
        <${Part} label="Reply" note=${figures} style="assistant"
          ><${Content} content=${payload.text ?? ""} calls=${payload.toolCalls}
        /><//>
        ${payload.feedback && prose("Sent back", payload.feedback, "", "error")}
      `;
    case "agent:checking":
      return html`<p class="muted">Being checked from ${moment(event.timestamp)}</p>`;
    case "agent:checked":
      if (payload.rejected != null) return prose("Sent back by the check", payload.rejected, figures, "error");
      return html`<p class="muted">Passed its check</p>`;
    case "agent:compacted":
      return prose(`Summary of ${count(payload.count, "message")}`, payload.summary, figures);
    case "agent:completed":
      return html`
        ${prose(payload.after === "tool" ? "Output, from a final tool" : "Reply", payload.output, figures, "assistant")}
        ${
          payload.text &&
          html`<details>
            <summary>Raw text</summary>
            <${Text} text=${payload.text} />
          </details>`
        }
      `;
    case "step:started":
      return html`<p class="muted">Started ${moment(event.timestamp)} ${attempt}</p>`;
    case "step:called":
      return payload.arguments && span.arguments !== null ? prose("Called with", payload.arguments) : null;
    case "step:waiting":
      return html`<p class="muted">Waits from ${moment(event.timestamp)}, and then runs again from its top</p>`;
    case "step:cancelled":
      return html`<p class="muted">Cancelled ${moment(event.timestamp)}: its caller no longer awaits it</p>`;
    case "step:spent":
      return html`<p class="muted">Spent ${spent(payload.usage) || dollars(payload.usage.usd)}</p>`;
    case "signal:awaited":
      return prose("Waits for signal", payload.name, payload.deadline && `until ${moment(payload.deadline)}`);
    case "input:withdrawn":
      return html`<p class="muted">Withdrawn ${moment(event.timestamp)}</p>`;
    case "step:completed":
      if (span.kind === "signal" && payload.shape?.timedOut)
        return html`<p class="muted">No signal came in time, so it gave its default</p>`;
      return part("Output", payload.output);
    case "tool:called":
      return part("Arguments", payload.arguments, attempt);
    case "tool:result":
      return html`<${Part} label="Result" note=${figures} style=${payload.isError && "error"}
        ><${Content} content=${payload.content}
      /><//>`;
    case "input:requested":
      return html`${prose("Asked", payload.prompt, payload.type)}${(payload.options ?? payload.data) != null && part(payload.options ? "Options" : "With", payload.options ?? payload.data)}`;
    case "input:response":
      return part(
        "Answer",
        payload.answer,
        payload.timedOut ? "the default, as time ran out" : payload.by && `by ${payload.by}`,
      );
    case "child:started":
      return part(
        "Input",
        payload.input ?? null,
        html`<a href=${sessionLink(span.child)}
          >Open ${span.inherited && "the original's "}child ${shortId(span.child)}</a
        >`,
      );
    case "child:completed":
      return part("The child's state", payload.state);
    case "progress:updated":
      return html`<${Part} label="Progress" note=${visible(payload.message ?? "")}
        ><progress value=${payload.fraction}
      /><//>`;
    case "workflow:departed":
      return prose("Departs from its baseline", payload.reason, payload.what);
    case "timer:started":
      return html`<p class="muted">Sleeps until ${moment(payload.wakeAt)}</p>`;
    case "timer:fired":
      return html`<p class="muted">Woke ${moment(event.timestamp)}</p>`;
    default:
      return part(name, payload.data ?? null);
  }
}

function Turn({ id, event: { payload, position }, attempt, open: latest }) {
  const [chosen, setOpen] = useState(null);
  const open = chosen ?? latest;
  return html`
    <button class="branch turn" aria-expanded=${open} onClick=${() => setOpen(!open)}>
      Prompt, turn ${payload.turn ?? 1} <span class="muted">${payload.model} ${attempt}</span>
    </button>
    ${open && html`<${Prompt} id=${id} position=${position} />`}
  `;
}

function Prompt({ id, position }) {
  const [prompt, error] = useLoad(() => get(sessionPath(id, "/prompt"), { position }), []);
  const [whole, setWhole] = useState(false);
  if (!prompt) return html`<${Problem} error=${error} />`;
  const hidden = whole ? 0 : Math.max(prompt.messages.length - RECENT_MESSAGES, 0);
  return html`
    <div class="prompt">
      ${prompt.system && html`<${Part} label="system"><${Text} text=${prompt.system} most=${600} /><//>`}
      ${hidden > 0 && html`<button class="link" onClick=${() => setWhole(true)}>${count(hidden, "earlier message")}</button>`}
      ${prompt.messages
        .slice(hidden)
        .map(
          (message) =>
            html`<${Part} label=${message.role} style=${message.is_error && "error"}
              ><${Content} content=${message.content} calls=${message.tool_calls}
            /><//>`,
        )}
    </div>
  `;
}
