// A chat as far as it had come at a position. It is read from the log, as the state lacks the reply under way, who
// spoke, and what failed.

import { get, sessionPath } from "../shared/api.js";
import { brief, visible } from "../shared/format.js";
import { useLoad } from "../shared/loading.js";
import { classes, Empty, html, Icon, Problem, Text } from "../shared/ui.js";
import { Value } from "../shared/values.js";
import { useRef, useState } from "../vendor/hooks.js";
import { Part } from "./call.js";
import { Content } from "./content.js";

const STRIDE = 1000;
// A sub-agent's text, and that of an agent that a tool runs, is no part of the conversation.
const SPEAKER = /^\d+\.\d+$/;
const SPEAKERS_TOOL = /^\d+\.\d+\.\d+\.\d+$/;

export function Conversation({ info: { id, length, status, pending }, position }) {
  const [reach, setReach] = useState(1);
  const first = Math.max(Math.floor(position / STRIDE) - reach, 0) * STRIDE;
  const pages = useRef(new Map()).current;
  async function read() {
    const events = [];
    for (let from = first; from < position; from += STRIDE) {
      const page = pages.get(from) ?? pages.set(from, []).get(from);
      const stop = Math.min(from + STRIDE, position);
      while (from + page.length < stop) {
        const more = await get(sessionPath(id, "/log"), { start: from + page.length, stop });
        if (!more.events.length) break;
        page.push(...more.events);
      }
      events.push(...page.slice(0, stop - from));
    }
    return toEntries(events);
  }
  const [entries, error] = useLoad(read, [first, position]);
  const isLive = position < length || status === "running";
  return html`
    <div class="padded conversation">
      <${Problem} error=${error} />
      ${first > 0 && html`<button class="link more" onClick=${() => setReach(reach + 1)}>Earlier messages</button>`}
      ${entries?.length === 0 && html`<${Empty}>Nothing has been said at this position.<//>`}
      ${entries?.map((entry) => html`<${Entry} key=${entry.key} ...${entry} streaming=${entry.streaming && isLive} />`)}
      ${position === length && pending.map(({ prompt }) => html`<p class="notice">Waits for an answer above: ${brief(prompt, 200)}</p>`)}
    </div>
  `;
}

function toEntries(events) {
  let entries = [];
  const waiting = new Map();
  const tools = new Map();
  let stream = null;
  for (const { name, payload, position: key } of events) {
    const add = (entry) => (entries.push({ key, ...entry }), entries.at(-1));
    const taken = waiting.get(name === "agent:joined" ? payload.id : name === "state:updated" && payload.message);
    if (name === "input:message") waiting.set(payload.id, { key, kind: "user", ...payload });
    else if (taken) {
      waiting.delete(taken.id);
      // A message that is replaced and not among these came before them all.
      if (taken.replace) entries.length = Math.max(entries.findIndex((each) => each.id === taken.replace), 0);
      entries.push({ ...taken, note: taken.replace && "edited" });
    } else if (name === "state:updated" && payload.source === "fork")
      add({ kind: "remark", content: "A fork edited the state here. State has the history that the model is sent." });
    else if (name === "phase:cancelled") {
      if (stream) Object.assign(stream, { streaming: false, note: "stopped" });
      else add({ kind: "remark", content: "Stopped" });
      for (const tool of tools.values()) tool.content ??= "Stopped before it finished.";
      stream = null;
    } else if (name === "tool:called" && SPEAKERS_TOOL.test(payload.call) && !tools.has(payload.call))
      tools.set(payload.call, add({ kind: "tool", label: payload.tool, given: payload.arguments }));
    else if (name === "tool:result" && SPEAKERS_TOOL.test(payload.call)) {
      const tool = tools.get(payload.call) ?? add({ kind: "tool", label: payload.tool });
      Object.assign(tool, { content: payload.content, isError: payload.isError });
    } else if (name === "text:delta" && SPEAKER.test(payload.call)) {
      stream ??= add({ kind: "assistant", label: payload.agent, content: "", streaming: true });
      stream.content += payload.delta;
    } else if (name.startsWith("agent:") && SPEAKER.test(payload.call)) {
      // The whole reply takes the place of the streamed text, and anything else makes that text void.
      if (stream) entries = entries.filter((each) => each !== stream);
      const content = said(name, payload);
      if (content) add({ kind: "assistant", label: payload.agent, content, key: stream?.key ?? key });
      if (name === "agent:failed") add({ kind: "error", label: payload.agent, content: payload.error.message });
      stream = null;
    }
  }
  return [...entries, ...[...waiting.values()].map((each) => ({ ...each, note: "waits its turn" }))];
}

function said(name, { text, output, feedback, after }) {
  if (name === "agent:replied") return output === undefined && !feedback && text?.trim();
  return name === "agent:completed" && after !== "tool" && (typeof output === "string" ? output : (text ?? brief(output, 4000)));
}

function Entry({ kind, label = kind, note, content, given, isError, streaming }) {
  if (kind === "remark") return html`<p class="muted">${content}</p>`;
  if (kind === "tool")
    return html`<details class=${classes("tool-use", isError && "failed")}>
      <summary><${Icon} name="tool" /><code>${visible(label)}</code> ${content == null ? "…" : brief(content, 80)}</summary>
      ${given && html`<${Value} value=${given} />`}<${Content} content=${content ?? ""} />
    </details>`;
  return html`<${Part} label=${visible(label)} note=${note} style=${kind}>
    ${kind === "user" ? html`<${Content} content=${content} />` : html`<${Text} class=${streaming && "streaming"} text=${content} most=${Infinity} />`}
  <//>`;
}
