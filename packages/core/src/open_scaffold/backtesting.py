"""`backtest`: would the new code have done better?"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from anyio import to_thread

from open_scaffold.api import or_default
from open_scaffold.domain.definitions.checks import check_count, check_instance
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import InvalidInput
from open_scaffold.domain.usage import Budget
from open_scaffold.domain.values import plain
from open_scaffold.engine.backtest.baselines import Selection
from open_scaffold.engine.backtest.reports import COSTS, BacktestReport
from open_scaffold.engine.backtest.running import INTO_IS_SOURCE, Backtest, OnProgress
from open_scaffold.engine.backtest.scores import Judge, Score
from open_scaffold.engine.backtest.settings import Answers, Purse, Settings
from open_scaffold.engine.backtest.trials import Bench
from open_scaffold.engine.runtime import Runtime
from open_scaffold.layers.database import database_file, is_same_database
from open_scaffold.layers.recording_folder import RecordingFolder
from open_scaffold.layers.runtime import open_runtime
from open_scaffold.services.results import unwrap


async def backtest(
    workflow: Workflow[Any],
    *,
    runtime: Runtime | None = None,
    scores: Mapping[str, Score] | None = None,
    sessions: Selection = None,
    until: str | None = None,
    model: str | Mapping[str, str] | None = None,
    against: Workflow[Any] | None = None,
    allow: Iterable[str] = (),
    reuse: Iterable[str] = (),
    resample: Iterable[str] = (),
    stand_ins: Mapping[str, Callable[..., Any]] | None = None,
    answers: Answers = None,
    repeat: int = 1,
    concurrency: int = 8,
    budget: Budget | None = None,
    into: str | os.PathLike[str] = "backtests.db",
    plan: bool = False,
    on_progress: OnProgress | None = None,
) -> BacktestReport:
    """Run stored sessions again under today's code, paying only for the model turns that differ, and compare.

    It causes no effect that it was not given leave for, and writes nothing to the runtime's database. Called again
    after it was killed, with the same code and options, it goes on where it was.

    Args:
        workflow: Today's code.
        runtime: It holds the stored sessions, the baselines, and has the providers. By default it is the default one.
        scores: By name, functions of a `Case`, sync or async, that give a bool or a number, of which more is better; or
            what `judge` gives. Cost and tokens are always compared.
        sessions: Ids, or a dict of the filters of `sessions.list`. By default, the workflow's latest 100 that have
            ended.
        until: Baseline and trial are cut where they first enter this phase, and are scored there.
        model: One model for every agent, or a dict of one for each agent's name.
        against: The old workflow, to run as a second arm. The two arms are then compared, and not trial and baseline.
        allow: The steps, tools and calls that may run for real where the baseline has no result for them; and the
            agents whose model runs tools by itself.
        reuse: The steps, tools and calls that get their logged result whatever they are asked.
        resample: The agents that are called even for a request that the baseline sent, and the steps, tools and calls
            whose logged results are void because their code has changed.
        stand_ins: By name, functions that run in place of steps, tools or calls that the baseline has no result for.
        answers: For a question that the baseline did not ask on the same state: "reuse", for the person's answer to a
            like one, or a function of the `InputRequest`. Without it, the trial ends as unanswered.
        repeat: How many trials each session gets.
        concurrency: How many sessions are tried at once.
        budget: The most that the whole backtest may spend. Trials that need a model after that end as blocked.
        into: The database for the baselines' copies, the trials and the report.
        plan: Call no model and run nothing: say only which sessions are affected, where, and roughly at what cost.
        on_progress: `on_progress(done, total)` counts trials.
    """
    for name, given in (("workflow", workflow), ("against", against or workflow)):
        if not isinstance(given, Workflow) or given.name != workflow.name:
            raise InvalidInput(f"{name} must be a workflow, and both arms must have one name; not {given!r:.80}.")
    check_count("backtest", "repeat", repeat)
    check_count("backtest", "concurrency", concurrency)
    check_instance("backtest", "budget", budget, Budget)
    check_instance("backtest", "until", until, str)
    if not (on_progress is None or callable(on_progress)):
        raise InvalidInput(f"on_progress takes a function, not {on_progress!r:.80}.")
    models = list(model.values()) if isinstance(model, Mapping) else [] if model is None else [model]
    if not all(isinstance(each, str) for each in [*models, *(model if isinstance(model, Mapping) else ())]):
        raise InvalidInput(f"model takes a model string, or a dict of agents' names and those, not {model!r:.80}.")
    if not isinstance(sessions, Mapping | None):
        sessions = _texts("sessions", sessions, "ids, or a dict of the filters of list")
    if not (answers in (None, "reuse") or callable(answers)):
        raise InvalidInput(f"answers takes 'reuse', or a function of the question, not {answers!r:.80}.")
    settings = Settings(
        until=until,
        model=model,
        allow=frozenset(_texts("allow", allow)),
        reuse=frozenset(_texts("reuse", reuse)),
        resample=frozenset(_texts("resample", resample)),
        stand_ins=_functions("stand_ins", stand_ins),
        answers=answers,
        repeat=repeat,
        plan=plan,
    )
    if taken := sorted(set(_functions("scores", scores)) & set(COSTS)):
        raise InvalidInput(f"The score {taken[0]!r} is always there. Give yours another name.")
    async with or_default(runtime, read_only=True) as source:
        if await is_same_database(source._database, into):
            raise InvalidInput(INTO_IS_SOURCE)
        for each in [*models, *(score.model for score in (scores or {}).values() if isinstance(score, Judge))]:
            if source.mode != "playback" and not plan:
                unwrap(source.providers.resolve(each))
        async with open_runtime(":memory:" if plan else into) as own:
            keeps_recordings = source.mode == "auto" and isinstance(source.recorder, RecordingFolder)
            bench = Bench(source._resources, own._resources, Purse(budget), keeps_recordings)
            running = Backtest(workflow, against, settings, scores or {}, bench, concurrency, on_progress)
            address = await to_thread.run_sync(database_file, source._database) or source._database
            return await running.run(plain(sessions, "sessions"), str(address), source.model)


def _texts(option: str, given: Iterable[str], wanted: str = "a list of names") -> list[str]:
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for wrong in (each for each in texts if not isinstance(each, str)):
        raise InvalidInput(f"{option} takes {wanted}, not {wrong!r:.80}.")
    return texts


def _functions(option: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(given, Mapping | None) or not all(
        isinstance(name, str) and (callable(each) or (option == "scores" and isinstance(each, Judge)))
        for name, each in (given or {}).items()
    ):
        raise InvalidInput(f"{option} takes a dict of names and functions, not {given!r:.80}.")
    return dict(given or {})
