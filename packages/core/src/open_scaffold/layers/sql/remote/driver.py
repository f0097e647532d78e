"""A database on a server, through a fixed pool of connections that all sessions share."""

from __future__ import annotations

import functools
import itertools
import secrets
import time
from collections.abc import Sequence
from typing import NamedTuple

from open_scaffold.domain.errors import ConfigError, StoreError
from open_scaffold.layers.sql import upgrades
from open_scaffold.layers.sql.driver import Batch, Rows, Statement
from open_scaffold.layers.sql.remote.committer import Committer
from open_scaffold.layers.sql.remote.keeper import Keeper
from open_scaffold.layers.sql.remote.link import LOCKED, UNREACHABLE, Link, NewLink
from open_scaffold.layers.sql.request_thread import GroupThread
from open_scaffold.layers.sql.threaded_driver import Outcome, ThreadedDatabase

_READERS = 2
_KEEPERS_PATIENCE = 1.0


class _Read(NamedTuple):
    statements: Sequence[Statement]
    asked_at: float


class RemoteDatabase(ThreadedDatabase):
    leased = "(owner IS NOT NULL)"  # keepers free what the dead hold

    def __init__(self, new_link: NewLink, lock_timeout: float, read_only: bool) -> None:
        super().__init__(lambda: self._writing.waiting, read_only)
        self.owner = secrets.token_hex(8)
        self._writing = new_link("writer", self.owner, lock_timeout)
        self._committer = Committer(self._writing, self.owner)
        self._keeper = Keeper(new_link("keeper", self.owner, _KEEPERS_PATIENCE), self.owner, self._report)
        self._reading = [new_link("reader", self.owner, lock_timeout) for _ in range(_READERS)]
        self._readers = [self._reader(link) for link in self._reading]

    @property
    def commits(self) -> int:
        return self._committer.commits

    async def open(self) -> None:
        await self._writer.submit(self._connect).result()

    async def close(self) -> None:
        for reader in self._readers:
            reader.finish(_Read((), 0))
        await super().close()

    async def read(self, *statements: Statement) -> list[Rows]:
        self._check_open()
        reader = min(self._readers, key=lambda reader: reader.busy)
        found: list[Rows] = await reader.submit(_Read(statements, time.monotonic())).result()
        return found

    async def _start_watching(self) -> None:
        self._keeper.watching = True

    def _stop_waiting(self, *, for_writes: bool) -> None:
        for link in [*self._reading, self._writing] if for_writes else self._reading:
            link.patience = 0

    def _reader(self, link: Link) -> GroupThread:
        return GroupThread("scaffold-reader", self._loop, functools.partial(_read, link), lambda: link.waiting)

    # What follows runs on the writer's thread.

    def _commit(self, batches: Sequence[Batch], asked_at: float) -> Sequence[Outcome]:
        return self._committer.write(batches, asked_at)

    def _connect(self) -> None:
        """A server that cannot be reached is not waited for here: most often the address is wrong."""
        try:
            if not self._read_only and self._writing.may_only_read():
                self._read_only = True
                if grants := self._writing.grants_to_write():
                    self._how_to_write = f"For this user to write, open it again after an administrator runs: {grants}"
            if self._read_only:
                [[(version,)]] = self._writing.read([Statement(upgrades.READ_VERSION)])
                upgrades.check_version(self._writing.name, version)
                return
            self._writing.patiently(self._writing.prepare, time.monotonic(), despite=[LOCKED])
            self._keeper.start(self._writing.patience)
        except StoreError as error:
            if error.code == UNREACHABLE or not error.retryable:
                raise ConfigError(error.message) from None
            raise

    def _disconnect(self) -> None:
        for reader, link in zip(self._readers, self._reading, strict=True):
            reader.join()
            link.close()
        self._keeper.stop()
        self._writing.close()


def _read(link: Link, reads: Sequence[_Read]) -> list[list[Rows] | StoreError]:
    """All in one round trip; if one is turned down, each on its own."""
    statements = [statement for read in reads for statement in read.statements]
    try:
        found = iter(link.patiently(lambda: link.read(statements), reads[-1].asked_at) if statements else ())
    except StoreError as error:
        if len(reads) > 1 and not error.retryable:
            return [_read(link, [read])[0] for read in reads]
        return [StoreError(error.message, code=error.code, retryable=error.retryable) for _ in reads]
    return [list(itertools.islice(found, len(read.statements))) for read in reads]
