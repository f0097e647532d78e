"""PostgreSQL's dialect, set-up and errors."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import psycopg

from open_scaffold.domain.errors import ConfigError, StoreError
from open_scaffold.layers.sql import schema, upgrades
from open_scaffold.layers.sql.driver import Batch, Rows, Statement
from open_scaffold.layers.sql.postgres import grants, poolers
from open_scaffold.layers.sql.postgres.address import PostgresAddress, parse
from open_scaffold.layers.sql.postgres.connection import Connection
from open_scaffold.layers.sql.remote import schema as remote_schema
from open_scaffold.layers.sql.remote.link import SILENCE, Link, NewLink, Refused, Role, without

T = TypeVar("T")

SCHEMA = CHANNEL = "open_scaffold"

_OLDEST_SERVER = 13
_BETWEEN_WAKINGS = 0.01
_LONGEST_LOCK_WAIT = 2.0
"""A longer wait is made of several, so that closing can end it."""

# Advisory locks: two under our own number, and one for each owner, whose name is a 64-bit number in hex.
_OURS = int.from_bytes(b"OScf")
_CREATING, _IN_TURN = f"{_OURS}, 1", f"{_OURS}, 2"
_KEY = "('x' || {})::bit(64)::bigint"

_TYPES = schema.ColumnTypes(
    serial="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", blob="BYTEA", text='TEXT COLLATE "C"'
)
_TABLES = [
    *schema.tables(_TYPES),
    *upgrades.MARK_AS_FORMAT_1,
    *remote_schema.tables(commit_number="XID8 NOT NULL DEFAULT pg_current_xact_id()"),
    "CREATE INDEX commits_by_number ON commits (number)",
    # These are compressed already.
    *(f"ALTER TABLE {table} ALTER data SET STORAGE EXTERNAL" for table in ("chunks", "snapshots", "recordings")),
]
_SETTINGS = [
    f"SET search_path = {SCHEMA}",
    "SET standard_conforming_strings = on",
    "SET idle_in_transaction_session_timeout = '10s'",
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
    # Every statement has its index, and a plan made while the tables were empty must use it too.
    "SET enable_seqscan = off",
    "SET enable_bitmapscan = off",
    # These ways of joining would read a whole index, to match it against a few rows.
    "SET enable_hashjoin = off",
    "SET enable_mergejoin = off",
    "SET enable_material = off",
    "SET jit = off",
]


def postgres_links(address: str) -> NewLink:
    return functools.partial(PostgresLink, parse(address))


class PostgresLink(Link):
    now = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
    started = "(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint"
    connected = f"NOT pg_try_advisory_xact_lock({_KEY.format('owner')})"
    roll_call_seconds = 0.25

    def __init__(self, address: PostgresAddress, role: Role, owner: str, patience: float) -> None:
        super().__init__(address.name, patience)
        self._address, self._role, self._owner = address, role, owner
        self._connection: Connection | None = None
        self._needs: Sequence[str] = grants.TO_WRITE if role == "keeper" else grants.TO_READ
        # The writer connects first, and only then is there room for the check's connection in a pool of four.
        self._pooler_checked = role != "writer"

    @property
    def waiting(self) -> bool:
        connection = self._connection
        return connection is None or connection.waiting or self._pausing

    def connect(self) -> None:
        self._using(lambda _: None)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def prepare(self) -> None:
        self._needs = grants.TO_WRITE
        self._using(self._prepare)

    def may_only_read(self) -> bool:
        sql = (
            "SELECT has_table_privilege(pg_class.oid, 'SELECT') AND (current_setting('transaction_read_only') = 'on'"
            " OR NOT has_table_privilege(pg_class.oid, 'INSERT, UPDATE, DELETE'))"
            " FROM pg_class JOIN pg_namespace ON relnamespace = pg_namespace.oid"
            f" WHERE nspname = '{SCHEMA}' AND relname = 'sessions'"
        )
        return self.read([Statement(sql)]) == [[(True,)]]

    def grants_to_write(self) -> str:
        return self._using(lambda connection: grants.lacking(connection, SCHEMA, grants.TO_WRITE))

    def read(self, statements: Sequence[Statement]) -> list[Rows]:
        return self._using(lambda connection: connection.transact(statements, "REPEATABLE READ"))

    def write(self, statements: Sequence[Statement], batches: Sequence[Batch] = ()) -> list[Rows]:
        locks = []
        if any(batch.in_turn for batch in batches):
            locks.append(Statement(f"SELECT pg_advisory_xact_lock({_IN_TURN})"))
        elif any(statement.between_turns for statement in statements):
            locks.append(Statement(f"SELECT pg_advisory_xact_lock_shared({_IN_TURN})"))
        changed = [session_id for batch in batches for session_id in batch.changes]
        if len(changed) > 1:  # locked in one order by everyone, or groups would deadlock
            sql = "SELECT COUNT(*) FROM (SELECT FROM sessions WHERE id = ANY(?) ORDER BY id FOR UPDATE) AS locked"
            locks.append(Statement(sql, (changed,)))
        # Inside the transaction, NOTIFY would have all writers flush in turn. If it is lost, a roll call makes up.
        ring = f"NOTIFY {CHANNEL}, '{self._owner}'" if changed else ""
        found = self._using(lambda connection: connection.transact([*locks, *statements], "READ COMMITTED", ring))
        return found[len(locks) :]

    def if_unchanged(self, guard: Statement, then: Statement) -> list[Statement]:
        otherwise = f"{then.sql} AND NOT EXISTS (SELECT FROM changed)"
        if " RETURNING " in guard.sql:
            sql = f"WITH changed AS ({guard.sql}), otherwise AS ({otherwise}) SELECT * FROM changed"
        else:
            sql = f"WITH changed AS ({guard.sql} RETURNING 1) {otherwise}"
        return [Statement(sql, (*guard.values, *then.values))]

    def commits_since(self, mark: Any) -> tuple[Any, Rows]:
        """Transactions do not end in the order of their numbers, so the mark is a snapshot."""
        statements = [Statement("SELECT pg_current_snapshot()::text")]
        if mark is not None:
            others = "SELECT sessions FROM commits WHERE writer <> ? AND"
            sql = (
                f"{others} number >= pg_snapshot_xmax(?) AND number < pg_snapshot_xmax(pg_current_snapshot())"
                f" UNION ALL {others} number = ANY(ARRAY(SELECT pg_snapshot_xip(?)))"
            )
            statements.append(Statement(sql, (self._owner, mark) * 2))
        [(present,)], *commits = self.read(statements)
        return present, commits[0] if commits else []

    def wait_for_commit(self, seconds: float) -> bool:
        time.sleep(_BETWEEN_WAKINGS)
        writers = self._using(lambda connection: connection.notifications(max(seconds - _BETWEEN_WAKINGS, 0)))
        return bool(writers - {self._owner})

    def _using(self, use: Callable[[Connection], T]) -> T:
        try:
            if self._connection is None:
                self._connection = self._new_connection()
                self._set_up(self._connection)
            return use(self._connection)
        except psycopg.Error as error:
            fault = self._explain(error)
        except (UnicodeError, OverflowError) as error:
            fault = self.turned_down(self._clean(error))
        raise fault  # out here, so that psycopg's error, which holds the password, is not its context

    def _new_connection(self) -> Connection:
        return Connection(self._address.settings, lambda silent: silent > self.patience + SILENCE)

    def _set_up(self, connection: Connection) -> None:
        script = [*_SETTINGS, f"SET lock_timeout = {int(min(self.patience, _LONGEST_LOCK_WAIT) * 1000) + 1}"]
        if self._role == "keeper":
            script += [f"SELECT pg_advisory_lock_shared({_KEY.format(repr(self._owner))})", f"LISTEN {CHANNEL}"]
        try:
            if not self._pooler_checked:
                poolers.refuse_if_shared(connection, self._new_connection, self._address)
                self._pooler_checked = True
            connection.send(";".join(script).encode())
        except (psycopg.Error, ConfigError):
            self.close()
            raise

    def _prepare(self, connection: Connection) -> None:
        def ask(*script: str) -> Rows:
            return connection.send(";".join(script).encode())[-1]

        if connection.version < _OLDEST_SERVER:
            raise ConfigError(f"{self.name} is on PostgreSQL {connection.version}. Use {_OLDEST_SERVER} or later.")
        if (encoding := ask("SHOW server_encoding")[0][0]) not in ("UTF8", "SQL_ASCII"):
            raise ConfigError(f"{self.name} has the encoding {encoding}. Create one with ENCODING 'UTF8'.")
        contents = ask(
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            f"SELECT pg_advisory_xact_lock({_CREATING})",
            "SELECT relname FROM pg_namespace LEFT JOIN pg_class ON relnamespace = pg_namespace.oid"
            f" WHERE nspname = '{SCHEMA}'",
        )
        if contents in ([], [(None,)]):  # an administrator may have made the schema for us
            ask(*([] if contents else [f"CREATE SCHEMA {SCHEMA}"]), *_TABLES)
        elif (upgrades.FORMAT_TABLE,) not in contents:
            raise ConfigError(f"{self.name} has another program's tables in its schema {SCHEMA}. Use another database.")
        [(version,)] = ask(upgrades.READ_VERSION)
        upgrades.check_version(self.name, version)
        try:
            # The commit is in the same message, so a process that freezes here keeps no table locked.
            ask(*upgrades.upgrade_from(version, _TYPES), "COMMIT")
        except psycopg.errors.InsufficientPrivilege as error:
            reason = self._clean(error.diag.message_primary)
        else:
            return
        raise ConfigError(
            f"{self.name} has format version {version}, and this user may not upgrade it to {upgrades.FORMAT_VERSION}: "
            f"{reason}. Open it once as the owner of its tables, for example with `scaffold list`."
        )

    def _explain(self, error: psycopg.Error) -> Exception:
        state, reason = error.sqlstate or "", self._clean(error.diag.message_primary or error)
        if state == "23502" and error.diag.column_name == "refused":
            return Refused()
        if state in ("55P03", "40P01", "40001"):
            return self.locked()
        if state == "53100":
            return self.full()
        # To a user without USAGE on the schema, it and its tables seem not to exist.
        if state in ("42501", "42P01", "3F000") and (lacking := self._lacking()):
            if " ON DATABASE " in lacking:
                reason += f". Grant this user CREATE on the database, or give it a schema {SCHEMA}"
            return self._not_granted(reason, lacking)
        if "CONNECT privilege" in reason and error.pgconn:  # a failure to connect has no state
            return self._not_granted(reason, grants.to_connect(error.pgconn.db.decode(), error.pgconn.user.decode()))
        # Lost, shut down, cancelled, or now a standby.
        if not state or state.startswith(("08", "57")) or state in ("25006", "25P03"):
            self.close()
            return self.lost(reason)
        if state.startswith(("53", "58")):
            return StoreError(f"{self.name} failed: {reason}. Check the server's log.")
        return self.turned_down(reason)

    def _not_granted(self, reason: str, lacking: str) -> StoreError:
        message = f"{self.name} turned this user down: {reason}. An administrator can run: {lacking}"
        return StoreError(message, retryable=False)

    def _lacking(self) -> str:
        if self._connection is not None:
            with contextlib.suppress(psycopg.Error):
                return grants.lacking(self._connection, SCHEMA, self._needs)
            self.close()
        return ""

    def _clean(self, text: object) -> str:
        return without(self._address.password, text)
