"""Reading sessions' summaries. A summary only repeats its log, so a damaged one is rebuilt from there."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec.structs import replace

from open_scaffold.domain.errors import ScaffoldError, StoreError, describe
from open_scaffold.domain.events import Event, WorkflowForked
from open_scaffold.domain.session import SessionInfo
from open_scaffold.engine.log.history import PAGE
from open_scaffold.engine.log.journal import summarise
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold
from open_scaffold.layers import stored_form
from open_scaffold.layers.sql import queries
from open_scaffold.layers.sql.driver import Database
from open_scaffold.layers.store_rules import not_found

logger = logging.getLogger("open_scaffold")

Read = Callable[[str, int, int], Awaitable[list[Event]]]


class Summaries:
    """Reading changes no row. The session's next write stores a whole summary again."""

    def __init__(self, database: Database, read: Read) -> None:
        self._database = database
        self._read = read
        self._rebuilt: dict[str, tuple[tuple[Any, ...], str]] = {}
        """By id, the row and the JSON made for it, so that a worker's every look does not read the log again."""

    async def of(self, row: Sequence[Any], *, leased: bool, pending: bool = True) -> SessionInfo:
        """`row` holds the columns of `queries.SUMMARY`."""
        session_id, workflow, status, length, json = row
        try:
            info = stored_form.decode_info(json, leased=leased, pending=pending)
        except StoreError:
            pass
        else:
            stored_status = "running" if info.status == "interrupted" else info.status
            if (info.id, info.workflow, stored_status, info.length) == (session_id, workflow, status, length):
                return info
        return stored_form.decode_info(await self._rebuilt_json(session_id), leased=leased, pending=pending)

    async def _rebuilt_json(self, session_id: str) -> str:
        columns = "log, workflow, parent, status, length, created_at, updated_at, wake_at"
        [rows] = await self._database.read(queries.session(session_id, columns))
        if not rows:
            raise not_found(session_id)
        known = self._rebuilt.get(session_id)
        if known is None or known[0] != rows[0]:
            _, workflow, parent, status, length, created_at, updated_at, wake_at = rows[0]
            outline = SessionInfo(
                id=session_id,
                workflow=workflow,
                parent=parent,
                status=status,
                length=length,
                created_at=stored_form.moment_at(created_at),
                updated_at=stored_form.moment_at(updated_at),
                wake_at=None if wake_at is None else stored_form.moment_at(wake_at),
            )
            known = self._rebuilt[session_id] = rows[0], stored_form.encode_info(await self._fill_in(outline))
        return known[1]

    async def _fill_in(self, info: SessionInfo) -> SessionInfo:
        """If the log is damaged too, the outline carries that error, so the session can still be found and deleted."""
        cursor = Cursor()
        try:
            for start in range(0, info.length, PAGE):
                for event in await self._read(info.id, start, min(start + PAGE, info.length)):
                    cursor = fold(cursor, event)
                    if event.position == 0:
                        info = replace(info, metadata=event.payload.metadata)
                    elif isinstance(event.payload, WorkflowForked):
                        info = replace(info, forked_from=event.payload.source, forked_at=event.position)
        except ScaffoldError as error:
            if error.code != "STORE_DAMAGED":
                raise
            cause = error.message
        except (LookupError, TypeError, ValueError, AttributeError, AssertionError) as error:
            cause = f"Its events do not fit together: {describe(error)}"
        else:
            logger.warning("The summary of session %s is damaged, and was rebuilt from its log.", info.id)
            return replace(summarise(info, cursor, info.status, []), status=info.status, wake_at=info.wake_at)
        fault = stored_form.damaged(f"neither the summary nor the log of session {info.id!r} can be read")
        logger.warning("The summary of session %s is damaged, and cannot be rebuilt. %s", info.id, cause)
        return replace(info, error=fault.to_dict())
