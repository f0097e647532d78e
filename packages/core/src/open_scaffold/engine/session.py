"""A session while this process runs it: what the interpreter and its calls share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import attrs
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.domain.session import FINAL
from open_scaffold.domain.text import storable
from open_scaffold.engine.cursor import Cursor
from open_scaffold.engine.journal import Journal
from open_scaffold.engine.scene import Move, Scene
from open_scaffold.engine.tasks import Wakeup

if TYPE_CHECKING:
    import svcs

    from open_scaffold.engine.observers import Observation
    from open_scaffold.engine.spans import Trace

Place = Callable[[str], Awaitable[None]]
"""Offers a child, by its id, to other workers. Returns once one has taken it, or none will."""


@attrs.frozen(kw_only=True)
class Driver:
    """All that differs between `run`, `execute`, a worker and a parent session."""

    must_exist: bool = False
    revives: bool = True
    """Go on with a session that is paused or failed."""
    waits_for_timers: bool = True
    waits_for_answers: bool = False
    draining: Callable[[], bool] = lambda: False
    """Once true, the work in flight finishes and the session is left queued."""
    opened: Callable[[str, int], None] = lambda session_id, position: None
    """Told the session's id, and the position from which its events concern this run."""
    committed: Callable[[list[ev.Event]], None] = lambda events: None
    parent: Session | None = None
    place: Place | None = None
    admits_suspect: Callable[[int], bool] | None = None
    """A worker's: asked, with its count of crashes, whether a session that must run apart is apart now."""


class Session:
    def __init__(self, workflow: Workflow[Any], journal: Journal, driver: Driver) -> None:
        self.id = journal.info.id
        self.runtime = journal.runtime
        self.workflow = workflow
        self.journal = journal
        self.driver = driver
        self.opened_at = journal.cursor.length
        self.observation: Observation | None = None
        self.trace: Trace | None = None
        self.errors: dict[str, ScaffoldError] = {}
        self.failure: ScaffoldError | None = None
        self.wakeup = Wakeup(self.runtime.loop)
        """Set when there is something to decide or commit."""
        self.on_trickle: Callable[[], None] = lambda: None
        """Told of events that can wait a moment for others to share their commit."""
        self.sendings: dict[str, list[str]] | None = None
        """For playback: by request key, the turns that have sent it."""
        self._deltas: dict[str, tuple[ev.Delta, list[str]]] = {}
        self._services: svcs.Container | None = None

    @property
    def cursor(self) -> Cursor:
        return self.journal.cursor

    @property
    def services(self) -> svcs.Container:
        if self._services is None:
            import svcs  # slow to import, and few sessions need it

            self._services = svcs.Container(self.runtime.services or svcs.Registry())
        return self._services

    async def close_services(self) -> None:
        if self._services is not None:
            await self._services.aclose()

    def scene(self) -> Scene:
        journal, runtime = self.journal, self.runtime
        return Scene(
            self.workflow, self.id, journal.cursor, journal.state, runtime.clock.now, self.errors, runtime.model
        )

    def key(self, call_id: str) -> str:
        return f"{self.id}:{self.cursor.origin}:{call_id}"

    def play(self, move: Move, name: str | None = None) -> None:
        """Put an event into the next commit. Work that outlives an abort is ignored."""
        if self._deltas:
            self.flush_deltas()
        journal, payload = self.journal, move.payload
        if journal.cursor.stopped in FINAL:
            return
        if move.state is not None:
            journal.state = move.state
        event = journal.emit(payload, move.caused_by, name)
        if isinstance(payload, ev.WorkflowFailed):
            self.failure = move.error
        elif move.error is not None:
            self.errors[event.id] = move.error
        elif self.errors and isinstance(payload, ev.PhaseEntered | ev.PhaseRepeated):
            self.errors.clear()
        if self.trace is not None:
            self.trace.note(payload)
        if self.observation is not None:
            self.observation.note(event, self)

    def stream(self, kind: ev.Delta, text: str) -> None:
        """Add to the text that the next commit will hold, merged into one event like `kind`."""
        pending = self._deltas.get(kind.call)
        if pending is not None and pending[0] is not kind:
            self.flush_deltas()
            pending = None
        if pending is None:
            self._deltas[kind.call] = (kind, [text])
            self.on_trickle()
        else:
            pending[1].append(text)

    def flush_deltas(self) -> None:
        deltas, self._deltas = self._deltas, {}
        for kind, pieces in deltas.values():
            call = self.cursor.calls.get(kind.call)
            self.play(Move(replace(kind, delta=storable("".join(pieces))), caused_by=call.event_id if call else None))
