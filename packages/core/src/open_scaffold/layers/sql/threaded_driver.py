"""The half of a driver that runs on the event loop. Its other half blocks, on threads."""

from __future__ import annotations

import abc
import functools
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import anyio
import msgspec

from open_scaffold.concurrency.loop import running_loop
from open_scaffold.domain.errors import ScaffoldError, StoreError
from open_scaffold.layers.sql.driver import Batch, Rows
from open_scaffold.layers.sql.request_thread import PENDING, GroupThread

logger = logging.getLogger("open_scaffold")

Outcome = Rows | ScaffoldError | None

IN_DOUBT = "STORE_IN_DOUBT"
"""The code of the error for a write that may have been made."""

_LONGEST_DEFERRAL = 1.0
_IDS_PER_REPORT = 500
_NOTHING = Batch(())


class _Write(msgspec.Struct, frozen=True, gc=False):
    batch: Batch
    asked_at: float


class ThreadedDatabase(abc.ABC):
    """Most of a `Database`. It belongs to the event loop that made it."""

    def __init__(self, stalled: Callable[[], bool], read_only: bool) -> None:
        self._read_only = read_only
        self._how_to_write = "Open it without read_only, and as a user who may write."
        self._loop = running_loop()
        self._writer = GroupThread("scaffold-writer", self._loop, self._serve, stalled)
        self._deferred_writes: list[Batch] = []
        self._deferred_under_way = 0
        self._listeners: list[Callable[[Sequence[str]], None]] = []
        self._closed = False

    @abc.abstractmethod
    async def _start_watching(self) -> None:
        """Have `_report` called with what has changed since the opening, so that a late `watch` misses nothing."""

    @abc.abstractmethod
    def _stop_waiting(self, *, for_writes: bool) -> None:
        """Give up on locks and outages, as the database is closing."""

    @abc.abstractmethod
    def _commit(self, batches: Sequence[Batch], asked_at: float) -> Sequence[Outcome]:
        """On the writer's thread."""

    @abc.abstractmethod
    def _disconnect(self) -> None:
        """On the writer's thread, last of all."""

    async def close(self) -> None:
        """Write what is still to be written, then free the leases. It also tidies up after a failed opening."""
        # Whoever asked for any other write that still waits has been cancelled.
        self._stop_waiting(for_writes=not (self._deferred_writes or self._deferred_under_way))
        self._send_deferred()
        self._closed = True
        closed = self._writer.finish(self._disconnect)
        with anyio.CancelScope(shield=True):
            await closed.result()
            await anyio.to_thread.run_sync(self._writer.join)

    async def write(self, batch: Batch, undo: Batch | None = None) -> Rows | None:
        self._check_open()
        if self._read_only:
            message = f"The database is open for reading only. {self._how_to_write}"
            raise StoreError(message, code="STORE_READ_ONLY", retryable=False)
        self._send_deferred()
        job = self._writer.submit(_Write(batch, time.monotonic()))
        try:
            rows: Rows | None = await job.result()
        except BaseException:
            if undo is not None:
                job.afterwards = functools.partial(self._undo, undo)
                if job.outcome is not PENDING:
                    job.afterwards(job.outcome)
            raise
        return rows

    def write_later(self, batch: Batch) -> None:
        self._check_open()
        if self._read_only:  # Reading may make a snapshot, which only saves time.
            return
        if not self._deferred_writes:
            self._loop.later(_LONGEST_DEFERRAL, functools.partial(self._send_if_still_waiting, self._deferred_writes))
        self._deferred_writes.append(batch)

    async def flush(self) -> None:
        if self._deferred_writes or self._deferred_under_way:
            await self.write(_NOTHING)

    async def scrub(self) -> None:
        """A server's files are its own to clear."""
        await self.flush()

    async def watch(self, changed: Callable[[str], None]) -> None:
        send, receive = anyio.create_memory_object_stream[Sequence[str]](float("inf"))
        with send, receive:
            self._listeners.append(send.send_nowait)
            try:
                if not self._closed:
                    await self._start_watching()
                async for session_ids in receive:
                    for session_id in session_ids:
                        changed(session_id)
            finally:
                self._listeners.remove(send.send_nowait)

    def _report(self, session_ids: Sequence[str]) -> None:
        """From any thread."""
        for start in range(0, len(session_ids), _IDS_PER_REPORT):
            self._loop.from_thread(functools.partial(self._tell, session_ids[start : start + _IDS_PER_REPORT]))

    def _tell(self, session_ids: Sequence[str]) -> None:
        for listener in self._listeners:
            listener(session_ids)

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError("The database is closed. Use the runtime only inside its `async with`.", retryable=False)

    def _undo(self, undo: Batch, outcome: Outcome) -> None:
        written = isinstance(outcome, list) or (isinstance(outcome, StoreError) and outcome.code == IN_DOUBT)
        if written and not self._closed:
            self._deferred_writes.append(undo)
            self._send_deferred()

    def _send_if_still_waiting(self, deferred: list[Batch]) -> None:
        if deferred is self._deferred_writes:
            self._send_deferred()

    def _send_deferred(self) -> None:
        if not self._deferred_writes:
            return
        deferred, self._deferred_writes = self._deferred_writes, []
        self._deferred_under_way += len(deferred)
        for batch in deferred:
            job = self._writer.submit(_Write(batch, time.monotonic()))
            job.afterwards = functools.partial(self._deferred_written, batch)

    def _deferred_written(self, batch: Batch, outcome: Outcome) -> None:
        self._deferred_under_way -= 1
        if not isinstance(outcome, ScaffoldError):
            return
        if outcome.retryable and not self._closed:
            self.write_later(batch)
        else:
            logger.warning("A recording or snapshot was not saved. %s", outcome.message)

    def _serve(self, requests: Sequence[_Write | Callable[[], object]]) -> list[Any]:
        """On a thread: commit the writes together, then make the calls."""
        writes = [request for request in requests if isinstance(request, _Write)]
        written = iter(self._commit([write.batch for write in writes], writes[-1].asked_at) if writes else ())
        return [next(written) if isinstance(request, _Write) else self._call(request) for request in requests]

    def _call(self, call: Callable[[], object]) -> object:
        try:
            return call()
        except ScaffoldError as error:
            return error
