"""Telling an observer what the log says, in log order, from a task of its own so that it holds up nothing."""

from __future__ import annotations

import copy
import inspect
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Any, Protocol

import anyio

from open_scaffold.concurrency.loop import running_loop
from open_scaffold.concurrency.tasks import Wakeup, task_group
from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import AlreadyAnswered, InvalidAnswer, ScaffoldError, StateError
from open_scaffold.domain.messages import StreamChunk
from open_scaffold.domain.questions import InputRequest
from open_scaffold.domain.results import AgentInfo, WorkflowResult
from open_scaffold.domain.state import to_json
from open_scaffold.domain.usage import Usage
from open_scaffold.engine.containment import contained
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.log.following import for_a_reader
from open_scaffold.engine.machine.asking import was_refused
from open_scaffold.engine.machine.cursor import Cursor, Outcome
from open_scaffold.engine.machine.decisions import DecisionContext
from open_scaffold.engine.machine.open_calls import AgentCall
from open_scaffold.engine.machine.outcomes import output_value
from open_scaffold.engine.machine.rules.changes import agent_call

logger = logging.getLogger("open_scaffold")


class WorkflowObserver(Protocol):
    """An observer has any of these methods, each sync or async. One that raises is logged, and the run goes on."""

    def started(self, session_id: str, /) -> Any:
        """The run has begun, or has taken up a stored session."""

    def phase_changed(self, phase: str, previous: str | None, /) -> Any:
        """The session has entered `phase`."""

    def agent_started(self, info: AgentInfo, /) -> Any:
        """An agent's call has begun."""

    def streamed(self, chunk: StreamChunk, /) -> Any:
        """A piece of a reply has come. When a turn comes again with a higher `attempt`, drop its earlier text."""

    def agent_completed(self, info: AgentInfo, /) -> Any:
        """An agent's call has finished, and `info` holds its output and usage."""

    def state_changed(self, state: Any, patches: list[dict[str, Any]], /) -> Any:
        """The state has changed. `state` is the new one, and `patches` lead to it."""

    def input_requested(self, request: InputRequest, /) -> Any:
        """A question is open. Return the answer, or None to leave it open."""

    def completed(self, result: WorkflowResult[Any], /) -> Any:
        """The session has completed."""

    def errored(self, error: ScaffoldError, /) -> Any:
        """The run has ended with an error."""

    def event(self, event: ev.Event, /) -> Any:
        """An event has been written to the log. This is called for every event."""


Notice = tuple[str, tuple[Any, ...]]
_METHODS = [name for name in vars(WorkflowObserver) if not name.startswith("_")]


