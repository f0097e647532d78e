"""A backtest's own session in its database. It names the baselines while it runs, and then holds the report."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.tools import Tool
from open_scaffold.domain.definitions.work import Agent
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.engine.admin.sessions import Sessions
from open_scaffold.engine.backtest.memory import digest
from open_scaffold.engine.backtest.reports import BacktestReport
from open_scaffold.engine.backtest.settings import Settings, definitions_in
from open_scaffold.engine.log.journal import Journal, Log
from open_scaffold.engine.log.new_sessions import new_journal
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor

WORKFLOW = "scaffold:backtest"


def fingerprint(workflows: Sequence[Workflow[Any]], settings: Settings, selection: Any) -> str:
    """A backtest that was killed goes on only under the same code and options, as its trials would not match others."""
    found = list(definitions_in(workflows))
    phases = (phase for each in found if isinstance(each, Workflow) for phase in each.phases.values())
    tools = (each.run for each in found if isinstance(each, Tool))
    files = set()
    for function in (*(function for phase in phases for function in phase.functions()), *tools):
        with suppress(TypeError):
            files.add(inspect.getsourcefile(inspect.unwrap(getattr(function, "func", function))) or "")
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
    options = (settings.until, model, settings.repeat, settings.answers is None, names)
    return digest([each.name for each in found], sources, texts, options, selection)


async def unfinished(log: Log, code: str) -> Journal | None:
    found = await Sessions(log).list(workflow=WORKFLOW, status="paused", metadata={"fingerprint": code}, limit=1)
    return await Journal.acquire(log, found[0].id) if found else None


async def begin(log: Log, workflow: str, code: str, session_ids: list[str]) -> Journal:
    """It is paused until it has its report, so that no worker takes it."""
    journal = new_journal(log, WORKFLOW, ids.new_session()[:12], {"workflow": workflow, "fingerprint": code}, Cursor())
    journal.emit(ev.WorkflowStarted(WORKFLOW, session_ids, metadata=journal.info.metadata))
    journal.emit(ev.WorkflowPaused())
    await journal.commit()
    return journal


async def finish(journal: Journal, report: BacktestReport) -> None:
    for payload in (
        ev.WorkflowResumed(),
        ev.StateUpdated(msgspec.to_builtins(report), source="start"),
        ev.WorkflowCompleted(),
    ):
        journal.emit(payload)
    await journal.commit()
