"""Running a child session for its parent: what the child shows goes up, and answers and pauses go down."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
import attrs
from msgspec.structs import replace
from returns.result import Result

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.work import Subflow
from open_scaffold.domain.errors import (
    BudgetExceeded,
    CannotResume,
    ScaffoldError,
    SessionBusy,
    SessionFinished,
    SessionNotFound,
    WorkflowError,
    caused,
)
from open_scaffold.domain.results import WorkflowResult
from open_scaffold.domain.session import Letter, Status
from open_scaffold.domain.state import to_json
from open_scaffold.domain.values import load_value
from open_scaffold.engine import inbox
from open_scaffold.engine.budgets import raised_budget
from open_scaffold.engine.cursor import ChildCall
from open_scaffold.engine.opening import Order
from open_scaffold.engine.scene import Move
from open_scaffold.engine.session import Driver, Session
from open_scaffold.engine.tasks import Wakeup
from open_scaffold.services.results import unwrap

if TYPE_CHECKING:
    from open_scaffold.engine.runtime import Runtime

Interpret = Callable[["Runtime", Order], Awaitable[Result[WorkflowResult[Any], ScaffoldError]]]

_SHOWN = (ev.TextDelta, ev.ThinkingDelta, ev.InputRequested, ev.Progress, ev.Emitted)
_MILESTONES = (
    *(ev.StepCompleted, ev.AgentCompleted, ev.AgentReplied, ev.ToolResult, ev.ChildProgressed, ev.ChildCompleted),
    *(ev.StepRetried, ev.AgentRetried, ev.ToolRetried, ev.InputResponse, ev.TimerStarted),
)
"""What a fork of the parent must find in its fork of the child: finished work, used attempts, answers and timers."""
_LOOK_AGAIN = 0.5
"""Seconds between looks at a child that runs elsewhere, as the death of its process may not be announced."""


async def run_child(session: Session, call: ChildCall, interpret: Interpret) -> Move:
    """Advance the child until it ends or waits. It never waits by itself: its timers become the parent's."""
    subflow = session.scene().work(call.slot)
    assert isinstance(subflow, Subflow)
    try:
        result = await _advance(session, call, subflow, interpret)
        if result is None:
            return Move(ev.ChildWaiting(call.id))
        if result.status == "aborted":
            raise WorkflowError(f"it was aborted: {result.reason}", code="ABORTED")
    except ScaffoldError as cause:
        failed_at = await _failed_at(session, call)
        if _stops_the_run(cause) and failed_at is None:
            raise
        error = cause if isinstance(cause, BudgetExceeded) else _child_error(call, cause)
        return Move(ev.ChildFailed(call.id, call.name, error.to_dict(), call.item, failed_at), error=error)
    if result.status == "completed":
        child = subflow.workflow
        state = to_json(result.state, child.state_type)
        return Move(ev.ChildCompleted(call.id, call.name, state, call.item, child.version))
    if result.status != "waiting":
        return Move(ev.ChildWaiting(call.id))
    info = unwrap(await session.runtime.store.get(call.session_id))
    return Move(ev.ChildWaiting(call.id, [request.id for request in result.pending], info.wake_at))


async def pass_down(session: Session, payload: ev.Payload, running: Collection[str]) -> None:
    """Reach the children that are running now. The others get their answers when they next run."""
    if not isinstance(payload, ev.InputResponse | ev.WorkflowPausing):
        return
    for child in session.cursor.children:
        if child.id in running and isinstance(payload, ev.WorkflowPausing):
            await _post(session, child, inbox.letter("pause"))
        elif child.id in running and payload in child.answers:
            await _post_answers(session, child)


async def _advance(
    session: Session, call: ChildCall, subflow: Subflow[Any], interpret: Interpret
) -> WorkflowResult[Any] | None:
    """None if this worker is stopping while another runs the child."""
    child, place, link = subflow.workflow, session.driver.place, _Link(session, call, interpret)
    known = session.workflow.known_types
    order = Order(
        workflow=child,
        input=None if call.input is None else load_value(call.input, call.shape, child.input, known, "the input"),
        session_id=call.session_id,
        metadata=session.journal.info.metadata,
        budget=await raised_budget(session) if child.budget else None,
        driver=Driver(
            waits_for_timers=False,
            draining=lambda: session.cursor.pausing or session.driver.draining(),
            committed=link.hear,
            parent=session,
            place=place,
        ),
    )
    if place is not None:
        # Only its parent creates or revives a child, so an offer that is taken late can do no harm.
        result = await link.run(_driven(order, draining=lambda: True))
        if result is None or result.status not in ("queued", "waiting") or order.driver.draining():
            return result
        await place(call.session_id)
        link.shared = True
    return await link.run(order)


