"""A local database: one thread writes and one reads, so neither waits for the other."""

from __future__ import annotations

import functools
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

import anyio

from open_scaffold.layers.sql.driver import Batch, Rows, Statement
from open_scaffold.layers.sql.request_thread import GroupThread
from open_scaffold.layers.sql.sqlite import files
from open_scaffold.layers.sql.sqlite.changes import LATEST_CHANGE, SECONDS_TO_NOTICE, Watcher, blank_deleted
from open_scaffold.layers.sql.sqlite.connection import LEASED, Connection
from open_scaffold.layers.sql.sqlite.owners import Owners
from open_scaffold.layers.sql.threaded_driver import Outcome, ThreadedDatabase


class SqliteDatabase(ThreadedDatabase):
    """A `Database` in a file or, with no path, in memory."""

    leased = LEASED

    def __init__(self, path: Path | None, lock_timeout: float, read_only: bool) -> None:
        super().__init__(lambda: self._writing.waiting_for_lock, read_only)
        self._path, self._lock_timeout = path, lock_timeout
        self._owners = Owners(path)
        self.owner = self._owners.me
        self._writing = self._connection()
        self._reading = self._connection() if path else self._writing
        self._reader = self._writer
        if path:
            self._reader = GroupThread(
                "scaffold-reader", self._loop, self._serve, lambda: self._reading.waiting_for_lock
            )
        self._watcher: Watcher | None = None
        self._change_at_opening = 0

    @property
    def commits(self) -> int:
        return self._writing.commits

    async def open(self) -> None:
        await self._writer.submit(self._open_files).result()
        [[(self._change_at_opening,)]] = await self.read(LATEST_CHANGE)

    async def close(self) -> None:
        if self._reader is not self._writer:
            self._reader.finish(lambda: None)
        await super().close()

    async def read(self, *statements: Statement) -> list[Rows]:
        self._check_open()
        found: list[Rows] = await self._reader.submit(functools.partial(self._reading.read, statements)).result()
        return found

    async def scrub(self) -> None:
        if self._path:
            [[(latest,)]] = await self.read(LATEST_CHANGE)
            await anyio.sleep(SECONDS_TO_NOTICE)
            await self.write(Batch([blank_deleted(latest)]))
            await self._writer.submit(self._writing.rewrite).result()

    async def _start_watching(self) -> None:
        if self._path:
            await self._reader.submit(self._start_watcher).result()

    def _stop_waiting(self, *, for_writes: bool) -> None:
        self._reading.lock_timeout = 0
        if for_writes:
            self._writing.lock_timeout = 0

    def _connection(self) -> Connection:
        return Connection(self._path, self._owners, self._lock_timeout)

    # What follows runs on the threads.

    def _commit(self, batches: Sequence[Batch], asked_at: float) -> Sequence[Outcome]:
        return self._writing.write(batches, asked_at)

    def _call(self, call: Callable[[], object]) -> object:
        try:
            return super()._call(call)
        except (sqlite3.Error, OSError) as error:
            return files.explain(error, self._path)

    def _open_files(self) -> None:
        if self._path and self._read_only:
            files.check_exists(self._path, self._lock_timeout)
            self._reading.open(for_writing=False)
            return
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
            self._watcher = Watcher(connection, self._owners, self._change_at_opening, self._report)

    def _disconnect(self) -> None:
        """The writing connection goes last, and takes SQLite's own side files with it."""
        if self._reader is not self._writer:
            self._reader.join()
        if self._watcher:
            self._watcher.stop()
        self._reading.close()
        self._writing.close()
        self._owners.leave()
