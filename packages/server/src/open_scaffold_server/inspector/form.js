// Fields from a JSON Schema. What has no field of its own is edited as JSON. The server has the last word on what fits.

import { brief } from "./format.js";
import { isBranch, parse, stringify } from "./json.js";
import { html } from "./ui.js";
import { useState } from "./vendor/hooks.js";

const MAX_DEPTH = 12;

function resolved(schema, root) {
  for (let hops = 0; typeof schema?.$ref === "string" && hops < MAX_DEPTH; hops++) {
    const { $ref, ...rest } = schema;
    schema = {
      ...$ref
        .split("/")
        .slice(1)
        .reduce((node, key) => node?.[key], root),
      ...rest,
    };
  }
  return isBranch(schema) ? schema : {};
}

/** For "T or null", the schema of T. */
function optionalOf(schema) {
  const choices = schema.anyOf ?? (Array.isArray(schema.type) ? schema.type.map((type) => ({ ...schema, type })) : []);
  const others = choices.filter((choice) => choice.type !== "null");
  return choices.length === 2 && others.length === 1 ? others[0] : null;
}

export function initialValue(given, root, depth = 0) {
  const schema = resolved(given, root);
  if ("default" in schema) return schema.default;
  if ("const" in schema) return schema.const;
  if (schema.enum) return schema.enum[0];
  if (schema.type !== "object" || depth > MAX_DEPTH)
    return { string: "", boolean: false, array: [] }[schema.type] ?? null;
  const required = schema.required ?? [];
  return Object.fromEntries(required.map((key) => [key, initialValue(schema.properties?.[key], root, depth + 1)]));
}

export function Field({ schema: given, root, label, value, onChange, depth = 0 }) {
  const schema = resolved(given, root);
  const props = { schema, root, label, value, onChange, depth: depth + 1 };
  if (depth < MAX_DEPTH) {
    if (optionalOf(schema)) return html`<${Optional} ...${props} />`;
    if (schema.properties) return html`<${Record} ...${props} />`;
    if (schema.type === "array" && schema.items && !schema.prefixItems) return html`<${List} ...${props} />`;
  }
  const Control = schema.enum ? Choice : (CONTROLS[schema.type] ?? Json);
  return html`
    <label class="field">
      <span>${label}</span>
      <${Control} ...${props} />
      ${schema.description && html`<small>${schema.description}</small>`}
    </label>
  `;
}

function Optional({ schema, root, label, value, onChange, depth }) {
  const inner = optionalOf(schema);
  // A number's field is empty, and so null, while someone types in it.
  const [given, setGiven] = useState(value != null);
  const toggle = () => (setGiven(!given), onChange(given ? null : initialValue(inner, root)));
  const button = html`<button
    type="button"
    class="link"
    aria-label="${given ? "Unset" : "Set"} ${label}"
    onClick=${toggle}
  >
    ${given ? "Unset" : "Set"}
  </button>`;
  if (!given)
    return html`<div class="field">
      <span>${label}</span>
      <div>${button}</div>
    </div>`;
  return html`<div class="removable">
    <${Field} schema=${inner} ...${{ root, label, value, onChange, depth }} />${button}
  </div>`;
}

function Record({ schema, root, label, value, onChange, depth }) {
  const fields = Object.entries(schema.properties).map(([key, inner]) => {
    const own = isBranch(value) && Object.hasOwn(value, key) ? value[key] : initialValue(inner, root);
    const change = (next) => onChange({ ...value, [key]: next });
    return html`<${Field}
      key=${key}
      schema=${inner}
      label=${key}
      value=${own}
      onChange=${change}
      ...${{ root, depth }}
    />`;
  });
  return depth === 1
    ? fields
    : html`<div class="field" role="group" aria-label=${label}>
        <span>${label}</span>
        <div class="nested">${fields}</div>
      </div>`;
}

function List({ schema, root, label, value, onChange, depth }) {
  const items = Array.isArray(value) ? value : [];
  // Fields keep what is being typed, so after a removal they must all start afresh.
  const [removals, setRemovals] = useState(0);
  const rows = items.map((item, index) => {
    const name = `${label} ${index + 1}`;
    const remove = () => (setRemovals(removals + 1), onChange(items.toSpliced(index, 1)));
    return html`
      <div class="removable" key="${removals}:${index}">
        <${Field}
          schema=${schema.items}
          label=${name}
          value=${item}
          onChange=${(next) => onChange(items.with(index, next))}
          ...${{ root, depth }}
        />
        <button type="button" class="link" aria-label="Remove ${name}" onClick=${remove}>Remove</button>
      </div>
    `;
  });
  const add = () => onChange([...items, initialValue(schema.items, root)]);
  return html`
    <div class="field" role="group" aria-label=${label}>
      <span>${label}</span>
      <div class=${rows.length ? "nested" : ""}>
        ${rows}<button type="button" class="link" aria-label="Add to ${label}" onClick=${add}>Add</button>
      </div>
    </div>
  `;
}

const Choice = ({ schema, value, onChange }) => html`
  <select value=${schema.enum.indexOf(value)} onChange=${(event) => onChange(schema.enum[event.target.value])}>
    ${schema.enum.map((option, index) => html`<option value=${index}>${brief(option)}</option>`)}
  </select>
`;

const Words = ({ schema, value, onChange }) =>
  html`<textarea
    rows="1"
    placeholder=${schema.format}
    value=${value ?? ""}
    onInput=${(event) => onChange(event.target.value)}
  />`;

const Check = ({ value, onChange }) =>
  html`<input type="checkbox" checked=${value} onChange=${(event) => onChange(event.target.checked)} />`;

function Amount({ schema, value, onChange }) {
  const [first] = useState(`${value ?? ""}`);
  const change = ({ target: { value: text } }) =>
    onChange(text === "" ? null : /^-?[1-9]\d*$/.test(text) ? parse(text) : Number(text));
  const step = schema.type === "integer" ? 1 : "any";
  return html`<input
    type="number"
    required
    step=${step}
    min=${schema.minimum}
    max=${schema.maximum}
    defaultValue=${first}
    onInput=${change}
  />`;
}

function Json({ value, onChange }) {
  const [text, setText] = useState(() => stringify(value ?? null, 2));
  function change({ target }) {
    setText(target.value);
    try {
      onChange(parse(target.value));
      target.setCustomValidity("");
    } catch (error) {
      target.setCustomValidity(`This must be JSON: ${error.message}`);
    }
  }
  return html`<textarea
    class="code"
    rows="1"
    spellcheck=${false}
    placeholder="JSON"
    value=${text}
    onInput=${change}
  />`;
}

const CONTROLS = { string: Words, boolean: Check, integer: Amount, number: Amount };
