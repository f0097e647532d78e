"""Snapshots in an SQL database."""

from __future__ import annotations

from open_scaffold.layers.sql.driver import Batch, Database, Statement
from open_scaffold.layers.sql.packing import pack, unpack
from open_scaffold.layers.store_rules import as_result


class StateSnapshotStoreLive:
    """The snapshot store on a SQL database, which `open_database()` opens.

    A snapshot is only a cache, so it is written with the next commit and costs no flush of its own.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    @as_result
    async def save(self, session_id: str, kind: str, position: int, data: bytes) -> None:
        # Unpacking takes most of a load's time, which only a much smaller row is worth.
        packed = await pack(data)
        statement = Statement(
            "INSERT INTO snapshots (session_id, kind, position, size, data) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (session_id, kind, position) DO UPDATE SET size = excluded.size, data = excluded.data",
            (session_id, kind, position, len(data), packed if 3 * len(packed) < 2 * len(data) else data),
        )
        self._database.write_later(Batch([statement]))

    @as_result
    async def load(self, session_id: str, kind: str, at_most: int) -> tuple[int, bytes] | None:
        await self._database.flush()
        [rows] = await self._database.read(
            Statement(
                "SELECT position, size, data FROM snapshots WHERE session_id = ? AND kind = ? AND position <= ?"
                " ORDER BY position DESC LIMIT 1",
                (session_id, kind, at_most),
            )
        )
        if not rows:
            return None
        [(position, size, data)] = rows
        return position, await unpack(data, size)

    @as_result
    async def prune(self, session_id: str, kind: str, start: int, stop: int) -> None:
        """Forget the snapshots of that kind from position `start` up to `stop`. It returns a `Result`."""
        sql = "DELETE FROM snapshots WHERE session_id = ? AND kind = ? AND position >= ? AND position < ?"
        self._database.write_later(Batch([Statement(sql, (session_id, kind, start, stop))]))

    @as_result
    async def delete(self, session_id: str) -> None:
        await self._database.write(Batch([Statement("DELETE FROM snapshots WHERE session_id = ?", (session_id,))]))
