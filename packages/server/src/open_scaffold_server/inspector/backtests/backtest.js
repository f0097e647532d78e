// One backtest: its scores, what they leave out, and its trials.

import { get, sessionPath } from "../shared/api.js";
import { age, brief, count, moment, number, shortId, spent, visible } from "../shared/format.js";
import { useChanges, useLoad, useSession } from "../shared/loading.js";
import { backtestLink, sessionLink } from "../shared/places.js";
import { Button, Empty, html, Problem, Status, Text } from "../shared/ui.js";
import { useMemo } from "../vendor/hooks.js";
import { BACKTEST, isFinished, outcomeCounts, useReport, worstFirst } from "./reports.js";
import { Scores, Shift } from "./scores.js";
import { Trial } from "./trial.js";

const PAGE = 50;
const LATEST = 10;

export function Backtest({ ids: [id, trialId], query, replace }) {
  const [info, error] = useSession(id);
  if (!info || error?.code === "SESSION_NOT_FOUND")
    return html`<div class="page"><${Problem} error=${error} /></div>`;
  if (info.workflow !== BACKTEST)
    return html`<${Empty}><a href=${sessionLink(id)}>Session ${shortId(id)}</a> is not a backtest.<//>`;
  return isFinished(info)
    ? html`<${Finished} ...${{ info, trialId, query, replace }} />`
    : html`<${Unfinished} info=${info} />`;
}

const Title = ({ info }) =>
  html`<header class="heading">
    <h1>
      Backtest of ${brief(info.metadata.workflow ?? "")} <code>${info.id}</code>
      ${!isFinished(info) && html`<${Status} status="unfinished" />`}
    </h1>
  </header>`;

function Unfinished({ info }) {
  const [log, logError] = useLoad(() => get(sessionPath(info.id, "/log"), { stop: 1 }), []);
  const query = { idPrefix: `${info.id}-`, workflow: info.metadata.workflow, limit: LATEST };
  const [latest, error] = useLoad(() => get("sessions", query), [useChanges(null, 1000)]);
  const row = (trial) =>
    html`<p key=${trial.id}>
      <a href=${sessionLink(trial.id)}><code>${trial.id}</code></a> <small>${age(trial.updatedAt)}</small>
    </p>`;
  return html`<div class="page">
    <${Title} info=${info} />
    <p class="notice">
      This backtest ${log && `of ${count(log.events[0].payload.input.length, "session")} `}has no report yet. If it was
      stopped, run it again with the same code and options, and it goes on where it was.
    </p>
    <${Problem} error=${logError ?? error} />
    ${
      latest?.sessions.length > 0 &&
      html`<div class="card">
        <h2>Latest trials</h2>
        ${latest.sessions.map(row)}
      </div>`
    }
  </div>`;
}

function Finished({ info, trialId, query, replace }) {
  const [report, error] = useReport(info);
  const ranked = useMemo(() => report && worstFirst(report), [report]);
  if (!report) return html`<div class="page"><${Problem} error=${error} /></div>`;
  const { outcome } = query;
  const trials = ranked.filter((trial) => !outcome || trial.outcome === outcome);
  const listLink = (index) => backtestLink(info.id, null, { outcome, from: index - (index % PAGE) || null });
  if (trialId) return html`<${Trial} key=${trialId} ...${{ report, trials, trialId, outcome, listLink }} />`;
  const from = query.from > 0 && query.from < trials.length ? Math.floor(query.from) : 0;
  const to = Math.min(from + PAGE, trials.length);
  const filter = ([name, size]) =>
    html`<button aria-pressed=${name === outcome} onClick=${() => replace(backtestLink(info.id, null, { outcome: name }))}>
      ${number(size)} ${name ? html`<${Status} status=${name} />` : "in all"}
    </button>`;
  return html`
    <div class="page wide">
      <${Title} info=${info} />
      <dl class="facts">
        <div><dt>Started</dt><dd>${moment(info.createdAt)}</dd></div>
        <div><dt>Sessions</dt><dd>${number(new Set(ranked.map((trial) => trial.sessionId)).size)}</dd></div>
        <div><dt>Compared with</dt><dd>${ranked[0]?.againstId ? "the old workflow, run again" : "the stored sessions"}</dd></div>
        <div><dt>This backtest spent</dt><dd>${spent(report.spent) || "nothing"}</dd></div>
      </dl>
      <${Scores} scores=${report.scores} />
      <${Caveats} report=${report} />
      <section class="card trials" aria-label="Trials">
        <header>
          <h2>Trials, worst first</h2>
          ${
            trials.length > PAGE &&
            html`<div class="buttons">
              <${Button} off=${!from} onClick=${() => replace(listLink(Math.max(from - PAGE, 0)))}>Previous<//>
              <${Button} off=${to === trials.length} onClick=${() => replace(listLink(to))}>Next<//>
              <small>${number(from + 1)} to ${number(to)}</small>
            </div>`
          }
          <div class="buttons outcomes">${[[undefined, ranked.length], ...outcomeCounts(report)].map(filter)}</div>
        </header>
        <${Trials} report=${report} trials=${trials.slice(from, to)} outcome=${outcome} />
      </section>
    </div>
  `;
}

/** What the scores leave out, or rest on. */
function Caveats({ report: { scores, trials, unreadable } }) {
  const unscored = Object.entries(scores).flatMap(([name, score]) =>
    Object.entries(score.unscored).map(([remedy, size]) => ({ name, remedy, size })),
  );
  const notes = Object.values(Object.groupBy(unscored, ({ remedy, size }) => `${size} ${remedy}`)).map((alike) => {
    const names = alike.length < Object.keys(scores).length ? ` for ${alike.map(({ name }) => name).join(", ")}` : "";
    return `${count(alike[0].size, "trial")} could not be scored${names} without ${alike[0].remedy}.`;
  });
  const assumed = trials.reduce((sum, trial) => sum + trial.assumed, 0);
  if (assumed) notes.push(`The scores rest on ${count(assumed, "assumed answer")}, which no person gave to that question.`);
  const left = Object.entries(unreadable);
  if (!notes.length && !left.length) return null;
  return html`<section class="notice caveats" aria-label="Caveats">
    ${notes.map((note) => html`<p>${visible(note)}</p>`)}
    ${
      left.length > 0 &&
      html`<details>
        <summary>${count(left.length, "unreadable session")} left out</summary>
        ${left.map(([id, why]) => html`<p><code>${brief(id)}</code> <${Text} text=${why} most=${300} /></p>`)}
      </details>`
    }
  </section>`;
}

function Trials({ report, trials, outcome }) {
  const names = Object.keys(report.scores);
  const row = (trial) =>
    html`<tr key=${trial.trialId}>
      <th scope="row">
        <a href=${backtestLink(report.id, trial.trialId, { outcome })}><code>${brief(shortId(trial.sessionId), 40)}</code></a>
      </th>
      <td><${Status} status=${trial.outcome} /></td>
      ${names.map((name) => html`<td class="amount" data-label=${brief(name, 24)}><${Shift} trial=${trial} name=${name} /></td>`)}
      <td class="reason">
        ${trial.assumed > 0 && html`<small class="tag">${number(trial.assumed)} assumed</small> `}${brief(trial.reason ?? "", 160)}
      </td>
    </tr>`;
  return html`<table>
    <thead>
      <tr>
        <th>Session</th>
        <th>Outcome</th>
        ${names.map((name) => html`<th class="amount">${brief(name, 24)}</th>`)}
        <th class="reason">Why</th>
      </tr>
    </thead>
    <tbody>
      ${trials.map(row)}
    </tbody>
  </table>`;
}
