"""A backtest's own session in its database. It names the baselines while it runs, and then holds the report."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.tools import Tool
from open_scaffold.domain.definitions.work import Agent
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.engine.admin.sessions import Sessions
from open_scaffold.engine.backtest.memory import digest
from open_scaffold.engine.backtest.reports import BacktestReport
from open_scaffold.engine.backtest.settings import Settings, definitions_in
from open_scaffold.engine.log.journal import Journal, Log
from open_scaffold.engine.log.new_sessions import new_journal
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor

WORKFLOW = "scaffold:backtest"


def fingerprint(workflows: Sequence[Workflow[Any]], settings: Settings, *circumstances: Any) -> str:
    """A backtest that was killed goes on only under the same code and options, as its trials would not match others."""
    found = list(definitions_in(workflows))
    phases = (phase for each in found if isinstance(each, Workflow) for phase in each.phases.values())
    functions = [
        *(function for phase in phases for function in phase.functions()),
        *(each.run for each in found if isinstance(each, Tool)),
        *filter(callable, [*settings.stand_ins.values(), settings.answers]),
    ]
    files, constants = set(), []
    for function in functions:
        with suppress(TypeError, ValueError):
            inner = inspect.unwrap(getattr(function, "func", function))
            files.add(inspect.getsourcefile(inner) or "")
            constants.append(_constants_of(function, inner))
    sources = sorted(digest(Path(file).read_bytes()) for file in files if Path(file).is_file())
    agents = [each for each in found if isinstance(each, Agent)]
    texts = [
        repr(value)
        for each in agents
        for value in (each.model, each.prompt, each.system, each.options)
        if not callable(value)
    ]
    names = [sorted(each) for each in (settings.allow, settings.reuse, settings.resample, settings.stand_ins)]
    model = dict(settings.model) if isinstance(settings.model, Mapping) else settings.model
    options = (settings.until, model, settings.repeat, settings.answers == "reuse", names)
    return digest([each.name for each in found], sources, constants, texts, options, circumstances)


def _constants_of(function: Callable[..., Any], inner: Callable[..., Any]) -> list[str]:
    """Texts and numbers that a function is bound to. Its source file need not hold them, as with a prompt's file."""
    named = inspect.getclosurevars(inner)
    values = (
        *(value for _, value in sorted({**named.globals, **named.nonlocals}.items())),
        *(inner.__defaults__ or ()),
        *getattr(function, "args", ()),
        *getattr(function, "keywords", {}).values(),
    )
    return [repr(value) for value in values if isinstance(value, str | int | float)]


async def unfinished(log: Log, code: str) -> Journal | None:
    found = await Sessions(log).list(workflow=WORKFLOW, status="paused", metadata={"fingerprint": code}, limit=1)
    return await Journal.acquire(log, found[0].id) if found else None


async def exists(log: Log) -> bool:
    return bool(await Sessions(log).list(workflow=WORKFLOW, limit=1))


async def begin(log: Log, workflow: str, code: str, session_ids: list[str]) -> Journal:
    """It is paused until it has its report, so that no worker takes it."""
    journal = new_journal(log, WORKFLOW, ids.new_session()[:12], {"workflow": workflow, "fingerprint": code}, Cursor())
    journal.emit(ev.WorkflowStarted(WORKFLOW, session_ids, metadata=journal.info.metadata))
    journal.emit(ev.WorkflowPaused())
    await journal.commit()
    return journal


async def give_up(journal: Journal, error: ScaffoldError) -> None:
    """Its trials are of no use, so the next backtest must not go on from them."""
    journal.emit(ev.WorkflowResumed())
    journal.emit(ev.WorkflowFailed(error.to_dict()))
    await journal.commit()


async def finish(journal: Journal, report: BacktestReport) -> None:
    for payload in (
        ev.WorkflowResumed(),
        ev.StateUpdated(msgspec.to_builtins(report), source="start"),
        ev.WorkflowCompleted(),
    ):
        journal.emit(payload)
    await journal.commit()
