"""Running a child session for its parent: what the child shows goes up, and answers and pauses go down."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import anyio
import attrs
from msgspec.structs import replace

from open_scaffold.concurrency.tasks import Wakeup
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
from open_scaffold.domain.session import Letter, SessionInfo, Status
from open_scaffold.domain.state import to_json
from open_scaffold.domain.values import load_value
from open_scaffold.engine.calls.budgets import raised_budget
from open_scaffold.engine.live.session import RunPolicy, RunRequest, Session
from open_scaffold.engine.log import inbox
from open_scaffold.engine.log.history import CURSOR
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.decisions import Decision
from open_scaffold.engine.machine.open_calls import ChildCall
from open_scaffold.services.results import unwrap

_SHOWN = (ev.TextDelta, ev.ThinkingDelta, ev.InputRequested, ev.InputWithdrawn, ev.Progress, ev.Emitted)
_MILESTONES = (
    *(ev.StepCompleted, ev.AgentCompleted, ev.AgentReplied, ev.ToolResult, ev.ChildProgressed, ev.ChildCompleted),
    *(ev.StepRetried, ev.AgentRetried, ev.ToolRetried, ev.InputResponse, ev.TimerStarted, ev.StepFailed),
    *(ev.AgentFailed, ev.ChildFailed, ev.SignalReceived, ev.SignalAwaited, ev.TimerFired, ev.AgentChecked),
)
"""What a fork of the parent must find in its fork of the child: finished work, used attempts, answers and timers."""
_LOOK_AGAIN = 0.5
"""Seconds between looks at a child that runs elsewhere, as the death of its process may not be announced."""


async def run_child(session: Session, call: ChildCall) -> Decision:
    """Advance the child until it ends or waits. It never waits by itself: its timers become the parent's."""
    subflow = session.decision_context().work(call)
    try:
        result = await _advance(session, call, subflow)
        if result is None:
            return Decision(ev.ChildWaiting(call.id))
        if result.status == "aborted":
            raise WorkflowError(f"it was aborted: {result.reason}", code="ABORTED")
    except ScaffoldError as cause:
        failed_at = await _failed_at(session, call)
        if _stops_the_run(cause) and failed_at is None:
            raise
        error = cause if isinstance(cause, BudgetExceeded) else _child_error(call, cause)
        return Decision(ev.ChildFailed(call.id, call.name, error.to_dict(), call.item, failed_at), error=error)
    if result.status == "completed":
        child = subflow.workflow
        state = to_json(result.state, child.state_type)
        return Decision(ev.ChildCompleted(call.id, call.name, state, call.item, child.version))
    if result.status != "waiting":
        return Decision(ev.ChildWaiting(call.id))
    info = unwrap(await session.log.store.get(call.session_id))
    pending = [request.id for request in result.pending]
    await _raise_lost_questions(session, call, info, pending)
    return Decision(ev.ChildWaiting(call.id, pending, info.wake_at, info.signals))


async def _raise_lost_questions(session: Session, call: ChildCall, info: SessionInfo, pending: list[str]) -> None:
    """The parent withdraws a child's questions when it parks the child, which goes on asking them."""

    def lost() -> set[str]:
        answered = {each.id for each in _latest(session, call).answers}
        return {id for id in pending if not session.cursor.questions.find(id)} - answered

    if pending and lost():
        cursor, _ = await session.log.history.load(CURSOR, info, min(info.length, _latest(session, call).position))
        still_lost = lost()
        for question in cursor.questions:
            if question.id in still_lost:
                own, position = ids.passed_up(call.id, question.call), _latest(session, call).position
                session.emit(Decision(replace(question, call=own, child_position=position), caused_by=call.event_id))


async def pass_down(session: Session, payload: ev.Payload, before: Cursor) -> None:
    """Reach the children that are running now. The others get their answers when they next run."""
    if isinstance(payload, ev.WorkflowPausing):
        for child in session.cursor.children:
            if child.id in session.running:
                await _post(session, child, inbox.letter("pause"))
    elif isinstance(payload, ev.InputResponse) and (question := before.questions.find(payload.id)):
        asker = session.cursor.calls.get(ids.own_call(question.call or ""))
        if isinstance(asker, ChildCall) and asker.id in session.running:
            await _post_answers(session, asker)


async def _advance(session: Session, call: ChildCall, subflow: Subflow[Any]) -> WorkflowResult[Any] | None:
    """None if this worker is stopping while another runs the child."""
    child, link, known = subflow.workflow, _Link(session, call), session.workflow.known_types
    # Another worker finds a child's code in the parent's phases, where that of a durable call is not.
    place = session.policy.place if call.owner is None else None
    request = RunRequest(
        workflow=child,
        input=None if call.input is None else load_value(call.input, call.shape, child.input, known, "the input"),
        session_id=call.session_id,
        metadata=session.journal.info.metadata,
        budget=await raised_budget(session) if child.budget else None,
        policy=RunPolicy(
            waits_for_timers=False,
            copies_state=False,
            draining=lambda: session.winding_down,
            committed=link.hear,
            parent=session,
            place=place,
        ),
    )
    if place is not None:
        # Only its parent creates or revives a child, so an offer that is taken late can do no harm.
        result = await link.run(_with_policy(request, draining=lambda: True))
        if result is None or result.status not in ("queued", "waiting") or request.policy.draining():
            return result
        if session.journal.unchecked is not None:  # The worker that takes it may have newer code.
            session.journal.unchecked |= {call.id}
        await place(call.session_id)
        link.shared = True
    return await link.run(request)


