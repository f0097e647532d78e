import { number } from "../shared/format.js";
import { useListener } from "../shared/loading.js";
import { html, Icon, isTyping } from "../shared/ui.js";
import { useState } from "../vendor/hooks.js";

/** A step of one event keeps the `chosen` call. Any longer move shows the latest call there. */
export function Scrubber({ info: { length, forkedAt }, position, outline, chosen, seek }) {
  const { changedAt = null, nextChange = null } = outline ?? {};
  const lastChange = changedAt + 1 < position ? changedAt : outline?.previousChange;
  const keys = {
    ArrowLeft: position - 1,
    ArrowRight: position + 1,
    Home: 0,
    End: length,
    "[": lastChange == null ? 0 : lastChange + 1,
    "]": nextChange === null ? length : nextChange + 1,
  };
  const press = (key) => seek(keys[key], key.startsWith("Arrow") ? chosen : null);
  useListener(document, "keydown", (event) => {
    if (Object.hasOwn(keys, event.key) && !isTyping(event)) (event.preventDefault(), press(event.key));
  });
  const jump = (key, label, icon, hint = key) =>
    html`<button class="quiet" aria-label=${label} title="${label} (${hint})" onClick=${() => press(key)}>
      <${Icon} name=${icon} />
    </button>`;
  return html`
    <div class="scrubber">
      ${jump("[", "Previous change of state", "first")} ${jump("ArrowLeft", "Previous event", "back", "←")}
      ${jump("ArrowRight", "Next event", "forward", "→")} ${jump("]", "Next change of state", "last")}
      <div class="track">
        ${forkedAt !== null && html`<i title="Forked here" style=${{ left: `${(100 * forkedAt) / length}%` }} />`}
        <input
          type="range"
          aria-label="Position"
          min="0"
          max=${length}
          value=${position}
          style=${{ "--done": `${(100 * position) / length}%` }}
          onInput=${(event) => seek(Number(event.target.value))}
        />
      </div>
      <${TypedPosition} position=${position} length=${length} seek=${seek} />
      <button aria-pressed=${position === length} title="Follow the end of the log (End)" onClick=${() => seek(length)}>
        Latest
      </button>
    </div>
  `;
}

function TypedPosition({ position, length, seek }) {
  // A live session must not write over what is being typed.
  const [typed, setTyped] = useState(null);
  function finish() {
    if (typed !== null && /^\s*\d[\d,\s]*$/.test(typed)) seek(Number(typed.replace(/\D/g, "")));
    setTyped(null);
  }
  const keys = { Enter: finish, Escape: () => setTyped(null) };
  return html`<span class="position">
    <input
      aria-label="Go to"
      title="Type a position"
      inputmode="numeric"
      style=${{ width: `${number(length).length + 3}ch` }}
      value=${typed ?? number(position)}
      onFocus=${(event) => event.target.select()}
      onInput=${(event) => setTyped(event.target.value)}
      onKeyDown=${(event) => keys[event.key]?.()}
      onBlur=${finish}
    />
    <span class="muted">of ${number(length)}</span>
  </span>`;
}
