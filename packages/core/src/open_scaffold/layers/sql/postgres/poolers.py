"""Noticing a pooler that lends one server connection to several clients. Nothing here changes a session's state."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from urllib.parse import quote

from open_scaffold.domain.errors import ConfigError
from open_scaffold.layers.sql.postgres.address import PostgresAddress
from open_scaffold.layers.sql.postgres.connection import Connection

_ROUNDS = 4
_WHERE = b"""SELECT session_user, current_database(), current_setting('port'),
    CASE WHEN NOT inet_server_addr() <<= ANY('{127.0.0.0/8, ::1}') THEN host(inet_server_addr()) END"""


def refuse_if_shared(connection: Connection, connect: Callable[[], Connection], address: PostgresAddress) -> None:
    """Our settings, prepared statements, LISTEN and advisory locks would reach other clients, and be lost to us."""
    if _is_shared(connection, connect):
        raise ConfigError(
            f"{address.name} is behind a pooler in transaction or statement mode, and Open Scaffold needs connections "
            f"of its own. Nothing was changed. Use the server's own address, {_direct_address(connection)} as seen "
            "from the pooler, with your password and options, or a pool in session mode. Hosted PostgreSQL lists "
            "these as its direct or session address."
        )


def _is_shared(ours: Connection, connect: Callable[[], Connection]) -> bool:
    """A pooler does not tell its mode, so two clients take turns to ask which server process answers them."""
    own = _process(ours)
    if own == ours.announced_process:  # a pooler announces a number that it has made up
        return False
    with contextlib.closing(connect()) as other:
        theirs = _process(other)
        # A pool that lends its latest connection gives both the same; one that goes round changes between two asks.
        turns = [(ours, own), (ours, own), (other, theirs), (other, theirs)] * _ROUNDS
        return own == theirs or any(_process(client) != first for client, first in turns)


def _process(connection: Connection) -> int:
    process: int = connection.send(b"SELECT pg_backend_pid()")[0][0][0]
    return process


def _direct_address(connection: Connection) -> str:
    [[(user, database, port, host)]] = connection.send(_WHERE)
    host = host or connection.host  # the server is on the pooler's machine
    place = f"[{host}]" if ":" in host else quote(host, safe="")
    return f"postgresql://{quote(user, safe='')}@{place}:{port}/{quote(database, safe='')}"
