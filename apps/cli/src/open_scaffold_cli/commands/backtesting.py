"""backtest."""

from __future__ import annotations

from typing import Annotated, Any

import typer

import open_scaffold
from open_scaffold import BacktestReport, Budget, InvalidInput, Judge, Runtime
from open_scaffold_cli import targets
from open_scaffold_cli.backtest_report import COSTS, print_plan, print_report
from open_scaffold_cli.files import json_or_text
from open_scaffold_cli.invoking import DONE, FAILED, command
from open_scaffold_cli.logs import without_failures
from open_scaffold_cli.options import Database, Json, ModeOption, Recordings, Target, pairs
from open_scaffold_cli.output import print_json, progress, remark
from open_scaffold_cli.stored import find_session, open_existing
from open_scaffold_cli.text import count

Several = list[str] | None


def _option(name: str, metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=help, **more)


@command
async def backtest(
    target: Target,
    score: Annotated[Several, _option("--score", "FILE[:NAME]", "A function of a case, or all in a file.")] = None,
    model: Annotated[Several, _option("--model", "[AGENT=]MODEL", "A model for every agent, or for one.")] = None,
    until: Annotated[str | None, _option("--until", "PHASE", "Stop and score on entering this phase.")] = None,
    against: Annotated[str | None, _option("--against", "TARGET", "Run the old code too, and compare with it.")] = None,
    session: Annotated[Several, _option("--session", "ID", "Try this session.")] = None,
    status: Annotated[Several, _option("--status", "S", "Try sessions with this status.")] = None,
    metadata: Annotated[Several, _option("--metadata", "KEY=VALUE", "Try sessions with this metadata.")] = None,
    limit: Annotated[int | None, _option("--limit", "N", "Try the latest N. Default: 100.", min=1)] = None,
    allow: Annotated[Several, _option("--allow", "NAME", "This step, tool or call may run for real.")] = None,
    reuse: Annotated[Several, _option("--reuse", "NAME", "It gets its logged result, whatever it is asked.")] = None,
    resample: Annotated[Several, _option("--resample", "NAME", "Its logged results are not used.")] = None,
    stand_in: Annotated[Several, _option("--stand-in", "NAME=FILE:FUNCTION", "Run this in its place.")] = None,
    answers: Annotated[str | None, _option("--answers", "reuse|FILE:FUNCTION", "Answer new questions.")] = None,
    repeat: Annotated[int, _option("--repeat", "N", "Trials for each session.", min=1)] = 1,
    concurrency: Annotated[int, _option("--concurrency", "N", "Sessions that are tried at once.", min=1)] = 8,
    budget_usd: Annotated[float | None, _option("--budget-usd", "X", "The most to spend in all.")] = None,
    budget_tokens: Annotated[int | None, _option("--budget-tokens", "N", "The most tokens to use in all.")] = None,
    into: Annotated[str, _option("--into", "ADDRESS", "The database for the trials and the report.")] = "backtests.db",
    plan: Annotated[bool, typer.Option("--plan", help="Call no model: say what is affected, and the cost.")] = False,
    fail_if_worse: Annotated[bool, typer.Option("--fail-if-worse", help="Exit with 1 if a score is worse.")] = False,
    mode: ModeOption = None,
    recordings: Recordings = None,
    database: Database = None,
    as_json: Json = False,
) -> int:
    """Only the model turns that differ are paid for. No step or tool runs unless you allow it, and the database is
    only read. Run it again after it was stopped, and it goes on where it was.

    Examples:
      scaffold backtest flows.py --plan
      scaffold backtest flows.py --score scores.py --until review
      scaffold backtest flows.py --score scores.py --model writer=anthropic:claude-haiku-5-5 --fail-if-worse
    """
    if fail_if_worse and (plan or not score):
        raise InvalidInput("--fail-if-worse needs scores to compare. Give --score, and leave out --plan.")
    loaded = targets.load(target)
    workflow = loaded.only()
    scores = {name: each for given in score or [] for name, each in _scores(given).items()}
    stand_ins = {name: _function(given) for name, given in pairs("--stand-in", stand_in).items()}
    labels = {key: json_or_text(text, f"The value of {key}") for key, text in pairs("--metadata", metadata).items()}
    filters = {key: each for key, each in {"status": status, "metadata": labels, "limit": limit}.items() if each}
    has_budget = budget_usd is not None or budget_tokens is not None
    settings = targets.runtime_options([loaded], mode=mode, recordings=recordings, database=database, read_only=True)
    async with open_existing(**settings) as runtime:
        with progress("Planning" if plan else "Backtesting") as advance, without_failures():
            report = await open_scaffold.backtest(
                workflow,
                runtime=runtime,
                scores=scores,
                sessions=await _selection(runtime, session, filters),
                until=until,
                model=_models(model or []),
                against=None if against is None else targets.load(against).named(workflow.name),
                allow=allow or (),
                reuse=reuse or (),
                resample=resample or (),
                stand_ins=stand_ins,
                answers=None if answers is None else "reuse" if answers == "reuse" else _function(answers),
                repeat=repeat,
                concurrency=concurrency,
                budget=Budget(usd=budget_usd, tokens=budget_tokens) if has_budget else None,
                into=into,
                plan=plan,
                on_progress=advance,
            )
    if as_json:
        print_json(report)
    else:
        print_plan(report) if plan else print_report(report, into)
    faults = _faults(report, runtime.mode == "playback") if fail_if_worse else []
    for fault in faults:
        remark(("✗ ", "red"), fault)
    return FAILED if faults else DONE


def _faults(report: BacktestReport, is_playback: bool) -> list[str]:
    """The trials that cannot be scored or played back are those that changed, so a check must not pass without them."""
    faults = []
    for name, score in report.scores.items():
        if name in COSTS:
            continue
        if score.verdict == "worse":
            faults.append(f"{name} is worse.")
        elif not score.sessions:
            faults.append(f"{name} could not be scored on any session.")
        elif score.unscored:
            faults.append(f"{name} could not be scored on {count(sum(score.unscored.values()), 'trial')}.")
    if is_playback and (failed := sum(trial.outcome == "failed" for trial in report.trials)):
        faults.append(f"{count(failed, 'trial')} failed in playback. If replies are missing, record with --mode auto.")
    return faults


async def _selection(runtime: Runtime, prefixes: Several, filters: dict[str, Any]) -> list[str] | dict[str, Any]:
    if prefixes and filters:
        raise InvalidInput(f"Choose the sessions by --session or by --{next(iter(filters))}, not by both.")
    return [(await find_session(runtime, prefix)).id for prefix in prefixes or []] or filters


def _models(given: list[str]) -> str | dict[str, str] | None:
    if len(given) == 1 and "=" not in given[0].partition(":")[0]:
        return given[0]
    return pairs("--model", given) or None


def _scores(target: str) -> dict[str, Any]:
    return targets.load_functions(target, also=lambda each: isinstance(each, Judge))


def _function(target: str) -> Any:
    found = targets.load_functions(target)
    if len(found) > 1:
        raise InvalidInput(f"{target} has several functions. Name one, such as {target}:{next(iter(found))}.")
    return next(iter(found.values()))