class Observation:
    def __init__(self, observer: object) -> None:
        self._observer = observer
        self._methods = {name for name in _METHODS if callable(getattr(observer, name, None))}
        if not self._methods:
            logger.warning("The observer %.80r has none of the methods %s.", observer, ", ".join(_METHODS))
        self._session: Session
        self._uncommitted: deque[tuple[int, Notice]] = deque()
        self._due: deque[Notice] = deque()
        self._wakeup = Wakeup(running_loop())
        self._closed = False
        self._unanswered: set[str] = set()
        self._asking: tuple[str, anyio.CancelScope] | None = None

    @property
    def answering(self) -> bool:
        """The observer has a question that it may yet answer."""
        return bool(self._unanswered)

    def begin(self, session: Session) -> None:
        """Until the run's first commit it is not known that the session is ours, so even this waits for one."""
        self._session = session
        session.listeners.append(self._note)
        self._uncommitted.clear()
        self._hold(-1, "started", session.id)
        for question in session.cursor.questions:
            self._hold(-1, "input_requested", question.request)

    def _note(self, event: ev.Event, before: Cursor) -> None:
        """Called as each event is emitted, while the typed state and output that belong to it are at hand."""
        if "event" in self._methods:
            self._hold(event.position, "event", for_a_reader(event))
        for method, arguments in self._notices(event.payload, self._session, before):
            self._hold(event.position, method, *arguments)

    def release(self, length: int) -> None:
        """The first `length` events are on disk."""
        while self._uncommitted and self._uncommitted[0][0] < length:
            self._due.append(self._uncommitted.popleft()[1])
        self._wakeup.set()
        if self._unanswered:
            self._unanswered.intersection_update(request.id for request in self._session.cursor.pending)
        self._stop_asking_if_closed()

    def tell(self, method: str, *arguments: Any) -> None:
        if method in self._methods:
            self._due.append((method, arguments))

    def close(self) -> None:
        self._closed = True
        self._unanswered.clear()
        self._stop_asking_if_closed()
        self._wakeup.set()

    async def deliver(self) -> None:
        while self._due or not self._closed:
            if not self._due:
                await self._wakeup.wait()
                continue
            method, arguments = self._due.popleft()
            try:
                await (self._ask(*arguments) if method == "input_requested" else self._call(method, *arguments))
            except Exception:
                logger.exception("The observer's %s failed; the run goes on.", method)

    async def _call(self, method: str, *arguments: Any) -> Any:
        with contained():
            result = getattr(self._observer, method)(*arguments)
            return await result if inspect.isawaitable(result) else result

    async def _ask(self, request: InputRequest) -> None:
        if request.id not in self._unanswered:
            return
        session, answer = self._session, None
        try:
            with anyio.CancelScope() as scope:
                self._asking = (request.id, scope)
                # A copy, as it is natural to answer by editing the request's data.
                answer = await self._call("input_requested", copy.deepcopy(request))
            self._asking = None
            if answer is not None:
                if was_refused(request, answer):  # or the two would go on for ever
                    raise InvalidAnswer(
                        f"That answer to question {request.id} has just been refused, so it stays open."
                    )
                with suppress(AlreadyAnswered):
                    await session.resources.sessions.respond(session.id, answer, request_id=request.id)
        finally:
            self._asking = None
            self._unanswered.discard(request.id)
            session.wakeup.set()

    def _stop_asking_if_closed(self) -> None:
        """A question that was answered elsewhere, or timed out, must not keep the observer waiting."""
        if self._asking is not None and self._asking[0] not in self._unanswered:
            self._asking[1].cancel()

    def _hold(self, position: int, method: str, *arguments: Any) -> None:
        if method in self._methods:
            self._uncommitted.append((position, (method, arguments)))
            if method == "input_requested":
                self._unanswered.add(arguments[0].id)

    def _notices(self, payload: ev.Payload, session: Session, before: Cursor) -> Iterator[Notice]:
        match payload:
            case ev.PhaseEntered(phase, previous):
                yield "phase_changed", (phase, previous)
            case ev.AgentStarted():
                yield (
                    "agent_started",
                    (AgentInfo(payload.agent, payload.call, payload.item, payload.model, payload.attempt),),
                )
            case ev.Delta():
                kind: Any = "text" if isinstance(payload, ev.TextDelta) else "thinking"
                source = (payload.agent, payload.call, payload.item, payload.attempt, payload.turn)
                yield "streamed", (StreamChunk(kind, payload.delta, *source),)
            case ev.AgentCompleted() if "agent_completed" in self._methods:
                yield (
                    "agent_completed",
                    (_completion(session.decision_context(), agent_call(before, payload.call), payload),),
                )
            case ev.StateUpdated() if payload.patches != [] and "state_changed" in self._methods:
                yield "state_changed", (session.journal.state, to_json(payload.patches or []))
            case ev.InputRequested():
                yield "input_requested", (payload.request,)


def _completion(context: DecisionContext, call: AgentCall, completed: ev.AgentCompleted) -> AgentInfo:
    output, usage = completed.output, call.usage + (completed.usage or Usage())
    with suppress(StateError):  # The update will report it.
        output = output_value(context, Outcome(call, "", output, completed.shape), context.work(call).output)
    duration_ms = call.duration_ms + completed.duration_ms
    return AgentInfo(
        call.name, call.id, call.item, completed.model or call.model, max(call.starts, 1), output, duration_ms, usage
    )


def observing(observer: object) -> AbstractAsyncContextManager[Observation | None]:
    """Leaving the block waits until the observer has been told everything."""
    return nullcontext() if observer is None else _observing(Observation(observer))


@asynccontextmanager
async def _observing(observation: Observation) -> AsyncIterator[Observation]:
    done = anyio.Event()

    async def deliver() -> None:
        await observation.deliver()
        done.set()

    async with task_group() as tasks:
        tasks.start_soon(deliver)
        yield observation
        observation.close()
        await done.wait()
