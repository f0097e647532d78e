"""Sessions and their logs in an SQL database.

A write never reads first. Its guards decide, and only a refused one is followed by a read, to say why.
"""

from __future__ import annotations

import builtins
import itertools
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from anyio.lowlevel import checkpoint

from open_scaffold.domain.errors import ScaffoldError, SessionNotFound, StoreError
from open_scaffold.domain.events import Event
from open_scaffold.domain.session import FINAL, Letter, SessionInfo
from open_scaffold.layers import store_rules as rules
from open_scaffold.layers import stored_form
from open_scaffold.layers.places import Places, limits_on
from open_scaffold.layers.sql import chunk_rows, queries, schedules, writes
from open_scaffold.layers.sql.driver import Batch, Database, Statement
from open_scaffold.layers.sql.queue import due_sessions, raise_versions
from open_scaffold.layers.sql.reader import PAGE_BYTES, Reader
from open_scaffold.layers.sql.summaries import Summaries
from open_scaffold.layers.sql.tail import Tail
from open_scaffold.layers.store_rules import as_result
from open_scaffold.services.store import Lease, NewSession, Ready, SessionQuery

_SESSIONS_PER_TURN = 500
"""Long work is done in pieces of this size, and the event loop runs between them."""


class EventStoreLive:
    """The event store on a SQL database, which `open_database()` opens."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._summaries = Summaries(database, self._read)
        self._tails: dict[str, Tail] = {}
        """Of the sessions that are leased here."""

    @as_result
    async def create(self, sessions: Sequence[NewSession]) -> None:
        statements = []
        for count, new in enumerate(sessions, 1):
            statements += await writes.create(new, owner=None)
            if count % _SESSIONS_PER_TURN == 0:
                await checkpoint()
        if statements and await self._database.write(Batch(statements, [new.info.id for new in sessions])) is None:
            raise await self._why_not_created(sessions)

    @as_result
    async def begin(self, session: NewSession) -> Lease:
        database, session_id = self._database, session.info.id
        blocks: set[str] = set()
        if rows := await database.write(
            await writes.begin(database, session, blocks), undo=writes.disown(database, session_id)
        ):
            tail = self._tails[session_id] = Tail(rows[0][0], running=session.info.status == "running")
            tail.blocks = blocks
            return Lease(session_id, rows[0][0])
        raise await self._why_not_created([session])

    @as_result
    async def acquire(self, session_id: str) -> Lease:
        return await self._acquire(session_id, {})

    @as_result
    async def acquire_within(self, session_id: str, per: Mapping[str, int]) -> Lease:
        """Like `acquire`, but refused while `per` has no place for the session."""
        info = await self._summaries.of(await self._columns(session_id, queries.SUMMARY), leased=False)
        return await self._acquire(session_id, limits_on(info, per))

    async def _acquire(self, session_id: str, limits: Mapping[str, int]) -> Lease:
        database = self._database
        if rows := await database.write(
            writes.acquire(database, session_id, limits), undo=writes.disown(database, session_id)
        ):
            self._tails.pop(session_id, None)
            return Lease(session_id, rows[0][0])
        await self._columns(session_id, "log")
        raise rules.busy(session_id)

    @as_result
    async def append(
        self, lease: Lease, events: Sequence[Event], info: SessionInfo, last_taken: str | None = None
    ) -> bool:
        database, session_id = self._database, lease.session_id
        start = rules.first_position(events, info)
        if start is not None:
            tail = self._tails.pop(session_id, None)
            if tail is None or tail.epoch != lease.epoch:
                tail = Tail(lease.epoch, running=False)
            added, rows = await chunk_rows.add(session_id, tail.chunks_for(events), start, tail.blocks), None
            was_running, tail.running = tail.running, info.status == "running"
            if was_running and tail.running and last_taken is None:
                rows = await database.write(writes.append_while_running(database, lease, start, added, info))
            if rows is None:
                rows = await database.write(writes.append(database, lease, start, added, info, last_taken))
            if rows is not None:
                self._tails[session_id] = tail
                return bool(rows and rows[0][0])
        # It was refused: the writer is stale or out of step, or this repeats an append that was made.
        owner, epoch, length, has_letters = await self._columns(session_id, "owner, epoch, length, posted > taken")
        if (owner, epoch) != (database.owner, lease.epoch):
            raise rules.fenced_out(session_id)
        stored = [] if start is None else await self._read(session_id, start, info.length)
        if events and [event.id for event in stored] == [event.id for event in events]:
            return bool(has_letters)
        raise rules.out_of_step(session_id, length)

    @as_result
    async def release(self, lease: Lease) -> bool:
        self._tails.pop(lease.session_id, None)
        batch = writes.release(self._database, lease)
        try:
            rows = await self._database.write(batch)
        except StoreError:
            self._database.write_later(batch)  # or the session would stay busy for as long as this process lives
            raise
        if rows is None:
            [rows] = await self._database.read(queries.has_letters(lease.session_id))
        return bool(rows and rows[0][0])

    @as_result
    async def read(self, session_id: str, start: int = 0, stop: int | None = None) -> builtins.list[Event]:
        return await self._read(session_id, start, sys.maxsize if stop is None else stop)

    @as_result
    async def read_page(
        self, session_id: str, start: int, stop: int, names: Collection[str] | None = None
    ) -> tuple[builtins.list[Event], int, int]:
        """Like `read`, but it ends early after about 8 MB of JSON, and with `names` gives only events of those names.

        The `Result` holds the events, the position to go on from, and the bytes of JSON that it went through.
        """
        reader = Reader(self._database, session_id, start, names)
        await reader.read(stop, PAGE_BYTES)
        return reader.events, reader.position, reader.size

    def bytes_appended(self, lease: Lease) -> int:
        """Return the bytes of JSON that were appended under that lease, or 0 if that is not known."""
        tail = self._tails.get(lease.session_id)
        return tail.appended if tail and tail.epoch == lease.epoch else 0

    @as_result
    async def get(self, session_id: str) -> SessionInfo:
        leased, *summary = await self._columns(session_id, f"{self._database.leased}, {queries.SUMMARY}")
        return await self._summaries.of(summary, leased=leased)

    @as_result
    async def get_without_pending(self, session_id: str) -> SessionInfo:
        """Like `get`, but with `pending` left empty, which is quicker where thousands of questions are open."""
        leased, *summary = await self._columns(session_id, f"{self._database.leased}, {queries.SUMMARY}")
        return await self._summaries.of(summary, leased=leased, pending=False)

    @as_result
    async def list(self, query: SessionQuery) -> builtins.list[SessionInfo]:
        before = None if query.before is None else await self._columns(query.before, "created_at, log")
        wanted = sys.maxsize if query.limit is None else query.limit
        sessions: builtins.list[SessionInfo] = []
        while (limit := min(wanted - len(sessions), _SESSIONS_PER_TURN)) > 0:
            found = await self._database.read(*queries.page(self._database, query, before, limit))
            rows = sorted(itertools.chain(*found), reverse=True)[:limit]
            sessions += await self._infos((row[2], row[3:]) for row in rows)
            if len(rows) < limit:
                break
            before = rows[-1][:2]
        return sessions

    @as_result
    async def ready(self, workflows: Collection[str], now: datetime, limit: int) -> Ready:
        return await self._ready(workflows, now, limit, Places({}, ()))

    @as_result
    async def ready_within(
        self,
        workflows: Collection[str],
        now: datetime,
        limit: int,
        per: Mapping[str, int],
        held: Sequence[SessionInfo],
        passed_over: Collection[str],
    ) -> Ready:
        """Like `ready`, but only as many sessions as `per` has places for."""
        sql = f"SELECT {queries.SUMMARY} FROM sessions WHERE {queries.holds_a_place(self._database)}"
        [rows] = await self._database.read(Statement(sql))
        holders = await self._infos((True, summary) for summary in rows)
        return await self._ready(workflows, now, limit, Places(per, [*holders, *held], passed_over))

    async def _ready(self, workflows: Collection[str], now: datetime, limit: int, places: Places) -> Ready:
        cutoff = stored_form.microseconds(now)
        due, timer, newer = await due_sessions(self._database, workflows, cutoff, limit, sorted(places.full))
        found = await self._infos((False, summary) for summary in due)
        await raise_versions(self._database, workflows, found)
        sessions = [info for info in found if places.take(info)]
        return Ready(sessions, None if timer is None else stored_form.moment_at(timer), newer)

    @as_result
    async def post(self, session_id: str, letter: Letter) -> bool:
        while await self._database.write(writes.post(session_id, letter)) is None:
            session, [(posted_before,)] = await self._database.read(
                queries.session(session_id, "status"), queries.letter_count(session_id, letter.key)
            )
            if not session:
                raise rules.not_found(session_id)
            if posted_before:
                return False
            if session[0][0] in FINAL:
                raise rules.finished(session_id, session[0][0])
            # The session was created between the write and the read, so the letter can go in now.
        return True

    @as_result
    async def inbox(self, session_id: str) -> builtins.list[Letter]:
        session, letters = await self._database.read(
            queries.session(session_id, "log"), queries.untaken_letters(session_id)
        )
        if not session:
            raise rules.not_found(session_id)
        return [stored_form.decode(json, Letter, f"a letter to session {session_id!r}") for (json,) in letters]

    @as_result
    async def delete(self, session_id: str) -> None:
        await self._delete([session_id])

    @as_result
    async def delete_together(self, session_ids: Sequence[str]) -> None:
        """Remove all of those sessions in one write, or none. Like `delete`, it returns a `Result`."""
        await self._delete(session_ids)

    @as_result
    async def see_schedule(self, workflow: str, rule: str, now: datetime) -> datetime:
        """Give the mark of that workflow and rule, in a `Result`. One that is new is stored with the mark `now`."""
        return await schedules.see(self._database, workflow, rule, now)

    @as_result
    async def start_scheduled(self, rule: str, time: datetime, session: NewSession) -> bool:
        """If the mark of the session's workflow and that rule is before `time`, create the session and move the mark.

        It is one write, which raises every earlier mark of the workflow to `time`. If the session's id is taken, only
        the marks move. The `Result` says whether the session was created. Deleting a session leaves the marks alone.
        """
        return await schedules.start(self._database, rule, time, session)

    @as_result
    async def scrub(self) -> None:
        """For `sessions.erase`: rewrite an SQLite database's files without what was deleted."""
        await self._database.scrub()

    async def watch(self, changed: Callable[[str], None]) -> None:
        await self._database.watch(changed)

    async def _delete(self, session_ids: Sequence[str]) -> None:
        database = self._database
        if await database.write(writes.delete(database, session_ids)) is None:
            for session_id in session_ids:
                if any(await self._columns(session_id, database.leased)):
                    raise rules.busy(session_id)
            raise rules.busy(session_ids[0])  # its holder has let go since

    async def _infos(self, rows: Iterable[tuple[bool, Sequence[Any]]]) -> builtins.list[SessionInfo]:
        """Of (leased, summary) pairs."""
        infos = []
        for leased, summary in rows:
            try:
                infos.append(await self._summaries.of(summary, leased=leased))
            except SessionNotFound:
                continue  # deleted while its summary was being rebuilt
        return infos

    async def _columns(self, session_id: str, columns: str) -> tuple[Any, ...]:
        [rows] = await self._database.read(queries.session(session_id, columns))
        if not rows:
            raise rules.not_found(session_id)
        return rows[0]

    async def _read(self, session_id: str, start: int, stop: int) -> builtins.list[Event]:
        reader = Reader(self._database, session_id, start, None)
        await reader.read(stop)
        return reader.events

    async def _why_not_created(self, sessions: Sequence[NewSession]) -> ScaffoldError:
        named = {name for new in sessions for name in (new.info.id, new.shares) if name is not None}
        found = await self._database.read(*(queries.session(name, "id, length") for name in named))
        lengths: dict[str, int] = dict(itertools.chain(*found))
        for new in sessions:
            if new.info.id in lengths:
                return rules.exists(new.info.id)
            if new.shares is not None:
                if new.shares not in lengths:
                    return rules.not_found(new.shares)
                if (shared := rules.shared_length(new)) > lengths[new.shares]:
                    return rules.fork_past_end(new.shares, shared, lengths[new.shares])
            lengths[new.info.id] = new.info.length
        return StoreError("Another writer changed these sessions while they were being created. Try again.")
