// The editor for a fork's state. What is typed is kept for each position, until the fork is made.

import { get, ownPath, post, sessionPath } from "../shared/api.js";
import { brief, number } from "../shared/format.js";
import { applied, diff, parse, stringify } from "../shared/json.js";
import { forget, keep, useKept } from "../shared/kept.js";
import { useAction, useLoad } from "../shared/loading.js";
import { go, sessionLink } from "../shared/places.js";
import { Button, Dialog, html, Problem } from "../shared/ui.js";
import { Changes } from "../shared/values.js";
import { stateAt } from "./state.js";

const draftKey = (info, position) => [info.id, info.createdAt, position];

export function ForkDialog({ info, position, onMove, onClose }) {
  async function load() {
    const [state, preview] = await Promise.all([
      stateAt(info.id, position),
      get(ownPath(info.id, "/fork"), { position }),
    ]);
    return { position, state, preview };
  }
  const [found, error] = useLoad(load, [position]);
  if (!found && !error) return null;
  return html`
    <${Dialog} title="Fork at position ${number(found?.position ?? position)}" onClose=${onClose}>
      <${Problem} error=${error} />
      ${found && html`<${Editor} key=${found.position} ...${{ ...found, info, onMove, onClose }} />`}
    <//>
  `;
}

function edits(state, text) {
  try {
    return [diff(state, parse(text))];
  } catch (error) {
    return [[], new Error(`That is not JSON: ${error.message}`)];
  }
}

/** Why these changes would do nothing here, each with the position at which they would. */
function warnings({ reopensAt, fixed, writes }, changes) {
  const isWithin = (path, outer) => `${path}/`.startsWith(`${outer}/`);
  const write = writes.findLast(({ path }) => changes.some((change) => isWithin(change.path, path)));
  if (reopensAt !== null)
    return [
      ["The session has ended here, so nothing more would run.", Math.max(reopensAt, write ? write.position + 1 : 0)],
    ];
  const reasons = {
    items: (name) => `The items of ${name} are already fixed, so an edit does not change them.`,
    input: (name) => `The child ${name} already has its input, so an edit does not reach it.`,
    prompt: (name) => `The conversation of ${name} has begun, so an edit does not change its prompt.`,
  };
  const source = write?.name ? `The finished result of ${brief(write.name)}` : "The answer that was given";
  return [
    ...(write ? [[`${source} overwrites ${brief(write.path)}.`, write.position + 1]] : []),
    ...(changes.length ? fixed.map(({ what, name, position }) => [reasons[what](brief(name)), position]) : []),
  ];
}

function Effects({ preview: { steps, tools } }) {
  const names = [...steps.map((name) => ["step", name]), ...tools.map((name) => ["tool", name])];
  if (!names.length) return null;
  return html`<p class="effects">
    <strong>May run again, for real:</strong>
    ${names.map(([kind, name]) => html`<span>${kind} <code>${brief(name)}</code></span>`)}
  </p>`;
}

function Editor({ info, position, state, preview, onMove, onClose }) {
  const [text, setText] = useKept(draftKey(info, position), () => stringify(state, 2));
  const [run, error, busy] = useAction();
  const [changes, typo] = edits(state, text);
  const off = busy || Boolean(typo);
  async function fork(resume) {
    const patches = changes.map(({ old, ...patch }) => patch);
    const { sessionId } = await post(sessionPath(info.id, "/fork"), { position, patches });
    forget(draftKey(info, position));
    // The fork exists now, so it is shown even if it could not be resumed.
    if (resume) await post(sessionPath(sessionId, "/resume")).finally(() => go(sessionLink(sessionId)));
    else go(sessionLink(sessionId));
  }
  async function move(to) {
    if (changes.length) keep(draftKey(info, to), stringify(applied(await stateAt(info.id, to), changes), 2));
    onMove(to);
  }
  return html`
    <p class="muted">
      The fork keeps all work finished before this position, and goes on from this state. This session stays as it is.
    </p>
    <div class="editor">
      <textarea
        class="code"
        aria-label="State as JSON"
        spellcheck=${false}
        value=${text}
        onInput=${(event) => setText(event.target.value)}
      />
      <div>
        ${warnings(preview, changes).map(
          ([reason, to]) =>
            html`<p class="notice">
              ${reason}
              ${to !== position && html`<${Button} off=${off} onClick=${() => run(() => move(to))}>Fork at ${number(to)} instead<//>`}
            </p>`,
        )}
        <${Problem} error=${typo ?? error} />
        ${changes.length ? html`<${Changes} changes=${changes} />` : !typo && html`<p class="muted">No edits yet.</p>`}
      </div>
    </div>
    <${Effects} preview=${preview} />
    <div class="buttons">
      <${Button} off=${!typo && !changes.length} onClick=${() => setText(stringify(state, 2))}>Undo edits<//>
      <${Button} onClick=${onClose}>Cancel<//>
      <${Button} off=${off} onClick=${() => run(() => fork(false))}>Fork, paused<//>
      <${Button} class="primary" off=${off} onClick=${() => run(() => fork(true))}>Fork and run<//>
    </div>
  `;
}
