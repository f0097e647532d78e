// A backtest is a session whose state, once it has completed, is its report.

import { stateAt } from "../session/state.js";
import { number } from "../shared/format.js";
import { readPages, useLoad } from "../shared/loading.js";

export const BACKTEST = "scaffold:backtest";
export const OUTCOMES = ["failed", "blocked", "unanswered", "changed", "same"];

export const isCost = (name) => name === "cost" || name === "tokens";

export const isFinished = (info) => info.status === "completed";

export const readBacktests = (most) => readPages("sessions", { workflow: BACKTEST }, most);

/** `[report, error]`. A report never changes, so it is read once. */
export const useReport = (info) =>
  useLoad(async () => (isFinished(info) ? stateAt(info.id) : null), [isFinished(info)]);

export const outcomeCounts = ({ trials }) =>
  OUTCOMES.map((outcome) => [outcome, trials.filter((trial) => trial.outcome === outcome).length]).filter(
    ([, size]) => size,
  );

/** Two digits of a small value are kept, so that it never reads as zero. */
export function figure(name, value) {
  const size = Math.abs(value);
  const usual = name === "cost" ? (size < 1 ? 4 : 2) : size >= 100 ? 0 : name === "tokens" ? 1 : 2;
  const isTiny = size > 0 && size < 10 ** -usual;
  const digits = isTiny ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: usual };
  if (!isTiny && name !== "tokens") digits.minimumFractionDigits = usual;
  return `${value < 0 ? "−" : ""}${name === "cost" ? "$" : ""}${size.toLocaleString("en-US", digits)}`;
}

export const signed = (name, value) => `${value > 0 ? "+" : ""}${figure(name, value)}`;

/** One trial's score, which is often a whole number. */
export const single = (name, value) =>
  value == null ? "–" : name !== "cost" && Number.isInteger(value) ? number(value) : figure(name, value);

/** How much better a trial did than its baseline. It is 0 where either has no such score. */
export function gain(trial, name) {
  const [before, after] = [trial.baselineScores[name], trial.scores[name]];
  return before == null || after == null ? 0 : isCost(name) ? before - after : after - before;
}

/**
 * Failures, trials that lost on any score, those that stopped short, the other changed ones, and last the same.
 * Each score's loss is taken as a share of its largest change, so that no score outweighs another by its unit.
 */
export function worstFirst({ trials, scores }) {
  const names = Object.keys(scores).filter((name) => !isCost(name));
  const largest = names.map((name) => trials.reduce((most, trial) => Math.max(most, Math.abs(gain(trial, name))), 0));
  const sum = (values) => values.reduce((total, each) => total + each, 0);
  const ranked = trials.map((trial) => {
    const gains = names.map((name, index) => gain(trial, name) / (largest[index] || 1));
    const loss = sum(gains.filter((each) => each < 0));
    const rank = [trial.outcome === "failed" ? 0 : 1, loss, OUTCOMES.indexOf(trial.outcome), sum(gains)];
    return { trial, rank: [...rank, gain(trial, "cost"), gain(trial, "tokens")] };
  });
  ranked.sort((a, b) => a.rank.map((each, index) => each - b.rank[index]).find(Boolean) ?? 0);
  return ranked.map(({ trial }) => trial);
}
