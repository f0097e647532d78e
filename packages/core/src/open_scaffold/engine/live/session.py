"""A session while this process runs it: what the interpreter and its calls share."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs
from anyio import Event, TaskHandle
from msgspec.structs import replace
from returns.result import Result

from open_scaffold.concurrency.tasks import Wakeup
from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.domain.messages import ModelRequest
from open_scaffold.domain.results import WorkflowResult
from open_scaffold.domain.session import FINAL
from open_scaffold.domain.text import storable
from open_scaffold.domain.usage import Budget
from open_scaffold.engine.live.functions import Claim, Function
from open_scaffold.engine.live.resources import Resources
from open_scaffold.engine.log.journal import Journal
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.decisions import Decision, DecisionContext
from open_scaffold.engine.machine.open_calls import AgentCall

if TYPE_CHECKING:
    import svcs

Place = Callable[[str], Awaitable[None]]
"""Offers a child, by its id, to other workers. Returns once one has taken it, or none will."""

_ENDS = (
    ev.StepCompleted,
    ev.StepFailed,
    ev.AgentCompleted,
    ev.AgentFailed,
    ev.ChildCompleted,
    ev.ChildFailed,
    ev.TimerFired,
)
_COMMIT_WINDOW = 0.03
"""Seconds that streamed text and progress wait for more to share their commit."""


@attrs.frozen(kw_only=True)
class RunPolicy:
    """All that differs between `run`, `execute`, a worker and a parent session."""

    must_exist: bool = False
    revives: bool = True
    """Whether to go on with a session that is paused or failed."""
    waits_for_timers: bool = True
    waits_for_answers: bool = False
    copies_state: bool = True
    """Whether the result's state is a mutable copy. A worker drops the result, and a long history is slow to copy."""
    draining: Callable[[], bool] = lambda: False
    """Once true, the work in flight finishes and the session is left queued."""
    opened: Callable[[str, int], None] = lambda session_id, position: None
    """Told the session's id, and the position from which its events concern this run."""
    committed: Callable[[list[ev.Event]], None] = lambda events: None
    per: Mapping[str, int] | None = None
    """A worker's limits for each value of a metadata key."""
    parent: Session | None = None
    place: Place | None = None
    admits_suspect: Callable[[int], bool] | None = None
    """Only a worker has this. Given a session's count of crashes, it says whether that is now apart from the others."""


@attrs.frozen(kw_only=True)
class RunRequest:
    """What a caller of `execute_workflow` asked for."""

    workflow: Workflow[Any]
    input: Any = None
    session_id: str | None = None
    resume_state: Any = None
    resume_phase: str | None = None
    metadata: Mapping[str, Any] | None = None
    budget: Budget | None = None
    observer: object = None
    policy: RunPolicy


