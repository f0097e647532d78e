// State that outlives its component, so that following a link or reloading loses nothing that was typed.

import { useState } from "../vendor/hooks.js";
import { parse, stringify } from "./json.js";

const stored = (key) => `scaffold:${location.pathname}:${stringify(key)}`;

// The tab's storage has a quota, so this holds everything too.
const kept = new Map();

export function keep(key, value) {
  kept.set(stored(key), value);
  try {
    sessionStorage.setItem(stored(key), stringify(value));
  } catch {
    sessionStorage.removeItem(stored(key)); // An older value must not come back after a reload.
  }
}

export function forget(key) {
  kept.delete(stored(key));
  sessionStorage.removeItem(stored(key));
}

/** Like `useState`, but kept for this tab under `key`, which is any JSON and must not change. */
export function useKept(key, initial) {
  const [value, setValue] = useState(
    () => kept.get(stored(key)) ?? parse(sessionStorage.getItem(stored(key)) ?? "null") ?? initial(),
  );
  return [value, (next) => (keep(key, next), setValue(next))];
}
