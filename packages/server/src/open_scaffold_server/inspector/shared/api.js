// The server. Every address is relative, so the page works under any prefix.

import { parse, stringify } from "./json.js";

const TOKEN = `scaffold-token:${location.pathname}`;
const RETRY_MS = 1000;

/** Fires "changed" (its detail is the ids, or null for any), "online", "offline" and "locked". */
export const news = new EventTarget();
const tell = (name, detail) => news.dispatchEvent(new CustomEvent(name, { detail }));

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function keepToken(token) {
  sessionStorage.setItem(TOKEN, token.trim().replace(/[^ -~]/g, "?"));
}

async function send(path, options = {}) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  if (options.body) headers["Content-Type"] = "application/json";
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (error?.code === "UNAUTHORIZED") tell("locked");
  throw Object.assign(new Error(error?.message ?? `The server answered ${response.status}.`), { code: error?.code });
}

const read = async (response) => parse((await response.text()) || "null");

export const sessionPath = (id, rest = "") => `sessions/${encodeURIComponent(id)}${rest}`;

/** A route that the server has only for this page. */
export const ownPath = (id, rest) => `inspector/api/${sessionPath(id, rest)}`;

export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export const get = (path, query = {}) => send(withQuery(path, query)).then(read);

export const post = (path, body = {}) => send(path, { method: "POST", body: stringify(body) }).then(read);

export const remove = (path) => send(path, { method: "DELETE" });

export async function download(path, name) {
  const href = URL.createObjectURL(await (await send(path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * One stream serves the whole page, and a hidden tab gives it up: a browser has only six connections to a server.
 * It is read with fetch, because an EventSource cannot send the token. Gives the function that stops it.
 */
export function watchChanges() {
  let current;
  async function watch(signal) {
    while (!signal.aborted) {
      try {
        const reader = (await send("inspector/api/changes", { signal })).body
          .pipeThrough(new TextDecoderStream())
          .getReader();
        tell("online");
        for (let rest = "", piece; !(piece = await reader.read()).done;) {
          const lines = (rest + piece.value).split("\n");
          rest = lines.pop();
          for (const line of lines) if (line.startsWith("data:")) tell("changed", JSON.parse(line.slice(5)));
        }
      } catch {
        // Reported below, as a stream that has closed is.
      }
      if (!signal.aborted) tell("offline");
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
  function restart() {
    current?.abort();
    if (!document.hidden) watch((current = new AbortController()).signal);
  }
  document.addEventListener("visibilitychange", restart);
  restart();
  return () => (document.removeEventListener("visibilitychange", restart), current?.abort());
}
