// A draft is what a form holds while it is filled in, shaped by a JSON Schema. Unlike the value that it stands for, it
// can hold half-typed JSON, and what was in a field before it was unset. It is plain JSON, so it can be kept.

import { isBranch, parse, stringify } from "../shared/json.js";

const MAX_DEPTH = 12;
const ZONE = /(Z|[+-]\d\d:?\d\d)$/i;

export function resolved(schema, root) {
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
export function optionalOf(schema) {
  const choices = schema.anyOf ?? (Array.isArray(schema.type) ? schema.type.map((type) => ({ ...schema, type })) : []);
  const others = choices.filter((choice) => choice.type !== "null");
  return choices.length === 2 && others.length === 1 ? { ...others[0], default: undefined } : null;
}

/** The draft of `given`, or else of the schema's default. What has no field, or does not fit it, is edited as JSON. */
export function toDraft(reference, root, given, depth = 0) {
  const schema = resolved(reference, root);
  const value = given !== undefined ? given : "const" in schema ? schema.const : schema.default;
  const fits = (test) => depth < MAX_DEPTH && (value === undefined || test(value));
  const inner = (part, each) => toDraft(part, root, each, depth + 1);
  const isText = (each) => typeof each === "string";

  if (optionalOf(schema))
    return { kind: "nullable", given: value != null, inner: value == null ? null : inner(optionalOf(schema), value) };
  if (schema.properties && fits((each) => isBranch(each) && !Array.isArray(each))) {
    const fields = Object.entries(schema.properties).map(([key, part]) => {
      const own = value && Object.hasOwn(value, key) ? value[key] : undefined;
      // A default that a function makes is not in the schema, so an empty field would not show what is stored.
      const unknown = own === undefined && !schema.required?.includes(key) && !("default" in resolved(part, root));
      return [key, unknown ? { kind: "omittable", given: false, inner: null } : inner(part, own)];
    });
    const others = Object.entries(value ?? {}).filter(([key]) => !Object.hasOwn(schema.properties, key));
    return { kind: "record", fields, others };
  }
  if (schema.type === "array" && schema.items && !schema.prefixItems && fits(Array.isArray))
    return { kind: "list", items: (value ?? []).map((item) => inner(schema.items, item)) };
  if (schema.enum?.length && fits((each) => schema.enum.includes(each)))
    return { kind: "choice", value: value === undefined ? schema.enum[0] : value };
  if (schema.type === "boolean" && fits((each) => typeof each === "boolean"))
    return { kind: "check", value: value ?? false };
  if (["integer", "number"].includes(schema.type) && fits((each) => ["number", "bigint"].includes(typeof each)))
    return { kind: "number", text: `${value ?? ""}` };
  if (schema.format === "date" && fits((each) => /^\d{4}-\d\d-\d\d$/.test(each)))
    return { kind: "date", text: value ?? "" };
  if (schema.format === "date-time" && fits((each) => isText(each) && Date.parse(each)))
    return { kind: "moment", text: value ? localTime(value) : "", first: value };
  if (schema.type === "string" && fits(isText)) return { kind: "text", text: value ?? "" };
  return { kind: "json", text: stringify(value ?? null, 2) };
}

function localTime(text) {
  const time = new Date(text);
  return new Date(time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

/** Throws where a field holds something that is not JSON. */
export function fromDraft(draft, label) {
  switch (draft.kind) {
    case "nullable":
      return draft.given ? fromDraft(draft.inner, label) : null;
    case "omittable":
      return draft.given ? fromDraft(draft.inner, label) : undefined;
    case "record":
      return Object.fromEntries([...draft.fields.map(([key, field]) => [key, fromDraft(field, key)]), ...draft.others]);
    case "list":
      return draft.items.map((item, index) => fromDraft(item, `${label} ${index + 1}`));
    case "number":
      return /^-?[1-9]\d*$/.test(draft.text) ? parse(draft.text) : Number(draft.text);
    case "moment":
      // The field shows whole seconds in local time, so a value that was left alone is sent as it came.
      if (draft.first && draft.text === localTime(draft.first)) return draft.first;
      return draft.first && !ZONE.test(draft.first) ? localTime(draft.text) : new Date(draft.text).toISOString();
    case "json":
      try {
        return parse(draft.text);
      } catch (error) {
        throw new Error(`${label} must be JSON: ${error.message}`);
      }
    default:
      return draft.text ?? draft.value;
  }
}
