"""A local database: one thread writes and one reads, so neither waits for the other."""

from __future__ import annotations

import functools
import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from open_scaffold.domain.errors import ScaffoldError, StoreError
from open_scaffold.layers.sql.driver import Batch, Rows, Statement
from open_scaffold.layers.sql.sqlite import files
from open_scaffold.layers.sql.sqlite.changes import LATEST_CHANGE, Watcher
from open_scaffold.layers.sql.sqlite.connection import LEASED, Connection, Outcome
from open_scaffold.layers.sql.sqlite.loop import running_loop
from open_scaffold.layers.sql.sqlite.owners import Owners
from open_scaffold.layers.sql.sqlite.thread import GroupThread

logger = logging.getLogger("open_scaffold")

_RIDERS_WAIT = 1.0
_NOTHING = Batch(())


class _Write(NamedTuple):
    batch: Batch
    asked_at: float


class SqliteDatabase:
    """A `Database` in a file or, with no path, in memory. It belongs to the event loop that made it."""

    leased = LEASED

    def __init__(self, path: Path | None, lock_timeout: float) -> None:
        self._path, self._lock_timeout = path, lock_timeout
        self._loop = running_loop()
        self._owners = Owners(path)
        self.owner = self._owners.me
        self._writing = self._connection()
        self._reading = self._connection() if path else self._writing
        self._writer = GroupThread("scaffold-writer", self._loop, self._serve, lambda: self._writing.waiting_for_lock)
        self._reader = self._writer
        if path:
            self._reader = GroupThread(
                "scaffold-reader", self._loop, self._serve, lambda: self._reading.waiting_for_lock
            )
        self._riders: list[Batch] = []
        self._riders_under_way = 0
        self._listeners: list[Callable[[list[str]], None]] = []
        self._watcher: Watcher | None = None
        self._change_at_opening = 0
        self._closed = False

    @property
    def commits(self) -> int:
        return self._writing.commits

    async def open(self) -> None:
        await self._writer.submit(self._open_files).result()
        [[(self._change_at_opening,)]] = await self.read(LATEST_CHANGE)

    async def close(self) -> None:
        """Write what is still to be written, then free the leases. It also tidies up after a failed `open`."""
        if not (self._riders or self._riders_under_way):
            self._writing.lock_timeout = 0  # whoever asked for a write that still waits has been cancelled
        self._reading.lock_timeout = self._writing.lock_timeout
        self._send_riders()
        self._closed = True
        if self._reader is not self._writer:
            self._reader.finish(lambda: None)
        closed = self._writer.finish(self._close_files)
        with anyio.CancelScope(shield=True):
            await closed.result()
        self._writer.join()

    async def read(self, *statements: Statement) -> list[Rows]:
        self._check_open()
        found: list[Rows] = await self._reader.submit(functools.partial(self._reading.read, statements)).result()
        return found

    async def write(self, batch: Batch, undo: Batch | None = None) -> Rows | None:
        self._check_open()
        self._send_riders()
        job = self._writer.submit(_Write(batch, time.monotonic()))
        try:
            rows: Rows | None = await job.result()
        except anyio.get_cancelled_exc_class():
            if undo is not None:
                job.afterwards = functools.partial(self._undo, undo)
                if job.done.is_set():
                    job.afterwards(job.outcome)
            raise
        return rows

    def write_later(self, batch: Batch) -> None:
        self._check_open()
        if not self._riders:
            self._loop.later(_RIDERS_WAIT, functools.partial(self._send_if_still_waiting, self._riders))
        self._riders.append(batch)

    async def flush(self) -> None:
        if self._riders or self._riders_under_way:
            await self.write(_NOTHING)

    async def watch(self, changed: Callable[[str], None]) -> None:
        send, receive = anyio.create_memory_object_stream[list[str]](float("inf"))
        with send, receive:
            self._listeners.append(send.send_nowait)
            try:
                if self._path and not self._closed:
                    await self._reader.submit(self._start_watcher).result()
                async for session_ids in receive:
                    for session_id in session_ids:
                        changed(session_id)
            finally:
                self._listeners.remove(send.send_nowait)

    def _report(self, session_ids: list[str]) -> None:
        for listener in self._listeners:
            listener(session_ids)

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError("The database is closed. Use the runtime only inside its `async with`.", retryable=False)

    def _undo(self, undo: Batch, outcome: Outcome) -> None:
        if isinstance(outcome, list) and not self._closed:
            self._riders.append(undo)
            self._send_riders()

    def _send_if_still_waiting(self, riders: list[Batch]) -> None:
        if riders is self._riders:
            self._send_riders()

    def _send_riders(self) -> None:
        if not self._riders:
            return
        riders, self._riders = self._riders, []
        self._riders_under_way += len(riders)
        for batch in riders:
            job = self._writer.submit(_Write(batch, time.monotonic()))
            job.afterwards = functools.partial(self._rider_arrived, batch)

    def _rider_arrived(self, batch: Batch, outcome: Outcome) -> None:
        self._riders_under_way -= 1
        if not isinstance(outcome, ScaffoldError):
            return
        if outcome.retryable and not self._closed:
            self.write_later(batch)
        else:
            logger.warning("A recording or snapshot was not saved. %s", outcome.message)

    # What follows runs on the threads.

    def _serve(self, requests: Sequence[_Write | Callable[[], object]]) -> list[Any]:
        """Commit the writes together, then make the calls."""
        writes = [request for request in requests if isinstance(request, _Write)]
        written = iter(self._writing.write([write.batch for write in writes], writes[-1].asked_at) if writes else ())
        return [next(written) if isinstance(request, _Write) else self._call(request) for request in requests]

    def _call(self, call: Callable[[], object]) -> object:
        try:
            return call()
        except (sqlite3.Error, OSError, ScaffoldError) as error:
            return files.explain(error, self._path)

    def _connection(self) -> Connection:
        return Connection(self._path, self._owners, self._lock_timeout)

    def _open_files(self) -> None:
        if self._path:
            files.check_place(self._path)
        self._writing.open(for_writing=True)
        if self._path:
            self._reading.open(for_writing=False)
        self._owners.join()

    def _start_watcher(self) -> None:
        if self._watcher is None:
            connection = self._connection()
            connection.open(for_writing=False)
            # From the opening on, so that nothing is missed while a caller's `watch` is starting.
            self._watcher = Watcher(connection, self._owners, self._change_at_opening, self._loop, self._report)

    def _close_files(self) -> None:
        """The writing connection goes last, and takes SQLite's own side files with it."""
        if self._reader is not self._writer:
            self._reader.join()
        if self._watcher:
            self._watcher.stop()
        self._reading.close()
        self._writing.close()
        self._owners.leave()