class Session:
    interpret: Callable[[Resources, RunRequest], Awaitable[Result[WorkflowResult[Any], ScaffoldError]]]
    """`run/effect.py` sets this to its own `interpret`, so that a child can be run without importing it."""

    def __init__(self, resources: Resources, workflow: Workflow[Any], journal: Journal, policy: RunPolicy) -> None:
        self.id = journal.info.id
        self.resources = resources
        self.log = resources.log
        self.workflow = workflow
        self.journal = journal
        self.policy = policy
        self.opened_at = journal.cursor.length
        self.errors: dict[str, ScaffoldError] = {}
        self.failure: ScaffoldError | None = None
        self.wakeup = Wakeup(resources.loop)
        """Set when there is something to decide or commit."""
        self.running: dict[str, TaskHandle[None] | None] = {}
        """The calls that have a task, or will once their start is committed."""
        self.functions: dict[str, Function] = {}
        self.claims: dict[str, Claim] = {}
        """Those of all the functions."""
        self.stopping_for: ScaffoldError | None = None
        """An error that no handler may see. The session fails with it once the work in flight has ended."""
        self.self_calls: set[tuple[str, str]] = set()
        """The tool calls, here or below, that run this same workflow as a sub-agent, by session and call."""
        self.listeners: list[Callable[[ev.Event, Cursor], None]] = []
        """The observer and the trace. Each is told of an event as it is emitted, with the cursor before it."""
        self.on_request: Callable[[AgentCall, ModelRequest], None] = lambda call, request: None
        self.turns_by_request: dict[str, list[str]] | None = None
        """For playback: by a request's key, the turns that have sent it."""
        self.summing_up: dict[tuple[int, str], Event] = {}
        """The summaries that a model is writing, by count and digest. Each event is set when that ends."""
        self._deltas: dict[str, tuple[ev.Delta, list[str]]] = {}
        self._wakes_at = 0.0
        self._services: svcs.Container | None = None

    @property
    def cursor(self) -> Cursor:
        return self.journal.cursor

    @property
    def winding_down(self) -> bool:
        """Nothing more is started, and the run ends with its last task."""
        return self.journal.cursor.pausing or self.stopping_for is not None or self.policy.draining()

    @property
    def services(self) -> svcs.Container:
        if self._services is None:
            import svcs  # It is slow to import, and few sessions need it.

            self._services = svcs.Container(self.resources.services or svcs.Registry())
        return self._services

    async def close_services(self) -> None:
        if self._services is not None:
            await self._services.aclose()

    def decision_context(self) -> DecisionContext:
        journal, resources = self.journal, self.resources
        return DecisionContext(
            self.workflow,
            resources.kinds,
            self.id,
            journal.cursor,
            journal.state,
            self.log.clock.now,
            self.errors,
            resources.model,
            self.claims,
            journal.histories,
        )

    def emit(self, decision: Decision, name: str | None = None) -> None:
        """Put an event into the next commit. Work that outlives an abort is ignored."""
        if self._deltas:
            self.flush_deltas()
        journal, payload = self.journal, decision.payload
        if journal.cursor.stopped in FINAL:
            return
        if decision.state is not None:
            journal.state = decision.state
        before = journal.cursor
        event = journal.emit(payload, decision.caused_by, name)
        if isinstance(payload, ev.WorkflowFailed):
            self.failure = decision.error
        elif self.claims and isinstance(payload, _ENDS) and payload.call in self.claims:
            self.claims[payload.call].ended.set()
        elif decision.error is not None:
            self.errors[event.id] = decision.error
        elif self.errors and isinstance(payload, ev.PhaseEntered | ev.PhaseRepeated):
            self.errors.clear()
        for listener in self.listeners:
            listener(event, before)

    def cancel(self, call_id: str) -> None:
        """Cancel a call's task. One that is yet to be launched never is."""
        if (task := self.running[call_id]) is None:
            del self.running[call_id]
        else:
            task.cancel()

    def cancel_all(self) -> None:
        """The functions are told first, so that a `finally` block in one cannot ask for more."""
        for function in self.functions.values():
            function.state = "cancelled" if function.state in ("running", "returned") else function.state
        for call_id in list(self.running):
            self.cancel(call_id)

    def wake_in(self, seconds: float) -> None:
        now = time.monotonic()
        if not now < self._wakes_at <= now + seconds:
            self._wakes_at = now + seconds
            self.resources.loop.later(seconds, self._wake)

    def _wake(self) -> None:
        self._wakes_at = 0.0
        self.wakeup.set()

    def commit_soon(self) -> None:
        """For events that can wait a moment for others to share their commit."""
        self.wake_in(_COMMIT_WINDOW)

    def stream(self, kind: ev.Delta, text: str) -> None:
        """Add to the text that the next commit will hold, merged into one event like `kind`."""
        if kind.call not in self.cursor.calls:
            return  # Its round was cancelled.
        pending = self._deltas.get(kind.call)
        if pending is not None and pending[0] is not kind:
            self.flush_deltas()
            pending = None
        if pending is None:
            self._deltas[kind.call] = (kind, [text])
            self.commit_soon()
            call = self.cursor.calls[kind.call]
            is_first = type(kind) is ev.TextDelta and isinstance(call, AgentCall) and not call.streamed
            if is_first and self.cursor.style == "chat":  # A person is waiting for it.
                self.wakeup.set()
        else:
            pending[1].append(text)

    def flush_deltas(self) -> None:
        deltas, self._deltas = self._deltas, {}
        for kind, pieces in deltas.values():
            call = self.cursor.calls.get(kind.call)
            delta = replace(kind, delta=storable("".join(pieces)))
            self.emit(Decision(delta, caused_by=call.event_id if call else None))
