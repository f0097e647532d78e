// Hooks that keep what is shown in step with the server.

import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { get, news, sessionPath } from "./api.js";

// Nothing announces a process that has died, so everything is also looked at again this often.
const SWEEP_MS = 5000;

export function useListener(target, name, listener) {
  const latest = useRef();
  latest.current = listener;
  useEffect(() => {
    const call = (event) => latest.current(event);
    target.addEventListener(name, call);
    return () => target.removeEventListener(name, call);
  }, [target, name]);
}

/** A number that grows when that session changes, or with no id when any does, at most once in `gap` ms. */
export function useChanges(id, gap = 0) {
  const [version, setVersion] = useState(0);
  const timer = useRef(null);
  const grow = () => ((timer.current = null), setVersion((last) => last + 1));
  useListener(news, "changed", ({ detail }) => {
    if (!id || !detail || detail.includes(id)) timer.current ??= setTimeout(grow, gap);
  });
  useEffect(() => {
    const sweep = setInterval(() => document.hidden || grow(), SWEEP_MS);
    return () => (clearInterval(sweep), clearTimeout(timer.current));
  }, []);
  return version;
}

/**
 * `[data, error]` of `load()`, run again when `keys` change. The old data stays until the new is there.
 * One load runs at a time and only the latest wish waits, so dragging the slider cannot flood the server.
 */
export function useLoad(load, keys) {
  const [result, setResult] = useState([]);
  const [attempt, setAttempt] = useState(0);
  const queue = useRef({}).current;
  useListener(news, "online", () => result[1] && setAttempt(attempt + 1));
  useEffect(() => {
    queue.next = load;
    if (queue.busy) return;
    queue.busy = true;
    (async () => {
      for (let next; (next = queue.next);) {
        queue.next = null;
        try {
          setResult([await next()]);
        } catch (error) {
          setResult(([data]) => [data, error]);
        }
      }
      queue.busy = false;
    })();
  }, [...keys, attempt]);
  return result;
}

export const useSession = (id) => useLoad(() => get(sessionPath(id)), [id, useChanges(id)]);

/** The first `most` sessions of a paged route, and whether there are more. */
export async function readPages(path, query, most) {
  const sessions = [];
  // The inbox may give empty pages, so the number of pages is bounded too.
  for (let before, pages = 0; ; pages++) {
    const page = await get(path, { ...query, before, limit: Math.min(most - sessions.length, 1000) });
    sessions.push(...page.sessions);
    before = page.next;
    if (!before || sessions.length >= most || pages >= most / 25) return { sessions, more: Boolean(before) };
  }
}

/** `[run, error, busy]` for something that a person asks for. */
export function useAction() {
  const [{ error, busy }, setProgress] = useState({});
  async function run(action) {
    setProgress({ busy: true });
    try {
      await action();
      setProgress({});
    } catch (error) {
      setProgress({ error });
    }
  }
  return [run, error, busy];
}
