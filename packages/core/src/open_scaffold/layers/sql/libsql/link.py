"""libSQL's dialect, set-up and errors."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import re
import sqlite3
import time
from collections.abc import Sequence
from typing import Any

from libsql_client import Client, LibsqlError

from open_scaffold.domain.errors import ConfigError, StoreError, describe
from open_scaffold.layers.sql import upgrades
from open_scaffold.layers.sql.driver import Batch, Rows, Statement
from open_scaffold.layers.sql.libsql.address import TOKEN_VARIABLE, LibsqlAddress, parse
from open_scaffold.layers.sql.libsql.client import new_client
from open_scaffold.layers.sql.remote import schema as remote_schema
from open_scaffold.layers.sql.remote.link import SILENCE, Link, NewLink, Refused, Role, without
from open_scaffold.layers.sql.sqlite import files

_SECONDS_BETWEEN_LOOKS = 0.1
_SERVER_TABLES = remote_schema.tables(commit_number="INTEGER PRIMARY KEY AUTOINCREMENT")
_ALL_TABLES = [*files.TABLES, *_SERVER_TABLES, *upgrades.upgrade_from(1, files.TYPES)]
_OUR_NAMES = set(re.findall(r"CREATE TABLE (\w+)", " ".join(_ALL_TABLES)))


def libsql_links(address: str) -> NewLink:
    return functools.partial(LibsqlLink, parse(address))


class LibsqlLink(Link):
    """libsql-client needs asyncio, and blocks it on a file. So each link has a loop, which runs only for a request."""

    now = "CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER)"
    started = "0"
    connected = "TRUE"
    roll_call_seconds = 1.0

    def __init__(self, address: LibsqlAddress, role: Role, owner: str, patience: float) -> None:
        super().__init__(address.name, patience)
        self._address, self._owner = address, owner
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._client: Client | None = None
        self._file: sqlite3.Connection | None = None
        self._asking = False

    @property
    def waiting(self) -> bool:
        return (self._asking and self._address.path is None) or self._pausing

    def connect(self) -> None:
        if self._client is None:
            self._send([Statement("SELECT 1")], SILENCE)

    def close(self) -> None:
        if self._client is not None:
            self._runner.run(self._disconnect())
        self._runner.close()
        if self._file is not None:
            self._file.close()

    def prepare(self) -> None:
        if self._address.path is not None:
            self._prepare_file()
        self.connect()
        while due := self._set_up_statements():
            try:
                self.write([Statement(sql) for sql in due])
            except StoreError:
                if self._set_up_statements() == due:  # or else another process was quicker
                    raise

    def read(self, statements: Sequence[Statement]) -> list[Rows]:
        return self._send(statements, self.patience + SILENCE)

    def write(self, statements: Sequence[Statement], batches: Sequence[Batch] = ()) -> list[Rows]:
        return self._send(statements, self.patience + SILENCE)

    def if_unchanged(self, guard: Statement, then: Statement) -> list[Statement]:
        return [guard, Statement(f"{then.sql} AND changes() = 0", then.values)]

    def commits_since(self, mark: Any) -> tuple[Any, Rows]:
        statements = [Statement("SELECT COALESCE(MAX(number), 0) FROM commits")]
        if mark is not None:
            sql = "SELECT sessions FROM commits WHERE number > ? AND writer <> ?"
            statements.append(Statement(sql, (mark, self._owner)))
        [(present,)], *commits = self.read(statements)
        return present, commits[0] if commits else []

    def wait_for_commit(self, seconds: float) -> bool:
        """The server tells nobody."""
        time.sleep(max(min(seconds, _SECONDS_BETWEEN_LOOKS), 0))
        return True

    def _set_up_statements(self) -> list[str]:
        """What the database still lacks: our tables, those that only a server has, or an upgrade."""
        names = {name for (name,) in self.read([Statement("SELECT name FROM sqlite_master")])[0]}
        if upgrades.FORMAT_TABLE in names:
            [[(version,)]] = self.read([Statement(upgrades.READ_VERSION)])
            upgrades.check_version(self.name, version)
            missing = []
        elif names >= {"sessions", "chunks", "shares", "changes"}:  # it began as a local file of format 1
            version, missing = 1, upgrades.MARK_AS_FORMAT_1
        elif taken := names & _OUR_NAMES:
            raise ConfigError(f"{self.name} has another program's table {min(taken)!r}. Use another database.")
        else:
            version, missing = 1, [*files.TABLES, *upgrades.MARK_AS_FORMAT_1]
        server_tables = [] if names >= {"owners", "commits"} else _SERVER_TABLES
        return [*missing, *server_tables, *upgrades.upgrade_from(version, files.TYPES)]

    def _prepare_file(self) -> None:
        """As any local database. It stays open, or each of the client's connections would end in a checkpoint."""
        path = self._address.path
        assert path is not None
        try:
            files.check_place(path)
            self._file = self._file or files.connect(path, timeout=0, create=True)
            files.prepare(self._file, path)
        except (sqlite3.Error, OSError) as error:
            raise files.explain(error, path) from error

    def _send(self, statements: Sequence[Statement], seconds: float) -> list[Rows]:
        self._asking = True
        try:
            found = self._runner.run(self._batch(statements, seconds))
        finally:
            self._asking = False
        if isinstance(found, Exception):
            raise found  # out here, so that the client's error, which may hold the token, is not its context
        return found

    async def _batch(self, statements: Sequence[Statement], seconds: float) -> list[Rows] | Exception:
        try:
            self._client = self._client or new_client(self._address)
            async with asyncio.timeout(seconds):
                found = await self._client.batch([(each.sql, list(each.values)) for each in statements])  # type: ignore[arg-type]
            return [[row.astuple() for row in result.rows] for result in found]
        except (UnicodeError, OverflowError) as error:
            return self.turned_down(self._clean(error))
        except LibsqlError as error:
            if fault := self._explain(error):
                return fault
            reason = self._clean(error.explanation)
        except TimeoutError:
            reason = "the server does not answer"
        except Exception as error:  # the client passes on whatever the network, or a reply it cannot read, raises
            reason = self._clean(describe(error))
        await self._disconnect()
        # A WebSocket server that refuses a token may close before its reason has been read.
        refusal = r"\b40[13]\b|auth|jwt|token|closing transport"
        if re.search(refusal, reason.replace(self._address.url, ""), re.IGNORECASE):
            reason += f". The token goes after '?authToken=' or in {TOKEN_VARIABLE}"
        return self.lost(reason)

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(SILENCE):
                    await client.close()

    def _explain(self, error: LibsqlError) -> Exception | None:
        """None unless the server or SQLite itself refused, so that the batch is known not to have been written."""
        said = f"{error.code} {error.explanation}"
        if "NOT NULL constraint failed: commits.refused" in said:
            return Refused()
        if re.search(r"SQLITE_(BUSY|LOCKED|PROTOCOL)|TRANSACTION_(BUSY|TIMEOUT)|database is locked", said):
            return self.locked()
        if "SQLITE_FULL" in said:
            return self.full()
        if re.search(r"SQLITE_(IOERR|CANTOPEN)", said):
            return None
        if error.code.startswith(("SQL", "BLOCKED", "RESPONSE_TOO_LARGE")) or re.search(
            "SQLite error|status 413", said
        ):
            return self.turned_down(self._clean(error.explanation))
        return None

    def _clean(self, text: object) -> str:
        return without(self._address.token, text)[:300]
