// JSON that keeps Python's large integers exact, and the differences between two values.

export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const exact = (key, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source)
      ? BigInt(context.source)
      : value;
  return JSON.parse(text, exact);
}

export const stringify = (value, indent) =>
  JSON.stringify(value, (key, each) => (typeof each === "bigint" ? JSON.rawJSON(`${each}`) : each), indent);

export const isBranch = (value) => value !== null && typeof value === "object";

export const pointer = (path, key) => `${path}/${`${key}`.replaceAll("~", "~0").replaceAll("/", "~1")}`;

/** RFC 6902 patches from `before` to `after`. Each also has the `old` value, for showing. */
export function diff(before, after, path = "") {
  if (before === after) return [];
  if (!isBranch(before) || !isBranch(after) || Array.isArray(before) !== Array.isArray(after))
    return [{ op: "replace", path, old: before, value: after }];
  const kept = Object.keys(after).flatMap((key) =>
    Object.hasOwn(before, key)
      ? diff(before[key], after[key], pointer(path, key))
      : [{ op: "add", path: pointer(path, key), value: after[key] }],
  );
  const gone = Object.keys(before).filter((key) => !Object.hasOwn(after, key));
  // Last first, so that removing one item of a list does not move the next.
  return [...kept, ...gone.reverse().map((key) => ({ op: "remove", path: pointer(path, key), old: before[key] }))];
}

/** A copy of `value` with the changes of `diff`, which may be from another value. Those with no place are left out. */
export function applied(value, changes) {
  const root = { "": structuredClone(value) };
  for (const { op, path, value: next } of changes) {
    const keys = path.split("/").map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
    const last = keys.pop();
    const parent = keys.reduce((node, key) => (isBranch(node) && Object.hasOwn(node, key) ? node[key] : null), root);
    if (Array.isArray(parent)) parent.splice(Number(last), op === "add" ? 0 : 1, ...(op === "remove" ? [] : [next]));
    else if (isBranch(parent) && op === "remove") delete parent[last];
    else if (isBranch(parent)) parent[last] = next;
  }
  return root[""];
}
