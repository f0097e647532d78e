"""What a decision is made from, and what it comes to."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any, Protocol, TypeVar

import attrs
import msgspec

from open_scaffold.domain.definitions.phases import Phase
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import ScaffoldError, WorkflowError, caused
from open_scaffold.domain.events import Payload
from open_scaffold.domain.values import load_at
from open_scaffold.engine.machine.cursor import Cursor, Outcome
from open_scaffold.engine.machine.histories import KnownHistories
from open_scaffold.engine.machine.open_calls import Call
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
    """How one kind of work is started, run and applied. The table of them is in `engine/calls/kinds.py`."""

    start: Callable[[DecisionContext, Any], Decision]
    """Gives the event that starts a call, for the first time or again."""
    run: Callable[[Any, Any], Awaitable[Decision]] | None = None
    """Given the session and the call, makes one attempt, and gives how it went. It is None for what only waits."""
    apply: Callable[[DecisionContext, Outcome, Any], object] | None = None
    """Writes a result to the draft. It is None for work that no phase runs directly."""


class Claim(Protocol):
    """What a running function brings to one of its durable calls, and the log cannot hold."""

    @property
    def work(self) -> Any: ...
    @property
    def arguments(self) -> tuple[Any, ...]: ...
    @property
    def input(self) -> Any: ...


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
    model: Callable[[str], str | None] = lambda agent: None
    """Gives the model that replaces an agent's own, if any."""
    claims: Mapping[str, Claim] = {}
    histories: KnownHistories = msgspec.field(default_factory=KnownHistories)

    @property
    def now(self) -> datetime:
        return self.clock()

    @property
    def phase(self) -> Phase[Any]:
        return self.workflow.phases[self.cursor.phase or ""]

    def work(self, call: Call) -> Any:
        """The agent, step or subflow that a call belongs to, or what a durable call waits for."""
        if claim := self._claim(call):
            return claim.work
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
        claim = self._claim(call)
        return claim.arguments if claim else (self.state, *self.item(call))

    def input(self, call: Call) -> Any:
        """What an agent is given beside its own prompt, or in place of one."""
        if claim := self._claim(call):
            return claim.input
        return None if self.work(call).prompt is not None else next(iter(self.item(call)), self.cursor.input)

    def _claim(self, call: Call) -> Claim | None:
        if call.owner is None:
            return None
        return self.claims.get(call.owner) if call.of_agent else self.claims[call.id]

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
