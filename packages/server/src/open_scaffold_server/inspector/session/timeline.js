// The calls around a position, round by round, each with a bar for when it ran.

import { brief, count, dollars, duration, number, tokens, visible } from "../shared/format.js";
import { classes, Empty, html, Icon, useCurrentInSight } from "../shared/ui.js";

const LONGEST_MS = 60_000;

const isWork = (span) => !["question", "timer", "signal"].includes(span.kind);

const notes = ({ fallback, rejections, summaries }) =>
  [
    fallback && `by ${visible(fallback)}`,
    rejections > 0 && `${rejections} rejected`,
    summaries > 0 && `${number(summaries)} ${summaries > 1 ? "summaries" : "summary"}`,
  ]
    .filter(Boolean)
    .join(" · ");

/** In the order they began, but each under the call that it lies within. */
function nested(spans) {
  const place = (span) => [...span.lineage, span.start];
  return spans.toSorted((a, b) => {
    const [left, right] = [place(a), place(b)];
    const parting = left.findIndex((start, depth) => start !== right[depth]);
    return parting < 0 ? -1 : left[parting] - (right[parting] ?? -1);
  });
}

/**
 * Maps a time to a share of the width, so that a night's wait does not flatten every bar. A stretch takes room only
 * while some call is at work, and never more than `LONGEST_MS`.
 */
function scale(spans, periods) {
  const works = spans.filter(isWork).flatMap(periods);
  const times = [...new Set(spans.flatMap(periods).flat())].sort((a, b) => a - b);
  const isBusy = (time) => works.some(([from, to]) => from < time && time <= to);
  const offsets = new Map();
  let total = 0;
  times.forEach((time, index) => {
    if (index && isBusy(time)) total += Math.min(time - times[index - 1], LONGEST_MS);
    offsets.set(time, total);
  });
  return (time) => (100 * (offsets.get(time) ?? total)) / (total || 1);
}

export function Timeline({ info, outline: { spans, earlier, later, position, style: made }, current, onPick, seek }) {
  const list = useCurrentInSight(current?.start, info.status === "running" && position === info.length);
  if (!spans.length) return html`<${Empty}>No calls yet.<//>`;
  const now = ["running", "waiting"].includes(info.status) ? Date.now() : Date.parse(info.updatedAt);
  const periods = (span) => span.periods.map(({ start, end }) => [Date.parse(start), end ? Date.parse(end) : now]);
  const share = scale(spans, periods);
  const bar = ([from, to]) => html`<i style=${{ left: `${share(from)}%`, width: `${share(to) - share(from)}%` }} />`;
  const rows = nested(spans).map((span, index, ordered) => {
    const status = span.status === "running" ? info.status : span.status;
    const style = classes("span", span.kind, status, span.start >= position && "ahead");
    return html`
      <li key=${span.start}>
        ${made !== "function" && span.round !== ordered[index - 1]?.round && html`<h3>${span.phase}</h3>`}
        <button
          class=${style}
          style=${{ "--depth": `${span.lineage.length}` }}
          aria-current=${span === current}
          onClick=${() => onPick(span)}
        >
          <${Icon} name=${span.kind} />
          <span class="name">
            ${visible(span.name)}${span.arguments !== null && html`<small>(${brief(span.arguments, 24)})</small>`}
            ${span.item !== null && html` <small>#${span.item}</small>`}
            ${span.attempts > 1 && html` <small class="flag">${count(span.attempts, "attempt")}</small>`}
            ${status !== "completed" && html` <small class="flag">${status}</small>`}
          </span>
          <span class="bar">${periods(span).map(bar)}</span>
          <span class="figure">${duration(periods(span).reduce((sum, [from, to]) => sum + to - from, 0))}</span>
          <span class="detail">
            <span class=${classes("preview", status === "running" && "growing")}
              ><span>${visible(span.preview)}</span></span
            >
            <span class="figure usage"
              >${tokens(span.usage) > 0 && `${number(tokens(span.usage))} tok ${dollars(span.usage.usd)}`}</span
            >
          </span>
          ${notes(span) && html`<small class="detail">${notes(span)}</small>`}
        </button>
      </li>
    `;
  });
  return html`
    ${earlier > 0 && html`<button class="link more" onClick=${() => seek(spans[0].start)}>${count(earlier, "earlier call")}</button>`}
    <ol class="timeline" ref=${list}>
      ${rows}
    </ol>
    ${later > 0 && html`<button class="link more" onClick=${() => seek(spans.at(-1).start + 1)}>${count(later, "later call")}</button>`}
  `;
}
