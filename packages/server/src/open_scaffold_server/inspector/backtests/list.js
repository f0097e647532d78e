// The backtests in this database, newest first.

import { brief, moment, number } from "../shared/format.js";
import { useChanges, useLoad } from "../shared/loading.js";
import { backtestLink } from "../shared/places.js";
import { Empty, html, Problem, Status } from "../shared/ui.js";
import { useState } from "../vendor/hooks.js";
import { isFinished, outcomeCounts, readBacktests, signed, useReport } from "./reports.js";

const PAGE = 10;

export function Backtests() {
  const [size, setSize] = useState(PAGE);
  const [found, error] = useLoad(() => readBacktests(size), [size, useChanges(null, 1000)]);
  return html`
    <div class="page">
      <h1>Backtests</h1>
      <${Problem} error=${error} />
      ${
        found?.sessions.length === 0 &&
        html`<${Empty}>There are none here. Open theirs with <code>scaffold serve --database backtests.db</code>.<//>`
      }
      ${found?.sessions.map((info) => html`<${Card} key=${info.id} info=${info} />`)}
      ${found?.more && html`<button class="link more" onClick=${() => setSize(size + PAGE)}>Show older</button>`}
    </div>
  `;
}

function Card({ info }) {
  const [report, error] = useReport(info);
  const verdict = ([name, { difference, verdict, modelJudged }]) =>
    html`<div>
      <dt>${brief(name, 40)}${modelJudged && " (model-judged)"}</dt>
      <dd>${difference !== null && signed(name, difference)} <${Status} status=${verdict} /></dd>
    </div>`;
  return html`<a class="card backtest" href=${backtestLink(info.id)}>
    <h2>
      ${brief(info.metadata.workflow ?? "")} <small><code>${info.id}</code> · ${moment(info.createdAt)}</small>
      ${!isFinished(info) && html`<${Status} status="unfinished" />`}
    </h2>
    <${Problem} error=${error} />
    ${
      report &&
      html`<dl class="facts">${Object.entries(report.scores).map(verdict)}</dl>
        <p class="muted">${outcomeCounts(report).map(([name, size]) => `${number(size)} ${name}`).join(" · ")}</p>`
    }
  </a>`;
}
