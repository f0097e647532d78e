"""What the SQL stores need from a database. They keep to SQL that SQLite and PostgreSQL share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import msgspec

Rows = list[tuple[Any, ...]]


class Statement(msgspec.Struct, frozen=True, gc=False):
    """SQL with a `?` for each value. A `guard` that changes no row refuses its whole batch."""

    sql: str
    values: Sequence[object] = ()
    guard: bool = False
    merges: bool = False
    """It can be run as one with its like from other batches: it has all its values in one `VALUES` row, on a line of
    its own, and returns nothing. As a guard, it changes one row."""
    between_turns: bool = False
    """It relies on a row that a batch `in_turn` may delete, so its own batch never runs beside one of those."""


class Batch(msgspec.Struct, frozen=True, gc=False):
    """One write, all or nothing. No statement depends on what another returns, so it can be sent in one piece."""

    statements: Sequence[Statement]
    changes: Sequence[str] = ()
    """The ids of the sessions that other processes' watchers are told of."""
    recall: Statement | None = None
    """A query for the rows that it returns, in case it is written but the reply is lost."""
    in_turn: bool = False
    """It depends on rows that it does not change, so no two such batches may run side by side."""


class Database(Protocol):
    """A driver. Every fault of the database is raised as `StoreError`."""

    owner: str
    """What the leases taken through this database hold in `sessions.owner`."""

    leased: str
    """An SQL condition on a row of `sessions`: its `owner` is alive. It is false, never NULL, without one."""

    @property
    def commits(self) -> int:
        """How many commits have been flushed since it was opened."""

    async def read(self, *statements: Statement) -> list[Rows]:
        """The rows of each statement, all from one moment."""

    async def write(self, batch: Batch, undo: Batch | None = None) -> Rows | None:
        """Flush a batch, after all that were given before it. Gives the rows it returns, or None if it was refused.

        Cancelling the caller does not take the batch back; if it is then written, `undo` follows it.
        So it does after an error that leaves open whether it was written.
        """

    def write_later(self, batch: Batch) -> None:
        """Have a batch ride along with the next commit. It is tried again while the database is locked or full."""

    async def flush(self) -> None:
        """Write what `write_later` still holds."""

    async def scrub(self) -> None:
        """Clear the bytes of deleted rows out of the database's files, where those are ours to rewrite."""

    async def watch(self, changed: Callable[[str], None]) -> None:
        """Until cancelled, report the `changes` of other owners' batches, and the sessions of owners that die."""
