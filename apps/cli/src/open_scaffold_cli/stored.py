"""Reaching sessions that are stored already."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

from open_scaffold import ConfigError, Event, InvalidInput, Runtime, SessionInfo, SessionNotFound, care, open_runtime
from open_scaffold_cli.options import database_address

PAGE = 1_000


def open_existing(database: str | None = None, **settings: Any) -> AbstractAsyncContextManager[Runtime]:
    """`open_runtime`, but a database file that is not there is an error, and is not created."""
    require_database(database)
    return open_runtime(database, **settings)


def require_database(database: str | None) -> None:
    if is_missing(database):
        raise ConfigError(
            f"There is no database at {database_file(database)}. Name yours with --database or SCAFFOLD_DATABASE."
        )


def is_missing(database: str | None) -> bool:
    path = database_file(database)
    return bool(path) and not os.path.exists(path or "")


def database_file(database: str | None) -> str | None:
    """The path that an address names; None for a server, or memory."""
    path = care.database_file(database_address(database))
    return None if path is None else str(path)


async def find_session(runtime: Runtime, prefix: str) -> SessionInfo:
    """The session with that id, or the only one whose id starts so. Children do not make their parent ambiguous."""
    try:
        return await runtime.sessions.get(prefix)
    except SessionNotFound:
        if not prefix or not prefix.isprintable():
            raise
    found = await runtime.sessions.list(id_prefix=prefix, limit=PAGE)
    if not found:
        raise SessionNotFound(f"No session has an id that starts with {prefix!r}. See them with: scaffold list")
    tops = [each for each in found if not await _descends(runtime, each, prefix)] or found
    if len(tops) > 1:
        some = ", ".join(each.id for each in tops[:5]) + (", …" if len(tops) > 5 else "")
        raise InvalidInput(f"Several sessions have an id that starts with {prefix!r}: {some}. Type more of it.")
    return tops[0]


async def _descends(runtime: Runtime, info: SessionInfo, prefix: str) -> bool:
    """Whether a session above it has an id that starts so."""
    with suppress(SessionNotFound):
        while info.parent is not None:
            if info.parent.startswith(prefix):
                return True
            info = await runtime.sessions.get(info.parent)
    return False


async def stored_events(runtime: Runtime, info: SessionInfo, start: int = 0) -> AsyncIterator[Event]:
    """The log as far as `info` knows it, a page in memory at a time."""
    async with runtime.sessions.follow(info.id, start) as events:
        for _ in range(start, info.length):
            yield await anext(events)
