// The calls around a position, round by round, each with a bar for when it ran.

import { count, dollars, duration, number, tokens, visible } from "./format.js";
import { classes, Empty, html, Icon, useCurrentInSight } from "./ui.js";

const LONGEST_MS = 60_000;

const begin = (span) => Date.parse(span.startedAt);
const isWork = (span) => span.kind !== "question" && span.kind !== "timer";

/** In the order they began, but each tool under its agent, whose call is the first two parts of its own. */
function nested(spans) {
  const starts = new Map(spans.map((span) => [span.key, span.start]));
  const place = (span) => (span.kind === "tool" && starts.get(span.key.split(".", 2).join("."))) || span.start;
  return spans.toSorted((a, b) => place(a) - place(b));
}

/**
 * Maps a time to a share of the width, so that a night's wait does not flatten every bar. A stretch takes room only
 * while more calls are open than wait for an answer, and never more than `LONGEST_MS`.
 */
function scale(spans, end) {
  const works = spans.filter(isWork).map((span) => [begin(span), end(span)]);
  const waits = spans.filter((span) => !isWork(span)).map((span) => [begin(span), end(span)]);
  const times = [...new Set([...works, ...waits].flat())].sort((a, b) => a - b);
  const within = (stretches, time) => stretches.filter(([from, to]) => from < time && time <= to).length;
  const offsets = new Map();
  let total = 0;
  times.forEach((time, index) => {
    if (index && within(works, time) > within(waits, time)) total += Math.min(time - times[index - 1], LONGEST_MS);
    offsets.set(time, total);
  });
  return (time) => (100 * (offsets.get(time) ?? total)) / (total || 1);
}

export function Timeline({ info, outline: { spans, earlier, later, position }, current, onPick, seek }) {
  const list = useCurrentInSight(current?.start);
  if (!spans.length) return html`<${Empty}>No calls yet.<//>`;
  const now = ["running", "waiting"].includes(info.status) ? Date.now() : Date.parse(info.updatedAt);
  const end = (span) => (span.endedAt ? Date.parse(span.endedAt) : now);
  const share = scale(spans, end);
  const rows = nested(spans).map((span, index, ordered) => {
    const [from, to] = [share(begin(span)), share(end(span))];
    const status = span.status === "running" ? info.status : span.status;
    const style = classes("span", span.kind, status, span.start >= position && "ahead");
    return html`
      <li key=${span.start}>
        ${span.round !== ordered[index - 1]?.round && html`<h3>${span.phase}</h3>`}
        <button class=${style} aria-current=${span === current} onClick=${() => onPick(span)}>
          <${Icon} name=${span.kind} />
          <span class="name">
            ${visible(span.name)} ${span.item !== null && html` <small>#${span.item}</small>`}
            ${span.attempts > 1 && html` <small class="flag">${count(span.attempts, "attempt")}</small>`}
            ${status !== "completed" && html` <small class="flag">${status}</small>`}
          </span>
          <span class="bar"><i style=${{ left: `${from}%`, width: `${to - from}%` }} /></span>
          <span class="figure">${duration(end(span) - begin(span))}</span>
          <span class="detail">
            <span class="preview">${visible(span.preview)}</span>
            <span class="figure usage"
              >${tokens(span.usage) > 0 && `${number(tokens(span.usage))} tok ${dollars(span.usage.usd)}`}</span
            >
          </span>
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
