// A backtest's scores, each with its interval drawn against the line of no difference.

import { count, number, visible } from "../shared/format.js";
import { classes, html, Status } from "../shared/ui.js";
import { figure, gain, isCost, signed, single } from "./reports.js";

export const Scores = ({ scores }) => html`
  <section class="card scores" aria-label="Scores">
    <table>
      <thead>
        <tr>
          <th>Mean per session</th>
          <th class="amount">Before</th>
          <th class="amount">After</th>
          <th class="amount">Difference</th>
          <th class="drawn">95% interval of the difference</th>
          <th>Verdict</th>
        </tr>
      </thead>
      <tbody>
        ${Object.entries(scores).map(([name, score]) => html`<${Score} name=${name} score=${score} />`)}
      </tbody>
    </table>
  </section>
`;

function Score({ name, score }) {
  const amount = (label, value, format) =>
    html`<td class="amount" data-label=${label}>${value === null ? "–" : format(name, value)}</td>`;
  const unscored = Object.values(score.unscored).reduce((sum, each) => sum + each, 0);
  const isFromFew = score.verdict === "unclear" && (score.low > 0 || score.high < 0);
  const isDrawn = score.low !== null && !(isCost(name) && score.before === 0 && score.after === 0);
  return html`<tr class=${score.verdict}>
    <th scope="row">
      ${visible(name)} ${score.modelJudged && html`<small class="tag">model-judged</small>`}
      ${isCost(name) && html`<small>less is better</small>`}
    </th>
    ${amount("Before", score.before, figure)}${amount("After", score.after, figure)}
    ${amount("Difference", score.difference, signed)}
    <td class="drawn">${isDrawn && html`<${Interval} name=${name} score=${score} />`}</td>
    <td class="verdict">
      <${Status} status=${score.verdict} />
      <small>${count(score.sessions, "session")}${unscored > 0 && `, ${number(unscored)} unscored`}</small>
      ${isFromFew && html`<small>too few of them differ</small>`}
    </td>
  </tr>`;
}

/** Each score has a scale of its own, with zero in the middle. */
function Interval({ name, score: { low, high, difference } }) {
  const reach = Math.max(Math.abs(low), Math.abs(high)) || 1;
  const place = (value) => 50 + (48 * value) / reach;
  return html`<div class="interval">
    <div aria-hidden="true">
      <i style=${{ left: `${place(low)}%`, width: `${place(high) - place(low)}%` }} />
      <b style=${{ left: `${place(difference)}%` }} />
    </div>
    <small>${signed(name, low)} to ${signed(name, high)}</small>
  </div>`;
}

/** One score of one trial: its baseline's, and its own if that differs. */
export function Shift({ trial, name }) {
  const [before, after, gained] = [trial.baselineScores[name], trial.scores[name], gain(trial, name)];
  return html`<span class=${classes("shift", gained > 0 && "better", gained < 0 && "worse")}
    >${single(name, before)}${after !== before && html` → <b>${single(name, after)}</b>`}</span
  >`;
}
