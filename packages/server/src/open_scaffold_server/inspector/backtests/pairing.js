// Finds the matching places in two runs of one session. Their positions differ, but their rounds and calls' ids agree.

import { stateAt } from "../session/state.js";
import { get, ownPath, sessionPath } from "../shared/api.js";
import { diff } from "../shared/json.js";

const outlineAt = ({ id }, position, limit) => get(ownPath(id, "/outline"), { position, limit });

/** How many rounds a path has, in all or in one phase. */
const rounds = (path, phase) => path.reduce((sum, each) => sum + (!phase || each.target === phase ? each.count : 0), 0);

/** The first position whose outline passes `test`, or null. It is found by halving, as a log may be long. */
async function firstPosition(info, test) {
  let [low, high] = [0, info.length + 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(await outlineAt(info, middle, 1))) high = middle;
    else low = middle + 1;
  }
  return low > info.length ? null : low;
}

/** `{outline, span}` of the innermost call at a position, or else of the next one. */
export async function callAt(info, position) {
  const outline = await outlineAt(info, Math.min(position + 1, info.length));
  const { spans } = outline;
  const span =
    spans.findLast(({ start, stop }) => start <= position && position < stop) ??
    spans.find(({ start }) => start > position) ??
    spans.at(-1);
  return { outline, span };
}

/** `{outline, span}` of this run's call in the place of another run's. There is no span if it never got that far. */
export async function counterpart(info, other) {
  let outline = await outlineAt(info, Math.min(other?.start ?? 0, info.length));
  if (!other) return { outline, span: outline.spans[0] };
  const isSame = ({ key }) => key === other.key;
  if ((outline.earlier || outline.later) && !outline.spans.some(isSame)) {
    const entered = await firstPosition(info, ({ path }) => rounds(path) >= other.round);
    outline = await outlineAt(info, entered ?? info.length, 1000);
  }
  const { spans } = outline;
  const span =
    spans.find(isSame) ??
    spans.find(({ round, kind }) => round === other.round && kind === other.kind) ??
    spans.find(({ round }) => round >= other.round);
  return { outline, span };
}

/** How the states differ. Where the trial was cut short, both are taken as they entered the `phase` that it ended in. */
export async function stateChanges(before, trial) {
  const { phase, path, style } = await outlineAt(trial, trial.length, 1);
  const hasEntered = (outline) => rounds(outline.path, phase) >= rounds(path, phase);
  const isCut = trial.status === "aborted" && style === "phases" && phase;
  const cuts = isCut ? await Promise.all([before, trial].map((info) => firstPosition(info, hasEntered))) : [null];
  const [left, right] = cuts[0] === null ? [] : cuts;
  const states = await Promise.all([stateAt(before.id, left), stateAt(trial.id, right)]);
  return { changes: diff(...states), phase: cuts[0] !== null && phase };
}

/** What an agent was first sent: the model, the system prompt and the messages. Other calls give null. */
export async function firstRequest({ id }, span) {
  if (span?.kind !== "agent") return null;
  const { events } = await get(ownPath(id, "/span"), { key: span.key, start: span.start, stop: span.stop });
  const started = events.find(({ name }) => name === "agent:started");
  if (!started) return null;
  return { model: started.payload.model, ...(await get(sessionPath(id, "/prompt"), { position: started.position })) };
}
