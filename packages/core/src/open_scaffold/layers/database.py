"""From an address to an open database."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from anyio import to_thread

from open_scaffold.domain.errors import ConfigError, missing_extra
from open_scaffold.layers.sql.driver import Database
from open_scaffold.layers.sql.sqlite.driver import SqliteDatabase

if TYPE_CHECKING:
    from open_scaffold.layers.sql.remote.link import NewLink

Address = str | os.PathLike[str]
ServerKind = Literal["PostgreSQL", "libSQL"]

_FORMS = 'Give a path, "file:PATH", "sqlite:///PATH", ":memory:", "postgresql://…" or "libsql://…".'
_POSTGRES = re.compile(r"\s*postgres(ql)?://", re.IGNORECASE)
_LIBSQL = re.compile(r"\s*((libsql|https?|wss?)://|libsql\+file:)", re.IGNORECASE)
# Another scheme, one in quotes or mangled by `Path`, or libpq's list of keywords.
_NO_PATH = re.compile(
    r"""[\s"']*([a-z][a-z0-9+.:-]+://|(postgres(ql)?|libsql(\+file)?|https?|wss?):|(host|dbname|user|password)=)""",
    re.IGNORECASE,
)


def default_database() -> str:
    """The address that is used when none is named."""
    return os.environ.get("SCAFFOLD_DATABASE") or "./scaffold.db"


@asynccontextmanager
async def open_database(
    address: Address, *, lock_timeout: float = 30.0, read_only: bool = False
) -> AsyncIterator[Database]:
    """Open a database, creating or upgrading its tables. A lock or outage is waited out for `lock_timeout` seconds."""
    database: SqliteDatabase | RemoteDatabase
    if kind := server_kind(address):
        from open_scaffold.layers.sql.remote.driver import RemoteDatabase

        database = RemoteDatabase(await to_thread.run_sync(_links, kind, str(address).strip()), lock_timeout, read_only)
    else:
        database = SqliteDatabase(await to_thread.run_sync(sqlite_path, address), lock_timeout, read_only)
    try:
        await database.open()
        yield database
    finally:
        await database.close()


def database_file(address: Address) -> Path | None:
    """The local file that an address names, whether it exists or not; None for a server, or memory."""
    if isinstance(address, str) and address.startswith("libsql+file:"):
        return sqlite_path(address.removeprefix("libsql+").partition("?")[0])
    return None if server_kind(address) else sqlite_path(address)


async def is_same_database(first: Address, second: Address) -> bool:
    """As far as their addresses tell. Two in memory never are."""
    one, other = [await to_thread.run_sync(database_file, each) for each in (first, second)]
    if one is not None and other is not None:
        with suppress(OSError):  # One of them is not there yet.
            return await to_thread.run_sync(one.samefile, other)
        return one == other
    return bool(server_kind(first) and server_kind(second)) and _server_place(first) == _server_place(second)


def _server_place(address: Address) -> tuple[str, ...]:
    """Where a server's database is, whoever logs in to it. `options` may choose a schema."""
    url = urlsplit(str(address).strip())
    named = {name: value for name, value in parse_qsl(url.query) if name in ("host", "port", "dbname", "options")}
    host = url.netloc.rpartition("@")[2].lower().removesuffix(":5432").replace("127.0.0.1", "localhost")
    return host, unquote(url.path).strip("/") or url.username or "", str(sorted(named.items()))


def server_kind(address: Address) -> ServerKind | None:
    if not isinstance(address, str):
        return None
    return "PostgreSQL" if _POSTGRES.match(address) else "libSQL" if _LIBSQL.match(address) else None


def _links(kind: ServerKind, address: str) -> NewLink:
    """It blocks: both libraries are slow to import."""
    try:
        if kind == "PostgreSQL":
            from open_scaffold.layers.sql.postgres.link import postgres_links as links
        else:
            from open_scaffold.layers.sql.libsql.link import libsql_links as links
    except ImportError as error:
        raise missing_extra(f"A {kind} database", "postgres" if kind == "PostgreSQL" else "libsql") from error
    return links(address)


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
    elif start := _NO_PATH.match(path):
        # Only the start is shown: the rest may hold a password.
        raise ConfigError(f"A database address that starts with {start[0]!r} is not supported. {_FORMS}")
    if not path or "\0" in path:
        raise ConfigError(f"{address!r} is not a database address. {_FORMS}")
    return None if path == ":memory:" else Path(os.path.realpath(os.path.expanduser(path)))
