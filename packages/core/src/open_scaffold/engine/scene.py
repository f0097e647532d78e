"""What a decision is made from, and what it comes to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from open_scaffold.domain.definitions.phases import Phase
from open_scaffold.domain.definitions.work import Work
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import ScaffoldError, WorkflowError, caused
from open_scaffold.domain.events import Payload
from open_scaffold.domain.values import load_at
from open_scaffold.engine.cursor import Cursor
from open_scaffold.engine.user_code import CallbackFault, callback, with_origin

T = TypeVar("T")


class Move(msgspec.Struct, frozen=True):
    """The next event, with the state that it leaves and the live error that it records, if any."""

    payload: Payload
    state: Any = None
    caused_by: str | None = None
    error: ScaffoldError | None = None


class Scene(msgspec.Struct, frozen=True):
    workflow: Workflow[Any]
    session_id: str
    cursor: Cursor
    state: Any
    clock: Callable[[], datetime]
    errors: Mapping[str, ScaffoldError]
    """By event id, the errors raised in this run. They still have their causes, which the log cannot hold."""
    model: str | None = None
    """Replaces every agent's model."""

    @property
    def now(self) -> datetime:
        return self.clock()

    @property
    def phase(self) -> Phase[Any]:
        return self.workflow.phases[self.cursor.phase or ""]

    def work(self, slot: int) -> Work[Any]:
        works = self.phase.works
        return works[slot % len(works)]

    def item(self, index: int | None) -> tuple[Any, ...]:
        """What to add to a callback's arguments: under `for_each` a fresh copy of the item, else nothing."""
        fanout = self.cursor.round.fanout
        if index is None or fanout is None:
            return ()
        return (load_at(fanout.items, fanout.shapes, index, self.workflow.known_types),)

    def call(self, name: str, function: Callable[..., T], *arguments: Any) -> T:
        """Call one of the phase's callbacks, so that whatever it raises is typed."""
        try:
            return callback(name, function, *arguments)
        except ScaffoldError as error:
            with_origin(error)
            raise
        except CallbackFault as fault:
            place = f"phase {self.cursor.phase!r}" if self.cursor.phase else f"workflow {self.workflow.name!r}"
            failure = WorkflowError(f"In {place}, {fault}", code="CALLBACK_FAILED")
            raise with_origin(caused(failure, fault.__cause__)) from fault.__cause__
