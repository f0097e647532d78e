"""What a decision is made from, and what it comes to."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar

import attrs
import msgspec

from open_scaffold.domain.definitions.phases import Phase
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import ScaffoldError, WorkflowError, caused
from open_scaffold.domain.events import Payload
from open_scaffold.domain.values import load_at
from open_scaffold.engine.machine.cursor import Call, Cursor, Outcome
from open_scaffold.engine.machine.user_code import CallbackFault, callback, with_origin

T = TypeVar("T")


class Decision(msgspec.Struct, frozen=True):
    """The next event, with the state that it leaves and the live error that it records, if any."""

    payload: Payload
    state: Any = None
    caused_by: str | None = None
    error: ScaffoldError | None = None


@attrs.frozen
class WorkKind:
    """All that the engine knows of one kind of work. The table of them is in `engine/calls/kinds.py`."""

    call: Callable[..., Call]
    """Its record in the cursor."""
    start: Callable[[DecisionContext, Any], Decision]
    """Gives the event that starts a call, for the first time or again."""
    run: Callable[[Any, Any], Awaitable[Decision]]
    """Given the session and the call, makes one attempt, and gives the event that says how it went."""
    apply: Callable[[DecisionContext, Outcome, Any], object] | None = None
    """Writes a result to the draft. It is None for work that no phase runs directly."""


class DecisionContext(msgspec.Struct, frozen=True):
    """A session at one moment, beside its workflow's code."""

    workflow: Workflow[Any]
    kinds: Mapping[str, WorkKind]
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

    def work(self, call: Call) -> Any:
        """The agent, step or subflow that a call belongs to."""
        works = self.phase.works
        return works[call.slot % len(works)]

    def item(self, call: Call) -> tuple[Any, ...]:
        """What to add to a callback's arguments: under `for_each` a fresh copy of the item, else nothing."""
        fanout = self.cursor.round.fanout
        if call.item is None or fanout is None:
            return ()
        return (load_at(fanout.items, fanout.shapes, call.item, self.workflow.known_types),)

    def arguments(self, call: Call) -> tuple[Any, ...]:
        """What the work's functions of the state are called with."""
        return (self.state, *self.item(call))

    def callback(self, name: str, function: Callable[..., T], *arguments: Any) -> T:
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
