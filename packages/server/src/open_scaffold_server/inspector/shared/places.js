// What is shown lives in the address, after the #, so every view is a link.

import { useRef, useState } from "../vendor/hooks.js";
import { sessionPath, keepToken, withQuery } from "./api.js";
import { useListener } from "./loading.js";

export const sessionLink = (id, query = {}) => withQuery(`#/${sessionPath(id)}`, query);

export const compareLink = (left, right) => `#/compare/${encodeURIComponent(left)}/${encodeURIComponent(right)}`;

export const backtestLink = (id, trialId, query = {}) =>
  withQuery(`#/backtests/${[id, trialId].filter(Boolean).map(encodeURIComponent).join("/")}`, query);

export const go = (link) => location.assign(link);

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** A link may bring the token as `#token=…`. That part is never sent, and leaves the address at once. */
function takeToken(place) {
  if (!location.hash.startsWith("#token=")) return false;
  keepToken(decoded(location.hash.slice("#token=".length)));
  history.replaceState(null, "", place || "#/");
  return true;
}
takeToken();
addEventListener("hashchange", (event) => takeToken(new URL(event.oldURL).hash) && location.reload());

/** The place, and a function that changes it without adding to the history. */
export function usePlace() {
  const [hash, setHash] = useState(location.hash);
  const timer = useRef();
  useListener(window, "hashchange", () => {
    clearTimeout(timer.current);
    setHash(location.hash);
  });
  function replace(link) {
    setHash(link);
    // Browsers refuse more than a few changes of address a second.
    clearTimeout(timer.current);
    // A link that has just been followed changes the address before `hashchange` says so, and must not be undone.
    const before = location.hash;
    timer.current = setTimeout(() => location.hash === before && history.replaceState(null, "", link), 150);
  }
  const [path, query] = hash.replace(/^#\/?/, "").split("?");
  const [page, ...ids] = path.split("/").map(decoded);
  return [{ page, ids, query: Object.fromEntries(new URLSearchParams(query)) }, replace];
}
