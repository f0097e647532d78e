"""`context()`: what a step or tool can know about its call, and tell the log."""

from __future__ import annotations

import copy
import math
import threading
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import anyio

from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import InvalidInput, ScaffoldError
from open_scaffold.domain.text import storable
from open_scaffold.domain.usage import Usage
from open_scaffold.domain.values import plain
from open_scaffold.engine.admin.sessions import Sessions
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Call
from open_scaffold.engine.machine.decisions import Decision

if TYPE_CHECKING:
    import svcs

_RESERVED = frozenset(name.partition(":")[0] for name in ev.PAYLOADS)

current: ContextVar[Context] = ContextVar("open_scaffold.context")


def context() -> Context:
    """Return the `Context` of the step or tool that is running."""
    if (found := current.get(None)) is None:
        raise ScaffoldError("context() works only inside a step or a tool, while it runs.", code="NO_CONTEXT")
    return found


class Context:
    """What a step or tool can know about its call, and add to the log. `context()` returns it.

    `progress` and `emit` are plain calls that are safe from a thread. They are ignored once the attempt has ended.
    """

    def __init__(self, session: Session, call: Call) -> None:
        self._session = session
        self._call = call
        self._loop_thread = threading.get_ident()
        self._ended = False
        self.state: Any = session.journal.state
        """The session's state, which is read-only here."""

    @property
    def session_id(self) -> str:
        """The id of the session that the call belongs to."""
        return self._session.id

    @property
    def attempt(self) -> int:
        """The number of this attempt, counted from 1. A crash uses up no attempt."""
        return self._call.failures + 1

    @property
    def key(self) -> str:
        """The same on every retry and resume of this call, and different for every other: an idempotency key."""
        return ids.key(self._session.id, self._session.cursor.origin, self._call.id)

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the session's metadata."""
        return copy.deepcopy(self._session.journal.info.metadata)

    @property
    def usage(self) -> Usage:
        """What the session and its children have used so far."""
        return self._session.cursor.usage

    @property
    def services(self) -> svcs.Container:
        """This session's services. They are closed, last first, when its run stops."""
        return self._session.services

    @property
    def sessions(self) -> Sessions:
        """The runtime's `Sessions`, for reaching other sessions."""
        return self._session.resources.sessions

    def progress(self, fraction: float, message: str = "") -> None:
        """Log how far the call has come, as a fraction from 0 to 1."""
        if not isinstance(fraction, int | float) or not math.isfinite(fraction):
            raise InvalidInput(f"progress takes a fraction from 0 to 1, not {fraction!r}.")
        self._report(ev.Progress(self._call.id, min(max(float(fraction), 0.0), 1.0), storable(str(message))), None)

    def emit(self, name: str, data: Any = None) -> None:
        """Log an event of your own, such as `order:shipped`."""
        if not isinstance(name, str) or not name or not name.isprintable() or len(name) > 200:
            raise InvalidInput(f"An event's name is 1 to 200 printable characters, not {name!r:.80}.")
        if (prefix := name.partition(":")[0]) in _RESERVED and ":" in name:
            raise InvalidInput(f"Names that start with '{prefix}:' are the runtime's. Choose another for {name!r}.")
        self._report(ev.Emitted(self._call.id, plain(data, f"the data of {name!r}")), name)

    def _report(self, payload: ev.Payload, name: str | None) -> None:
        if self._ended:
            return
        if threading.get_ident() == self._loop_thread:
            self._session.emit(Decision(payload, caused_by=self._call.event_id), name)
            self._session.commit_soon()
        else:
            with suppress(anyio.RunFinishedError):
                anyio.from_thread.run_sync(self._report, payload, name, token=self._session.resources.loop_token)
