import { number } from "./format.js";
import { useListener } from "./loading.js";
import { html, Icon, isTyping } from "./ui.js";

export function Scrubber({ info: { length, forkedAt }, position, outline, seek }) {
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
  useListener(document, "keydown", (event) => {
    if (Object.hasOwn(keys, event.key) && !isTyping(event)) (event.preventDefault(), seek(keys[event.key]));
  });
  const jump = (key, label, icon, hint = key) =>
    html`<button class="quiet" aria-label=${label} title="${label} (${hint})" onClick=${() => seek(keys[key])}>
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
      <span class="position">${number(position)} <span class="muted">of ${number(length)}</span></span>
      <button aria-pressed=${position === length} title="Follow the end of the log (End)" onClick=${() => seek(length)}>
        Latest
      </button>
    </div>
  `;
}
