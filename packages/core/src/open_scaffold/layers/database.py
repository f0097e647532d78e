"""From an address to an open database."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from open_scaffold.domain.errors import ConfigError
from open_scaffold.layers.sql.driver import Database
from open_scaffold.layers.sql.sqlite.driver import SqliteDatabase

Address = str | os.PathLike[str]

_FORMS = 'Give a path, "file:PATH", "sqlite:///PATH" or ":memory:".'


@asynccontextmanager
async def open_database(address: Address, *, lock_timeout: float = 30.0) -> AsyncIterator[Database]:
    """Open a database, creating it if need be. A lock that someone else holds is waited for `lock_timeout` seconds."""
    database = SqliteDatabase(sqlite_path(address), lock_timeout)
    try:
        await database.open()
        yield database
    finally:
        await database.close()


def sqlite_path(address: Address) -> Path | None:
    """The file that an address names, with links followed; None for ":memory:"."""
    if not isinstance(address, str | os.PathLike):
        raise ConfigError(f"A database address cannot be of type {type(address).__name__}. {_FORMS}")
    path = os.fspath(address)
    if path.startswith("sqlite:///"):
        path = path.removeprefix("sqlite:///")
    elif path.startswith("file:"):
        url = urlsplit(path)
        if url.netloc not in ("", "localhost") or url.query or url.fragment:
            raise ConfigError(f'A "file:" address takes no host or options. {_FORMS}')
        path = unquote(url.path)
    elif scheme := re.match(r"[a-z][a-z0-9+.-]+://|libsql\+file:", path):
        # Only the scheme is shown: the rest may hold a password.
        raise ConfigError(f"A database address that starts with {scheme[0]!r} is not supported. {_FORMS}")
    if not path or "\0" in path:
        raise ConfigError(f"{address!r} is not a database address. {_FORMS}")
    return None if path == ":memory:" else Path(os.path.realpath(os.path.expanduser(path)))
