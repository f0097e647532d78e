"""Choosing a backtest's baselines, and checking them before any model is paid."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import attrs

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import InvalidInput, ScaffoldError, StoreError, describe, suggest
from open_scaffold.domain.session import ENDED
from open_scaffold.engine.admin.sessions import Sessions
from open_scaffold.engine.backtest.logs import Case, StoredLog, case_of, read_family
from open_scaffold.engine.backtest.memory import Memory
from open_scaffold.engine.log.journal import Log
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold

DEFAULT_SESSIONS = 100

Selection = Sequence[str] | Mapping[str, Any] | None


async def select(sessions: Sessions, workflow: Workflow[Any], selection: Selection) -> list[str]:
    if selection is None or isinstance(selection, Mapping):
        statuses = [*ENDED, *(["waiting"] if workflow.style == "chat" else [])]  # A chat never ends.
        filters: dict[str, Any] = {"workflow": workflow.name, "status": statuses, "limit": DEFAULT_SESSIONS}
        filters.update(selection or {})
        if unknown := sorted(filters.keys() - (known := inspect.signature(sessions.list).parameters.keys())):
            raise InvalidInput(
                f"sessions takes the filters of list, and {unknown[0]!r} is none. {suggest(unknown[0], known)}"
            )
        selection = [info.id for info in await sessions.list(**filters)]
    if not selection:
        fix = "Check the database, and sessions=: by default only those that have ended count."
        raise InvalidInput(f"No session of {workflow.name!r} matches. {fix}")
    return list(dict.fromkeys(selection))


@attrs.define
class Baselines:
    """Reads stored sessions, and keeps why some cannot be used."""

    log: Log
    workflow: Workflow[Any]
    until: str | None
    unreadable: dict[str, str] = attrs.field(factory=dict, init=False)
    names: dict[str, set[str]] = attrs.field(factory=lambda: {"agents": set(), "others": set()}, init=False)
    """Those of the work that a function, toolset or child named, which no definition need show."""

    async def read(self, id: str) -> tuple[list[StoredLog], Case] | None:
        with self._noting_faults(id):
            family = await read_family(self.log, id)
            if family[0].info.workflow != self.workflow.name:
                raise InvalidInput(f"Session {id} runs {family[0].info.workflow!r}, not {self.workflow.name!r}.")
            return family, case_of(self.workflow, family[0], self.until)
        return None

    def makes_sense(self, family: list[StoredLog]) -> bool:
        """Folding a log is a fifth of a trial's work, so this is asked only once the change would be blamed."""
        with self._noting_faults(family[0].info.id):
            Memory(self.workflow, family)
            for member in family[1:]:
                reduce(fold, member.events, Cursor())
            return True
        return False

    def note_names(self, family: list[StoredLog]) -> None:
        for member in family:
            for event in member.events:
                if isinstance(payload := event.payload, ev.ToolCalled):
                    self.names["others"].add(payload.tool)
                elif isinstance(payload, ev.AgentStarted) and (member.path or ids.depth_of(payload.call) > 1):
                    self.names["agents"].add(payload.agent)
                elif isinstance(payload, ev.StepStarted) and (member.path or ids.depth_of(payload.call) > 1):
                    self.names["others"].add(payload.step)

    @contextmanager
    def _noting_faults(self, id: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, StoreError) and error.retryable and error.code != "STORE_DAMAGED":
                raise  # The database is down, which is no fault of this session.
            why = describe(error)
            self.unreadable[id] = why if isinstance(error, ScaffoldError) else f"Its log makes no sense: {why}"
