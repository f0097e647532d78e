"""What every store refuses, and in which words."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, ParamSpec, TypeVar

from returns.result import Failure, Result, Success

from open_scaffold.domain.errors import (
    InvalidInput,
    ScaffoldError,
    SessionBusy,
    SessionExists,
    SessionFinished,
    SessionNotFound,
)
from open_scaffold.domain.events import Event
from open_scaffold.domain.session import SessionInfo
from open_scaffold.services.store import NewSession

P = ParamSpec("P")
T = TypeVar("T")


def as_result(method: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, Result[T, ScaffoldError]]]:
    """Return the typed errors that a service's method raises."""

    @functools.wraps(method)
    async def returning(*args: P.args, **kwargs: P.kwargs) -> Result[T, ScaffoldError]:
        try:
            return Success(await method(*args, **kwargs))
        except ScaffoldError as error:
            return Failure(error)

    return returning


def first_position(events: Sequence[Event], info: SessionInfo) -> int | None:
    """Where the events begin; None unless they lead without a gap up to the summary's length."""
    start = info.length - len(events)
    for position, event in enumerate(events, start):
        if event.position != position:
            return None
    return start


def shared_length(session: NewSession) -> int:
    """How many events a new session takes from the one that it `shares`."""
    start = first_position(session.events, session.info)
    if start is None or start < 0 or (start and session.shares is None):
        raise InvalidInput(
            f"Session {session.info.id!r} cannot be created: its events must count without a gap from 0, "
            f"or from the point of a fork, up to its length of {session.info.length}.",
            session_id=session.info.id,
        )
    return start


def fork_past_end(source: str, position: int, length: int) -> InvalidInput:
    return InvalidInput(
        f"Session {source!r} has {length} events, so it cannot be forked at {position}. Choose an earlier position.",
        session_id=source,
    )


def not_found(session_id: str) -> SessionNotFound:
    return SessionNotFound(
        f"There is no session {session_id!r}. Check the id, and which database is in use.", session_id=session_id
    )


def exists(session_id: str) -> SessionExists:
    return SessionExists(f"Session {session_id!r} already exists. Choose another id.", session_id=session_id)


def busy(session_id: str) -> SessionBusy:
    return SessionBusy(
        f"Session {session_id!r} is being run by another writer. Wait for it to stop, or pause it.",
        session_id=session_id,
    )


def fenced_out(session_id: str) -> SessionBusy:
    return SessionBusy(
        f"This writer no longer holds session {session_id!r}, so nothing was written. Resume the session to go on.",
        session_id=session_id,
    )


def out_of_step(session_id: str, length: int) -> SessionBusy:
    return SessionBusy(
        f"The events and their summary do not continue session {session_id!r} from position {length}, "
        "so nothing was written. Read the log again first.",
        session_id=session_id,
    )


def finished(session_id: str, status: str) -> SessionFinished:
    return SessionFinished(
        f"Session {session_id!r} is {status}, and takes nothing more. Fork it to go on from an earlier point.",
        session_id=session_id,
    )
