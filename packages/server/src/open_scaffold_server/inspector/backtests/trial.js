// A trial beside its baseline, or beside the other arm, opened at the first difference.

import { Call } from "../session/call.js";
import { Timeline } from "../session/timeline.js";
import { get, sessionPath } from "../shared/api.js";
import { brief, count, number, shortId, spent } from "../shared/format.js";
import { diff } from "../shared/json.js";
import { useLoad } from "../shared/loading.js";
import { backtestLink, sessionLink } from "../shared/places.js";
import { Empty, html, Panel, Problem, Status, Text } from "../shared/ui.js";
import { Changes } from "../shared/values.js";
import { useState } from "../vendor/hooks.js";
import { callAt, counterpart, firstRequest, stateChanges } from "./pairing.js";
import { Shift } from "./scores.js";

/** `trials` are those of the list that it was opened from, in its order. */
export function Trial({ report, trials, trialId, outcome, listLink }) {
  const index = trials.findIndex((each) => each.trialId === trialId);
  const trial = trials[index];
  const back = html`<a href=${listLink(Math.max(index, 0))}>Backtest of ${brief(report.workflow)}</a>`;
  if (!trial) return html`<${Empty}>${back} has no such trial.<//>`;
  const neighbour = (name, other) =>
    other && html`<a class="button" href=${backtestLink(report.id, other.trialId, { outcome })}>${name}</a>`;
  const facts = [
    ...Object.entries(report.scores).map(([name, { modelJudged }]) => [
      `${brief(name, 40)}${modelJudged ? " (model-judged)" : ""}`,
      html`<${Shift} trial=${trial} name=${name} />`,
    ]),
    ["Assumed", trial.assumed > 0 && count(trial.assumed, "answer")],
    ["Spent", spent(trial.spent) || "nothing"],
    [
      "First difference",
      trial.divergedAt !== null &&
        html`<a href=${sessionLink(trial.sessionId, { at: trial.divergedAt + 1, view: "log" })}>event ${number(trial.divergedAt)} of the baseline</a>`,
    ],
  ];
  return html`
    <div class="page wide trial">
      <header class="heading">
        <h1>${back} <code>${brief(shortId(trial.sessionId))}</code> <${Status} status=${trial.outcome} /></h1>
        <div class="buttons">
          <small>${number(index + 1)} of ${number(trials.length)}</small>
          ${neighbour("Previous", trials[index - 1])}${neighbour("Next", trials[index + 1])}
        </div>
      </header>
      <div class="card">
        ${trial.reason && html`<p><${Text} text=${trial.reason} most=${600} /></p>`}
        <dl class="facts">${facts.map(([name, value]) => value && html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>
      </div>
      <${Pair} trial=${trial} />
    </div>
  `;
}

function Pair({ trial: { sessionId, againstId, trialId, divergedAt } }) {
  const ids = [sessionId, againstId ?? sessionId, trialId];
  const [infos, error] = useLoad(() => Promise.all(ids.map((id) => get(sessionPath(id)))), []);
  if (!infos) return html`<${Problem} error=${error} />`;
  const names = [againstId ? "Old workflow" : "Baseline", "Trial"];
  return html`<${Runs} baseline=${infos[0]} runs=${infos.slice(1)} names=${names} divergedAt=${divergedAt} />`;
}

/** Choosing a call on one side shows the call in its place on the other. */
function Runs({ baseline, runs, names, divergedAt }) {
  const [chosen, choose] = useState({ info: baseline, position: divergedAt ?? 0 });
  async function load() {
    const call = await callAt(chosen.info, chosen.position);
    const sides = await Promise.all(runs.map((info) => (info.id === chosen.info.id ? call : counterpart(info, call.span))));
    const requests = await Promise.all(runs.map((info, index) => firstRequest(info, sides[index].span)));
    return { sides, asked: requests.every(Boolean) ? diff(...requests) : [] };
  }
  const [calls, callsError] = useLoad(load, [chosen]);
  const [states, statesError] = useLoad(() => stateChanges(...runs), []);
  const side = ({ outline, span }, index) => {
    const [info, name] = [runs[index], names[index]];
    const seek = (position) => choose({ info, position });
    const open = html`<a href=${sessionLink(info.id, { at: span?.stop, span: span?.start })}>Open session</a>`;
    return html`<section class="run" aria-label=${name}>
      <${Panel} name="Timeline" title=${name} tools=${open}>
        <${Timeline} info=${info} outline=${{ ...outline, position: info.length }} current=${span} onPick=${(each) => seek(each.start)} seek=${seek} />
      <//>
      ${span ? html`<${Call} id=${info.id} span=${span} together=${[]} position=${info.length} />` : html`<${Empty}>It has no call here.<//>`}
    </section>`;
  };
  return html`
    <${Problem} error=${callsError ?? statesError} />
    ${calls && html`<div class="sides">${calls.sides.map(side)}</div>`}
    ${
      calls?.asked.length > 0 &&
      html`<${Panel} name="How this call's first prompt differs"><div class="padded"><${Changes} changes=${calls.asked} split /></div><//>`
    }
    ${
      states &&
      html`<${Panel} name="How their states differ ${states.phase ? `on entering ${brief(states.phase)}` : "at the end"}">
        ${states.changes.length ? html`<div class="padded"><${Changes} changes=${states.changes} split /></div>` : html`<${Empty}>Their states are the same.<//>`}
      <//>`
    }
  `;
}
