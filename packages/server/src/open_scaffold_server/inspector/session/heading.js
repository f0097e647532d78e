// A session's name, totals and controls.

import { download, get, post, remove, sessionPath } from "../shared/api.js";
import { brief, dollars, duration, moment, number, shortId, tokens } from "../shared/format.js";
import { useAction, useChanges, useLoad } from "../shared/loading.js";
import { compareLink, go, sessionLink } from "../shared/places.js";
import { Button, Dialog, html, Problem, Status, Text } from "../shared/ui.js";
import { useState } from "../vendor/hooks.js";

/** Whether the session that this is a fork of is still there. */
export function useHasSource({ id, forkedFrom }) {
  const load = async () => Boolean(forkedFrom && (await get(sessionPath(forkedFrom))));
  const [found, error] = useLoad(load, [useChanges(forkedFrom ?? id, 1000)]);
  return error?.code === "SESSION_NOT_FOUND" ? false : found;
}

export function Facts({ info, hasSource }) {
  const until = info.status === "running" ? Date.now() : Date.parse(info.updatedAt);
  const source = info.forkedFrom && `${shortId(info.forkedFrom)} at ${number(info.forkedAt)}`;
  const facts = [
    ["Started", moment(info.createdAt)],
    ["Took", duration(until - Date.parse(info.createdAt))],
    [
      "Tokens",
      tokens(info.usage) > 0 && `${number(info.usage.inputTokens)} in, ${number(info.usage.outputTokens)} out`,
    ],
    ["Cost", dollars(info.usage.usd)],
    ["Priority", Boolean(info.priority) && number(info.priority)],
    ["Wakes", info.wakeAt && moment(info.wakeAt)],
    ["Child of", info.parent && html`<a href=${sessionLink(info.parent)}>${shortId(info.parent)}</a>`],
    [
      "Fork of",
      source &&
        (hasSource !== false
          ? html`<a href=${sessionLink(info.forkedFrom, { at: info.forkedAt })}>${source}</a>`
          : `${source}, since deleted`),
    ],
    ...Object.entries(info.metadata)
      .slice(0, 6)
      .map(([name, value]) => [brief(name, 30), brief(value, 60)]),
  ];
  return html`<dl class="facts">
    ${facts.map(
      ([name, value]) =>
        value &&
        html`<div>
          <dt>${name}</dt>
          <dd>${value}</dd>
        </div>`,
    )}
  </dl>`;
}

/** Every control is always there, so that none takes another's place under the pointer. */
export function Heading({ info, pausing, served, hasSource }) {
  const { id } = info;
  const status = pausing && info.status === "running" ? "pausing" : info.status;
  const [run, error, busy] = useAction();
  const [doubted, setDoubted] = useState(null);
  const [report, setReport] = useState(null);
  const control = (name) => () => post(sessionPath(id, `/${name}`));
  const actions = [
    { name: "Pause", offered: ["queued", "running", "waiting"].includes(status), act: control("pause") },
    { name: "Resume", offered: ["paused", "failed", "interrupted"].includes(status), act: control("resume") },
    { name: "Verify", offered: served, act: () => get(sessionPath(id, "/verify")).then(setReport) },
    { name: "Export", offered: true, act: () => download(sessionPath(id, "/export"), `${id}.jsonl`) },
    {
      name: "Abort",
      offered: !["completed", "aborted"].includes(status),
      warning:
        (info.parent ? "This is a child, so its parent is aborted with it. " : "") +
        "The work in flight is cancelled, and the session cannot be resumed. It can still be forked.",
      act: control("abort"),
    },
    {
      name: "Delete",
      offered: info.status !== "running" && !info.parent,
      warning: "Its log and its children are removed for good. Its forks live on.",
      act: () => remove(sessionPath(id)).then(() => go("#/")),
    },
  ];
  const button = (action) =>
    html`<${Button}
      key=${action.name}
      off=${busy || !action.offered}
      onClick=${() => (action.warning ? setDoubted(action) : run(action.act))}
    >
      ${action.name}
    <//>`;
  return html`
    <header class="heading">
      <h1>${info.workflow} <code>${id}</code> <${Status} status=${status} /></h1>
      <div class="buttons">
        ${hasSource && html`<a class="button primary" href=${compareLink(info.forkedFrom, id)}>Compare with parent</a>`}
        ${actions.map(button)}
      </div>
    </header>
    <${Problem} error=${error} />
    ${report && html`<${Report} id=${id} report=${report} onClose=${() => setReport(null)} />`}
    ${
      doubted &&
      html`<${Dialog} title="${doubted.name} this session?" onClose=${() => setDoubted(null)}>
        <p>${doubted.warning}</p>
        <div class="buttons">
          <button onClick=${() => setDoubted(null)}>Cancel</button>
          <${Button} class="danger" onClick=${() => (setDoubted(null), run(doubted.act))}>${doubted.name}<//>
        </div>
      <//>`
    }
  `;
}

function Report({ id, report: { ok, resumable, position, difference, note }, onClose }) {
  const verdict = ok ? "agrees with" : resumable ? "differs from, but can continue," : "cannot continue";
  return html`
    <${Dialog} title="The server's code ${verdict} this session" onClose=${onClose}>
      ${ok ? html`<p>It makes every prompt, patch and route that the log holds.</p>` : html`<${Text} class="code" text=${difference} />`}
      ${note && html`<p class="notice">${brief(note, 500)}</p>`}
      <div class="buttons">
        ${!ok && html`<a class="button" href=${sessionLink(id, { at: position + 1, view: "log" })} onClick=${onClose}>Go to event ${number(position)}</a>`}
        <button onClick=${onClose}>Close</button>
      </div>
    <//>
  `;
}
