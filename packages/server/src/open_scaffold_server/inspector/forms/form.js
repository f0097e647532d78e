// The fields of a draft. The server has the last word on what fits.

import { brief } from "../shared/format.js";
import { html } from "../shared/ui.js";
import { optionalOf, resolved, toDraft } from "./drafts.js";

export const submitting = (action) => (event) => (event.preventDefault(), action());

export function Field({ schema: given, root = given, label, draft, onChange, nested }) {
  const schema = resolved(given, root);
  const props = { schema, root, label, draft, nested, change: (changes) => onChange({ ...draft, ...changes }) };
  if (Object.hasOwn(GROUPS, draft.kind)) return html`<${GROUPS[draft.kind]} ...${props} />`;
  return html`
    <label class="field">
      <span>${label}</span>
      <${CONTROLS[draft.kind]} ...${props} />
      ${schema.description && html`<small>${schema.description}</small>`}
    </label>
  `;
}

function Optional({ schema, root, label, draft, nested, change }) {
  const nullable = draft.kind === "nullable";
  const part = nullable ? optionalOf(schema) : schema;
  const toggle = () => change({ given: !draft.given, inner: draft.inner ?? toDraft(part, root) });
  const verb = draft.given ? "Unset" : "Set";
  return html`<div class="removable">
    <div class="fields">
      ${
        draft.given
          ? html`<${Field}
              schema=${part}
              draft=${draft.inner}
              onChange=${(inner) => change({ inner })}
              ...${{ root, label, nested }}
            />`
          : html`<div class="field">
              <span>${label}</span><i class="muted">${nullable ? "none" : "left to its default"}</i>
            </div>`
      }
    </div>
    <button type="button" class="link" aria-label="${verb} ${label}" onClick=${toggle}>${verb}</button>
  </div>`;
}

const Group = ({ label, children }) =>
  html`<div class="field" role="group" aria-label=${label} tabindex="-1">
    <span>${label}</span>
    <div class="fields nested">${children}</div>
  </div>`;

function Record({ schema, root, label, draft: { fields }, nested, change }) {
  const rows = fields.map(([key, draft], index) => {
    const onChange = (next) => change({ fields: fields.with(index, [key, next]) });
    return html`<${Field}
      key=${key}
      schema=${schema.properties[key]}
      label=${key}
      nested
      ...${{ root, draft, onChange }}
    />`;
  });
  return nested ? html`<${Group} label=${label}>${rows}<//>` : rows;
}

function List({ schema, root, label, draft: { items }, change }) {
  const rows = items.map((draft, index) => {
    const name = `${label} ${index + 1}`;
    const onChange = (next) => change({ items: items.with(index, next) });
    const remove = () => change({ items: items.toSpliced(index, 1) });
    return html`
      <div class="removable">
        <${Field} schema=${schema.items} label=${name} nested ...${{ root, draft, onChange }} />
        <button type="button" class="link" aria-label="Remove ${name}" onClick=${remove}>Remove</button>
      </div>
    `;
  });
  const add = () => change({ items: [...items, toDraft(schema.items, root)] });
  return html`<${Group} label=${label}>
    ${rows}<button type="button" class="link" aria-label="Add to ${label}" onClick=${add}>Add</button>
  <//>`;
}

const GROUPS = { nullable: Optional, omittable: Optional, record: Record, list: List };

const typed = ({ draft, change }) => ({ value: draft.text, onInput: (event) => change({ text: event.target.value }) });

const CONTROLS = {
  choice: ({ schema, draft, change }) =>
    html`<select
      value=${schema.enum.indexOf(draft.value)}
      onChange=${(event) => change({ value: schema.enum[event.target.value] })}
    >
      ${schema.enum.map((option, index) => html`<option value=${index}>${brief(option)}</option>`)}
    </select>`,
  check: ({ draft, change }) =>
    html`<input
      type="checkbox"
      checked=${draft.value}
      onChange=${(event) => change({ value: event.target.checked })}
    />`,
  number: ({ schema: { type, minimum, maximum }, ...props }) =>
    html`<input
      type="number"
      required
      step=${type === "integer" ? 1 : "any"}
      min=${minimum}
      max=${maximum}
      ...${typed(props)}
    />`,
  date: (props) => html`<input type="date" required ...${typed(props)} />`,
  moment: (props) => html`<input type="datetime-local" required step="1" ...${typed(props)} />`,
  text: (props) => html`<textarea rows="1" placeholder=${props.schema.format} ...${typed(props)} />`,
  json: (props) => html`<textarea class="code" rows="1" spellcheck=${false} placeholder="JSON" ...${typed(props)} />`,
};