def _driven(order: Order, **changes: Any) -> Order:
    return attrs.evolve(order, driver=attrs.evolve(order.driver, **changes))


class _Link:
    """Runs a child here, or follows it while another worker does. Either way its events go up in order."""

    def __init__(self, session: Session, call: ChildCall, interpret: Interpret) -> None:
        self._session = session
        self._call = call
        self._interpret = interpret
        self._heard = _passed_up(session, call)
        self.shared = False
        """Another worker may have run the child meanwhile, so a failure or a pause found in it is news."""

    def hear(self, events: list[ev.Event]) -> None:
        if events[0].position <= self._heard:
            _pass_up(self._session, self._call, events)
            self._heard = events[-1].position + 1
        else:  # `_catch_up` fills the gap
            self.shared = True

    async def run(self, order: Order) -> WorkflowResult[Any] | None:
        session, changed = self._session, Wakeup(self._session.runtime.loop)
        unsubscribe = session.runtime.bus.subscribe(self._call.session_id, lambda *_: changed.set())
        try:
            await _post_answers(session, self._call)
            while True:
                if (status := await self._catch_up()) != "running":
                    # A failure that the parent has not logged yet is its news, not something to try again.
                    news = self.shared or (status == "failed" and self._heard > self._call.position)
                    with suppress(SessionBusy):
                        given = _driven(order, revives=False) if news else order
                        outcome = await self._interpret(session.runtime, given)
                        if self.shared:
                            await self._catch_up()
                        return unwrap(outcome)
                self.shared = True
                if session.driver.draining() and not session.cursor.pausing:
                    return None
                with anyio.move_on_after(_LOOK_AGAIN):
                    await changed.wait()
        finally:
            unsubscribe()

    async def _catch_up(self) -> Status | None:
        """Pass up what the child logged while no parent was listening. Gives its status."""
        runtime = self._session.runtime
        with suppress(SessionNotFound):
            info = unwrap(await runtime.store.get(self._call.session_id))
            async for page in runtime.history.pages(info.id, self._heard, info.length):
                self.hear(page)
            return info.status
        return None


def _pass_up(session: Session, call: ChildCall, events: Iterable[ev.Event]) -> None:
    """Each event that goes up carries the child's position, so that it goes up exactly once."""
    for event in events:
        payload, position = event.payload, event.position + 1
        if position <= _passed_up(session, call):
            continue
        usage = getattr(payload, "usage", None)
        if isinstance(payload, _SHOWN):
            shown = replace(payload, call=f"{call.id}/{payload.call or ''}", child_position=position)
            session.play(Move(shown, caused_by=call.event_id), event.name)
        elif usage is not None or isinstance(payload, _MILESTONES):
            session.play(Move(ev.ChildProgressed(call.id, position, usage), caused_by=call.event_id))
        else:
            continue
        session.wakeup.set()


def _passed_up(session: Session, call: ChildCall) -> int:
    latest = session.cursor.calls[call.id]
    assert isinstance(latest, ChildCall)
    return latest.position


async def _post_answers(session: Session, child: ChildCall) -> None:
    for answer in child.answers:
        await _post(session, child, inbox.answer_letter(answer))


async def _post(session: Session, child: ChildCall, letter: Letter) -> None:
    with suppress(SessionNotFound, SessionFinished):
        await inbox.post(session.runtime, child.session_id, letter)


def _stops_the_run(error: ScaffoldError) -> bool:
    """A fault of the store or the deploy is no failure of the child, and so none of the parent."""
    return error.category == "infrastructure" or isinstance(error, CannotResume)


async def _failed_at(session: Session, call: ChildCall) -> int | None:
    """How long the child's log is, if it ends in a failure."""
    info = (await session.runtime.store.get(call.session_id)).value_or(None)
    return info.length if info is not None and info.status == "failed" else None


def _child_error(call: ChildCall, cause: ScaffoldError) -> ScaffoldError:
    """It keeps the cause's type and code, so a handler treats a child's failure like its own phase's."""
    error = ScaffoldError.from_dict({**cause.to_dict(), "message": f"In child {call.name!r}: {cause.message}"})
    error.details["childSessionId"] = call.session_id
    return caused(error, cause.__cause__ or cause)
