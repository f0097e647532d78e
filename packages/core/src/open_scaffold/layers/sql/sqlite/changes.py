"""Noticing what other processes write. SQLite tells nobody, so a thread looks."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable

from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.layers import stored_form
from open_scaffold.layers.sql.driver import Rows, Statement
from open_scaffold.layers.sql.sqlite.connection import Connection
from open_scaffold.layers.sql.sqlite.owners import Owners

LATEST_CHANGE = Statement("SELECT COALESCE(MAX(number), 0) FROM changes")

# One statement with one row, since for each this thread takes the GIL from the event loop.
_NEWS = (
    f"SELECT (SELECT COALESCE(MIN(number), 0) FROM changes), ({LATEST_CHANGE.sql}),"
    " json_group_array(DISTINCT session_id) FROM changes WHERE number > ? AND owner <> ? AND session_id <> ''"
)

_SECONDS_BETWEEN_LOOKS = 0.015
_LOOKS_BETWEEN_ROLL_CALLS = 10
SECONDS_TO_NOTICE = 10 * _SECONDS_BETWEEN_LOOKS
"""How long other processes get to learn of a deletion before its id is blanked."""


def blank_deleted(up_to: int) -> Statement:
    """The rows stay, or their numbers would be used again and watchers would miss those changes."""
    sql = "UPDATE changes SET session_id = '' WHERE number <= ? AND session_id NOT IN (SELECT id FROM sessions)"
    return Statement(sql, (up_to,))


class Watcher:
    """Reports the sessions changed after change number `seen`, and those whose owner dies."""

    def __init__(self, connection: Connection, owners: Owners, seen: int, report: Callable[[list[str]], None]) -> None:
        self._connection, self._owners, self._seen, self._report = connection, owners, seen, report
        self._dead: set[str] = set()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="scaffold-watcher", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Blocks until the thread has ended."""
        self._stopped.set()
        self._connection.lock_timeout = 0
        self._thread.join()

    def _watch(self) -> None:
        with contextlib.closing(self._connection):
            for look in itertools.count():
                # What a failed look misses, the next one finds.
                with contextlib.suppress(ScaffoldError):
                    self._tell(self._written())
                    if look % _LOOKS_BETWEEN_ROLL_CALLS == 0:
                        self._tell(self._orphaned())
                if self._stopped.wait(_SECONDS_BETWEEN_LOOKS):
                    return

    def _written(self) -> Rows:
        [[(oldest, latest, changed)]] = self._read(Statement(_NEWS, (self._seen, self._owners.me)))
        rows = [(session_id,) for session_id in stored_form.decode(changed, list)]
        if oldest > self._seen + 1:  # we fell so far behind that any session may have changed
            rows += self._read(Statement("SELECT id FROM sessions"))[0]
        self._seen = latest
        return rows

    def _orphaned(self) -> Rows:
        [owners] = self._read(Statement("SELECT DISTINCT owner FROM sessions WHERE owner IS NOT NULL"))
        dead = {owner for (owner,) in owners if owner in self._dead or not self._owners.is_alive(owner)}
        sql = "SELECT id FROM sessions WHERE owner = ?"
        found = self._read(*(Statement(sql, (owner,)) for owner in dead - self._dead))
        self._dead = dead
        return list(itertools.chain(*found))

    def _read(self, *statements: Statement) -> list[Rows]:
        found = self._connection.read(statements)
        if isinstance(found, ScaffoldError):
            raise found
        return found

    def _tell(self, rows: Rows) -> None:
        self._report([session_id for (session_id,) in rows])
