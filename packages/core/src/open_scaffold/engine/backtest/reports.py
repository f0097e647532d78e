"""What a backtest found."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from open_scaffold.domain.usage import Usage
from open_scaffold.engine.backtest.comparing import Outcome
from open_scaffold.engine.backtest.intervals import FEWEST_DIFFERENCES, differences_of, paired_interval

COSTS = ("cost", "tokens")


class Trial(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """One stored session, run again. Both logs are in the backtest's own database."""

    session_id: str
    trial_id: str
    outcome: Outcome
    diverged_at: int | None = None
    """The position in the baseline of the first difference."""
    reason: str | None = None
    """That difference; or why the trial is blocked or unanswered, or failed."""
    scores: dict[str, float | None] = {}
    """None for one that could not be scored. `cost` and `tokens` are always among them."""
    baseline_scores: dict[str, float | None] = {}
    """With `against`, those of that workflow's trial."""
    against_id: str | None = None
    assumed: int = 0
    """How many of its answers came from `answers=`, and not from a person."""
    spent: Usage = Usage()
    """What its live calls used. In a plan, what its baseline used from the first difference on."""


class ScoreSummary(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """One score over all the sessions. Each session, with its repeats, is one observation."""

    before: float | None
    after: float | None
    difference: float | None
    """These three are None, as are the interval's ends, where no session could be scored."""
    low: float | None
    high: float | None
    """The ends of the paired 95% interval of the difference."""
    verdict: Literal["better", "worse", "unclear"]
    """More is better, except for `cost` and `tokens`."""
    sessions: int
    unscored: dict[str, int] = {}
    """How many trials could not be scored, by the option that would score them."""
    model_judged: bool = False


class BacktestReport(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """What `backtest` gives. It is also the state of the session `id` in the backtest's database."""

    id: str
    workflow: str
    trials: list[Trial]
    scores: dict[str, ScoreSummary]
    spent: Usage
    """By live calls and judges. In a plan, roughly what the run would spend."""
    unreadable: dict[str, str] = {}
    """The sessions that were left out, and why."""
    plan: bool = False


def summary_of(
    name: str,
    trials: Sequence[Trial],
    failed: Collection[str] = (),
    remedies: Mapping[tuple[str, str], str] = {},
    *,
    model_judged: bool = False,
) -> ScoreSummary:
    """`failed` has the trials that failed where their baseline did not. Each counts as 0, or the worst that was seen.

    `remedies` says, by a trial's id and a score's name, what would give a score that is missing.
    """
    seen = [each for trial in trials for each in (trial.scores[name], trial.baseline_scores[name]) if each is not None]
    is_cost, worst = name in COSTS, min([0.0, *seen])
    by_session: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    unscored: Counter[str] = Counter()
    for trial in trials:
        before, after = trial.baseline_scores[name], trial.scores[name]
        if before is not None and trial.trial_id in failed:  # Failing early must not pass for a saving.
            after = max(before, after or 0) if is_cost else worst
        if before is None or after is None:
            unscored[remedies[trial.trial_id, name]] += 1
        else:
            by_session[trial.session_id].append((before, after))
    pairs = [
        (statistics.fmean(a for a, _ in each), statistics.fmean(b for _, b in each)) for each in by_session.values()
    ]
    summary = ScoreSummary(
        before=None,
        after=None,
        difference=None,
        low=None,
        high=None,
        verdict="unclear",
        sessions=len(pairs),
        unscored=dict(unscored),
        model_judged=model_judged,
    )
    if not pairs:
        return summary
    before, after = (statistics.fmean(each) for each in zip(*pairs, strict=True))
    low, high = paired_interval(pairs, is_share=not is_cost and set(seen) <= {0, 1})
    differences = differences_of(pairs)
    summary = replace(summary, before=before, after=after, difference=statistics.fmean(differences), low=low, high=high)
    if low <= 0 <= high or sum(map(bool, differences)) < FEWEST_DIFFERENCES:
        return summary
    return replace(summary, verdict="better" if (low > 0) != is_cost else "worse")