def _with_policy(request: RunRequest, **changes: Any) -> RunRequest:
    return attrs.evolve(request, policy=attrs.evolve(request.policy, **changes))


class _Link:
    """Runs a child here, or follows it while another worker does. Either way its events go up in order."""

    def __init__(self, session: Session, call: ChildCall) -> None:
        self._session = session
        self._call = call
        self._heard = _latest(session, call).position
        self.shared = False
        """Another worker may have run the child meanwhile, so a failure or a pause found in it is news."""

    def hear(self, events: list[ev.Event]) -> None:
        if self._call.id not in self._session.cursor.calls:
            return  # Its round was cancelled.
        if events[0].position <= self._heard:
            _pass_up(self._session, self._call, events)
            self._heard = events[-1].position + 1
        else:  # `_catch_up` fills the gap
            self.shared = True

    async def run(self, request: RunRequest) -> WorkflowResult[Any] | None:
        session, changed = self._session, Wakeup(self._session.resources.loop)
        unsubscribe = session.log.bus.subscribe(self._call.session_id, lambda *_: changed.set())
        try:
            await _post_answers(session, self._call)
            while True:
                if (status := await self._catch_up()) != "running":
                    # A failure that the parent has not logged yet is its news, not something to try again.
                    news = self.shared or (status == "failed" and self._heard > self._call.position)
                    with suppress(SessionBusy):
                        given = _with_policy(request, revives=False) if news else request
                        outcome = await session.interpret(session.resources, given)
                        if self.shared:
                            await self._catch_up()
                        return unwrap(outcome)
                self.shared = True
                if session.policy.draining() and not session.cursor.pausing:
                    return None
                with anyio.move_on_after(_LOOK_AGAIN):
                    await changed.wait()
        finally:
            unsubscribe()

    async def _catch_up(self) -> Status | None:
        """Pass up what the child logged while no parent was listening. Gives its status."""
        resources = self._session.resources
        with suppress(SessionNotFound):
            info = unwrap(await resources.log.store.get(self._call.session_id))
            async for page in resources.log.history.pages(info.id, self._heard, info.length):
                self.hear(page)
            return info.status
        return None


def _pass_up(session: Session, call: ChildCall, events: Iterable[ev.Event]) -> None:
    """Each event that goes up carries the child's position, so that it goes up exactly once."""
    for event in events:
        payload, position = event.payload, event.position + 1
        if position <= _latest(session, call).position:
            continue
        usage = getattr(payload, "usage", None)
        if isinstance(payload, _SHOWN):
            shown = replace(payload, call=ids.passed_up(call.id, payload.call), child_position=position)
            session.emit(Decision(shown, caused_by=call.event_id), event.name)
        elif isinstance(payload, ev.InputResponse) and session.cursor.questions.find(payload.id):
            # The child was answered directly, as in a backtest.
            session.emit(Decision(ev.InputWithdrawn(payload.id, ids.passed_up(call.id, None), position)))
        elif usage is not None or isinstance(payload, _MILESTONES):
            session.emit(Decision(ev.ChildProgressed(call.id, position, usage), caused_by=call.event_id))
        else:
            continue
        session.wakeup.set()


def _latest(session: Session, call: ChildCall) -> ChildCall:
    latest = session.cursor.calls[call.id]
    assert isinstance(latest, ChildCall)
    return latest


async def _post_answers(session: Session, child: ChildCall) -> None:
    for answer in child.answers:
        await _post(session, child, inbox.answer_letter(answer))


async def _post(session: Session, child: ChildCall, letter: Letter) -> None:
    with suppress(SessionNotFound, SessionFinished):
        await inbox.post(session.log, child.session_id, letter)


def _stops_the_run(error: ScaffoldError) -> bool:
    """A fault of the store or the deploy is no failure of the child, and so none of the parent."""
    return error.category == "infrastructure" or isinstance(error, CannotResume)


async def _failed_at(session: Session, call: ChildCall) -> int | None:
    """How long the child's log is, if it ends in a failure."""
    info = (await session.log.store.get(call.session_id)).value_or(None)
    return info.length if info is not None and info.status == "failed" else None


def _child_error(call: ChildCall, cause: ScaffoldError) -> ScaffoldError:
    """It keeps the cause's type and code, so a handler treats a child's failure like its own phase's."""
    error = ScaffoldError.from_dict({**cause.to_dict(), "message": f"In child {call.name!r}: {cause.message}"})
    error.details["childSessionId"] = call.session_id
    return caused(error, cause.__cause__ or cause)
