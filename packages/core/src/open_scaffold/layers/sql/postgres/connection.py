"""Sending PostgreSQL a whole transaction as one message.

The server starts on such a message only once it has all of it. With a pipeline of bound statements, a client that
froze half way would keep its row locks. So statements are prepared by name, and libpq quotes their values.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import re
import selectors
import sys
import time
from collections.abc import Callable, Sequence

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from open_scaffold.layers.sql.driver import Rows, Statement

_SLICE = 0.25
_LARGEST_MESSAGE = 10**9
_sockets: set[int] = set()


class Connection:
    """`give_up` is told the seconds for which the server has been silent, whenever they are waited out."""

    def __init__(self, settings: dict[str, str], give_up: Callable[[float], bool]) -> None:
        self._connection = psycopg.connect(psycopg.conninfo.make_conninfo(**settings), autocommit=True)
        self._pgconn = self._connection.pgconn
        self._escaping = pq.Escaping(self._pgconn)
        self._loader = Transformer(self._connection)
        self._selector = selectors.DefaultSelector()
        self._socket = self._selector.register(self._pgconn.socket, selectors.EVENT_READ).fd
        _sockets.add(self._socket)
        self._give_up = give_up
        self._prepared: dict[str, bytes] = {}
        self.waiting = False

    @property
    def version(self) -> int:
        return self._pgconn.server_version // 10_000

    @property
    def host(self) -> str:
        return self._connection.info.host

    @property
    def announced_process(self) -> int:
        """The number that the other end gave for its process on connecting."""
        return self._pgconn.backend_pid

    def close(self) -> None:
        _sockets.discard(self._socket)
        self._selector.close()
        self._connection.close()

    def transact(self, statements: Sequence[Statement], isolation: str, afterwards: str = "") -> list[Rows]:
        """If `afterwards` fails, that is not reported: the caller would take the commit for one that was not made."""
        calls = [self._call(statement) for statement in statements]
        script = [f"BEGIN ISOLATION LEVEL {isolation}".encode(), *calls, f"COMMIT; {afterwards}".encode()]
        return self.send(b";".join(script), vital=len(script))[1 : len(calls) + 1]

    def send(self, script: bytes, vital: float = math.inf) -> list[Rows]:
        """The rows of each statement in it. After an error, no transaction is left open.

        Only an error in the first `vital` statements is raised.
        """
        if len(script) > _LARGEST_MESSAGE:  # the server would hang up
            raise OverflowError("one write can hold up to 500 MB")
        pgconn = self._pgconn
        pgconn.send_query(script)
        while pgconn.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
        found: list[Rows] = []
        error = None
        while True:
            while pgconn.is_busy():
                self._wait(selectors.EVENT_READ)
            if (result := pgconn.get_result()) is None:
                break
            if result.status == pq.ExecStatus.FATAL_ERROR:
                error = error or psycopg.errors.error_from_result(result)
            elif result.ntuples:
                self._loader.set_pgresult(result)
                found.append(self._loader.load_rows(0, result.ntuples, tuple))
            else:
                found.append([])
        if error is None or len(found) >= vital:
            return found
        if pgconn.transaction_status == pq.TransactionStatus.INERROR:
            self.send(b"ROLLBACK")
        raise error

    def notifications(self, seconds: float) -> set[str]:
        """The payloads that have come, or else the first to come within that time."""
        payloads = self._payloads()
        if self._selector.select(0 if payloads else seconds):
            self._pgconn.consume_input()
        return payloads | self._payloads()

    def _payloads(self) -> set[str]:
        return {notice.extra.decode(errors="replace") for notice in iter(self._pgconn.notifies, None)}

    def _wait(self, events: int) -> None:
        self._selector.modify(self._socket, events)
        began, self.waiting = time.monotonic(), True
        try:
            while not self._selector.select(_SLICE):
                if self._give_up(time.monotonic() - began):
                    raise psycopg.OperationalError("the server does not answer")
        finally:
            self.waiting = False
        self._pgconn.consume_input()

    def _call(self, statement: Statement) -> bytes:
        name = self._prepared.get(statement.sql) or self._prepare(statement.sql)
        if not statement.values:
            return b"EXECUTE " + name
        return b"EXECUTE %b(%b)" % (name, b",".join(map(self._literal, statement.values)))

    def _prepare(self, sql: str) -> bytes:
        name, numbers = b"s%d" % len(self._prepared), itertools.count(1)
        self.send(b"PREPARE %b AS %b" % (name, re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()))
        self._prepared[sql] = name
        return name

    def _literal(self, value: object) -> bytes:
        match value:
            case str():
                # PostgreSQL's text has no NUL. What must keep one is stored as JSON, where it is escaped.
                return self._escaping.escape_literal(value.replace("\0", "\ufffd").encode())
            case int():
                return b"%d" % value
            case bytes():
                return b"'\\x%b'" % value.hex().encode()
            case None:
                return b"NULL"
            case list():
                return b"ARRAY[%b]::text[]" % b",".join(map(self._literal, value))
        raise TypeError(f"a {type(value).__name__} is no SQL value")


def _let_go_in_child() -> None:
    """A forked child would otherwise keep its dead parent's connections, and so its leases, alive."""
    while _sockets:
        with contextlib.suppress(OSError):
            os.close(_sockets.pop())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_let_go_in_child)
