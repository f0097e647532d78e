import { post, sessionPath } from "./api.js";
import { number } from "./format.js";
import { diff, parse, stringify } from "./json.js";
import { useAction, useLoad } from "./loading.js";
import { go, sessionLink } from "./places.js";
import { stateAt } from "./state.js";
import { Dialog, html, Problem } from "./ui.js";
import { Changes } from "./values.js";
import { useState } from "./vendor/hooks.js";

export function ForkDialog({ id, position, onClose }) {
  const [state, error] = useLoad(() => stateAt(id, position), []);
  if (state === undefined && !error) return null;
  return html`
    <${Dialog} title="Fork at position ${number(position)}" onClose=${onClose}>
      ${error ? html`<${Problem} error=${error} />` : html`<${Editor} ...${{ id, position, state, onClose }} />`}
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

function Editor({ id, position, state, onClose }) {
  const [text, setText] = useState(() => stringify(state, 2));
  const [run, error, busy] = useAction();
  const [changes, typo] = edits(state, text);
  const fork = (resume) => async () => {
    const patches = changes.map(({ old, ...patch }) => patch);
    const { sessionId } = await post(sessionPath(id, "/fork"), { position, patches });
    // The fork exists now, so it is shown even if it could not be resumed.
    if (resume) await post(sessionPath(sessionId, "/resume")).finally(() => go(sessionLink(sessionId)));
    else go(sessionLink(sessionId));
  };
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
        ${changes.length ? html`<${Changes} changes=${changes} />` : !typo && html`<p class="muted">No edits yet.</p>`}<${Problem}
          error=${typo ?? error}
        />
      </div>
    </div>
    <div class="buttons">
      <button onClick=${onClose}>Cancel</button>
      <button disabled=${busy || Boolean(typo)} onClick=${() => run(fork(false))}>Fork, paused</button>
      <button class="primary" disabled=${busy || Boolean(typo)} onClick=${() => run(fork(true))}>Fork and run</button>
    </div>
  `;
}
