"""A backtest's report, and its plan, for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from open_scaffold import BacktestReport, ScoreSummary, Trial, Usage
from open_scaffold_cli.options import command_line
from open_scaffold_cli.output import print_table, say
from open_scaffold_cli.text import brief, count, joined, short_id, usage_text

COSTS = ("cost", "tokens")

_OUTCOMES = {"same": "", "changed": "cyan", "blocked": "yellow", "unanswered": "yellow", "failed": "red"}
_VERDICTS = {"better": "green", "worse": "red", "unclear": "dim"}
_MOST_LISTED = 20


def print_report(report: BacktestReport, into: str) -> None:
    say((_tally(report.trials), "bold"))
    shown = {name: each for name, each in report.scores.items() if name not in COSTS or each.before or each.after}
    if shown:
        say()
        print_table(("", "before", "after", "difference", "95% interval", ""), [_row(*each) for each in shown.items()])
    unscored = {pair: None for each in report.scores.values() for pair in each.unscored.items()}
    for remedy, number in unscored:
        say((f"{count(number, 'trial')} could not be scored. That takes {_as_options(remedy)}.", "yellow"))
    if assumed := sum(trial.assumed for trial in report.trials):
        say((f"Assumed, and not given by a person: {count(assumed, 'answer')}.", "yellow"))
    _list([trial for trial in report.trials if trial.outcome not in ("same", "changed") or _lacks_score(trial)], report)
    say(f"\nThis backtest spent {_spending(report.spent)}.")
    say(("See each trial with: ", "dim"), command_line("serve", database=into))


def print_plan(report: BacktestReport) -> None:
    affected = [trial for trial in report.trials if trial.outcome != "same"]
    say((f"{len(affected):,} of {count(len(report.trials), 'session')} would be affected.", "bold"))
    _list(affected, report)
    say(f"\nAs a rough cost: from the first difference on, the baselines used {_spending(report.spent)}.")


def _tally(trials: Sequence[Trial]) -> str:
    sessions, outcomes = len({trial.session_id for trial in trials}), Counter[str](trial.outcome for trial in trials)
    whole = count(sessions, "session") + ("" if sessions == len(trials) else f", {count(len(trials), 'trial')}")
    notes = {"same": " (no model called)"}
    return f"{whole}: " + joined(
        *(f"{outcomes[each]:,} {each}{notes.get(each, '')}" for each in _OUTCOMES if outcomes[each])
    )


def _row(name: str, score: ScoreSummary) -> list[str | tuple[str, str]]:
    def number(value: float | None, signed: bool = False) -> str:
        if value is None:
            return "-"
        sign = "-" if value < 0 else "+" if signed else ""
        return sign + {"cost": "${:,.4f}", "tokens": "{:,.0f}"}.get(name, "{:,.2f}").format(abs(value))

    label = f"{name} per session" if name in COSTS else f"{name} (model-judged)" if score.model_judged else name
    interval = "-" if score.low is None else f"{number(score.low, True)} to {number(score.high, True)}"
    figures = number(score.before), number(score.after), number(score.difference, True)
    return [label, *figures, interval, (score.verdict, _VERDICTS[score.verdict])]


def _list(trials: Sequence[Trial], report: BacktestReport) -> None:
    rows: list[list[str | tuple[str, str]]] = [
        [
            (trial.outcome, _OUTCOMES[trial.outcome]),
            short_id(trial.session_id),
            _where(trial),
            brief(trial.reason or "", 300),
        ]
        for trial in trials
    ]
    rows += [[("unreadable", "red"), short_id(id), "", brief(why, 300)] for id, why in report.unreadable.items()]
    if rows:
        say()
        print_table((), rows[:_MOST_LISTED])
    if len(rows) > _MOST_LISTED:
        say((f"… and {len(rows) - _MOST_LISTED:,} more, which --json lists.", "dim"))


def _where(trial: Trial) -> str:
    return "" if trial.diverged_at is None else f"at {trial.diverged_at}"


def _lacks_score(trial: Trial) -> bool:
    return None in trial.scores.values()


def _spending(usage: Usage) -> str:
    return usage_text(usage) or "nothing"


def _as_options(remedy: str) -> str:
    for keyword, option in (
        ("stand_ins", "stand-in"),
        ("budget", "budget-usd"),
        *((each, each) for each in ("allow", "reuse", "answers")),
    ):
        remedy = remedy.replace(f"{keyword}=", f"--{option}")
    return remedy
