"""A store that lives as long as its object."""

from __future__ import annotations

import bisect
import builtins
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime

import anyio
import attrs
from anyio.lowlevel import checkpoint

from open_scaffold.domain.events import Event
from open_scaffold.domain.session import FINAL, Letter, SessionInfo, Status
from open_scaffold.layers import store_rules as rules
from open_scaffold.layers import stored_form
from open_scaffold.layers.places import Places
from open_scaffold.layers.store_rules import as_result
from open_scaffold.layers.stored_form import Chunk, microseconds
from open_scaffold.services.queue import can_run
from open_scaffold.services.store import Lease, NewSession, Ready, SessionQuery


@attrs.define
class _Session:
    info: SessionInfo
    """For filtering only: callers get a fresh copy, from `json`."""
    json: str
    order: tuple[int, int]
    labels: set[str]
    chunks: list[Chunk]
    lease: Lease | None = None
    letters: dict[str, bytes] = attrs.field(factory=dict)
    taken: int = 0

    @property
    def status(self) -> Status:
        if self.info.status in ("running", "interrupted"):
            return "running" if self.lease else "interrupted"
        return self.info.status

    @property
    def has_letters(self) -> bool:
        return len(self.letters) > self.taken

    @property
    def can_run(self) -> bool:
        return self.status in ("queued", "interrupted") or (self.has_letters and self.status not in FINAL)

    @property
    def timer(self) -> int | None:
        return microseconds(self.info.wake_at) if self.status == "waiting" and self.info.wake_at else None

    def summary(self, *, pending: bool = True) -> SessionInfo:
        return stored_form.decode_info(self.json, leased=self.lease is not None, pending=pending)

    def read(self, start: int, stop: int) -> list[Event]:
        events: list[Event] = []
        for chunk in self.chunks[bisect.bisect_right(self.chunks, start, key=lambda chunk: chunk.stop) :]:
            if chunk.start >= stop:
                break
            events += stored_form.decode_events(self.info.id, chunk.start, chunk.json, start, min(stop, chunk.stop))
        return events


class InMemoryEventStore:
    """An event store in memory, which needs no set-up or closing.

    Runtimes may share one, in turn or at once on one event loop. It cannot tell those runtimes apart, so `watch`
    reports every change, the watcher's own included.
    """

    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}
        self._for_workers: dict[tuple[str, int], dict[str, _Session]] = {}
        """By workflow and version."""
        self._groups: dict[str, tuple[str, int]] = {}
        """Where in that each session is."""
        self._leased: dict[str, SessionInfo] = {}
        """Those with no parent."""
        self._schedule_marks: dict[str, dict[str, datetime]] = {}
        self._numbers = itertools.count(1)
        self._watchers: builtins.list[Callable[[str], None]] = []

    @as_result
    async def create(self, sessions: Sequence[NewSession]) -> None:
        await checkpoint()
        self._create(sessions)

    @as_result
    async def begin(self, session: NewSession) -> Lease:
        await checkpoint()
        self._create([session])
        return self._lease(session.info.id)

    @as_result
    async def acquire(self, session_id: str) -> Lease:
        await checkpoint()
        return self._lease(session_id)

    @as_result
    async def append(
        self, lease: Lease, events: Sequence[Event], info: SessionInfo, last_taken: str | None = None
    ) -> bool:
        await checkpoint()
        session = self._find(lease.session_id)
        if session.lease != lease:
            raise rules.fenced_out(lease.session_id)
        start = rules.first_position(events, info)
        if start != session.info.length:
            stored = [] if start is None else session.read(start, info.length)
            if events and [event.id for event in stored] == [event.id for event in events]:
                return session.has_letters
            raise rules.out_of_step(lease.session_id, session.info.length)
        chunks, session.json = [*stored_form.encode_events(events)], stored_form.encode_info(info)
        session.chunks += chunks
        session.info = info
        if last_taken is not None and last_taken in session.letters:
            session.taken = list(session.letters).index(last_taken) + 1
        self._changed(lease.session_id)
        return session.has_letters

    @as_result
    async def release(self, lease: Lease) -> bool:
        session = self._sessions.get(lease.session_id)
        if session and session.lease == lease:  # before the checkpoint, so that a cancelled caller lets go too
            session.lease = None
            self._leased.pop(lease.session_id, None)
            self._changed(lease.session_id)
        await checkpoint()
        return session is not None and session.has_letters

    @as_result
    async def read(self, session_id: str, start: int = 0, stop: int | None = None) -> builtins.list[Event]:
        await checkpoint()
        session = self._find(session_id)
        return session.read(start, session.info.length if stop is None else stop)

    @as_result
    async def get(self, session_id: str) -> SessionInfo:
        await checkpoint()
        return self._find(session_id).summary()

    @as_result
    async def get_without_pending(self, session_id: str) -> SessionInfo:
        """Like `get`, but with `pending` left empty, which is quicker where thousands of questions are open."""
        await checkpoint()
        return self._find(session_id).summary(pending=False)

    @as_result
    async def list(self, query: SessionQuery) -> builtins.list[SessionInfo]:
        await checkpoint()
        before = None if query.before is None else self._find(query.before).order
        labels = stored_form.labels(query.metadata)
        matches = [
            session
            for session in self._sessions.values()
            if (not query.statuses or session.status in query.statuses)
            and query.workflow in (None, session.info.workflow)
            and query.parent in (None, session.info.parent)
            and session.info.id.startswith(query.id_prefix or "")
            and labels <= session.labels
            and (before is None or session.order < before)
        ]
        matches.sort(key=lambda session: session.order, reverse=True)
        return [session.summary() for session in matches[: query.limit]]

    @as_result
    async def ready(self, workflows: Collection[str], now: datetime, limit: int) -> Ready:
        await checkpoint()
        return self._ready(workflows, now, limit, Places({}, ()))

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
        await checkpoint()
        return self._ready(workflows, now, limit, Places(per, [*self._leased.values(), *held], passed_over))

    @as_result
    async def acquire_within(self, session_id: str, per: Mapping[str, int]) -> Lease:
        """Like `acquire`, but refused while `per` has no place for the session."""
        await checkpoint()
        if not Places(per, self._leased.values()).take(self._find(session_id).info):
            raise rules.busy(session_id)
        return self._lease(session_id)

    def _ready(self, workflows: Collection[str], now: datetime, limit: int, places: Places) -> Ready:
        due, cutoff = [], microseconds(now)
        later: builtins.list[int] = []
        groups = sorted(group for group in self._for_workers if group[0] in workflows)
        newer = dict(group for group in groups if not can_run(workflows, *group))
        runnable = (self._for_workers[group].values() for group in groups if can_run(workflows, *group))
        for session in itertools.chain(*runnable):
            since = [microseconds(session.info.updated_at)] if session.can_run else []
            if (timer := session.timer) is not None:
                (since if timer <= cutoff else later).append(timer)
            if since:
                due.append((-session.info.priority, min(since), session.order[1], session))
        placed = (session.summary() for _, _, _, session in sorted(due) if places.take(session.info))
        sessions = [*itertools.islice(placed, limit)]
        return Ready(sessions, stored_form.moment_at(min(later)) if later else None, newer)

    @as_result
    async def post(self, session_id: str, letter: Letter) -> bool:
        await checkpoint()
        session = self._find(session_id)
        if letter.key in session.letters:
            return False
        if session.status in FINAL:
            raise rules.finished(session_id, session.status)
        session.letters[letter.key] = stored_form.encode(letter)
        self._changed(session_id)
        return True

    @as_result
    async def inbox(self, session_id: str) -> builtins.list[Letter]:
        await checkpoint()
        session = self._find(session_id)
        untaken = itertools.islice(session.letters.values(), session.taken, None)
        return [stored_form.decode(json, Letter) for json in untaken]

    @as_result
    async def delete(self, session_id: str) -> None:
        await checkpoint()
        if self._find(session_id).lease:
            raise rules.busy(session_id)
        del self._sessions[session_id]
        self._changed(session_id)

    @as_result
    async def see_schedule(self, workflow: str, rule: str, now: datetime) -> datetime:
        """Give a schedule's mark, as `EventStoreLive` does."""
        await checkpoint()
        return self._schedule_marks.setdefault(workflow, {}).setdefault(rule, now)

    @as_result
    async def start_scheduled(self, rule: str, time: datetime, session: NewSession) -> bool:
        """Create a schedule's session unless its time has been started, as `EventStoreLive` does."""
        await checkpoint()
        marks = self._schedule_marks.get(session.info.workflow, {})
        if marks.get(rule, time) >= time:
            return False
        if is_new := session.info.id not in self._sessions:
            self._create([session])
        marks.update({each: max(mark, time) for each, mark in marks.items()})
        return is_new

    @as_result
    async def scrub(self) -> None:
        """For `sessions.erase`. A delete leaves nothing here to clear away."""
        await checkpoint()

    async def watch(self, changed: Callable[[str], None]) -> None:
        unreported: dict[str, None] = {}
        noted = anyio.Event()

        def note(session_id: str) -> None:
            unreported[session_id] = None
            noted.set()

        self._watchers.append(note)
        try:
            while True:
                await noted.wait()
                session_ids, unreported, noted = unreported, {}, anyio.Event()
                for session_id in session_ids:
                    changed(session_id)
        finally:
            self._watchers.remove(note)

    def _find(self, session_id: str) -> _Session:
        if session_id not in self._sessions:
            raise rules.not_found(session_id)
        return self._sessions[session_id]

    def _create(self, sessions: Sequence[NewSession]) -> None:
        created: dict[str, _Session] = {}
        for new in sessions:
            info, shared = new.info, rules.shared_length(new)
            if info.id in self._sessions or info.id in created:
                raise rules.exists(info.id)
            chunks = []
            if new.shares is not None:
                source = created.get(new.shares) or self._find(new.shares)
                if shared > source.info.length:
                    raise rules.fork_past_end(new.shares, shared, source.info.length)
                chunks = [
                    Chunk(each.start, min(each.stop, shared), each.json)
                    for each in source.chunks
                    if each.start < shared
                ]
            created[info.id] = _Session(
                info,
                stored_form.encode_info(info),
                (microseconds(info.created_at), next(self._numbers)),
                stored_form.labels(info.metadata),
                [*chunks, *stored_form.encode_events(new.events)],
            )
        self._sessions.update(created)
        for session_id in created:
            self._changed(session_id)

    def _lease(self, session_id: str) -> Lease:
        session = self._find(session_id)
        if session.lease:
            raise rules.busy(session_id)
        session.lease = Lease(session_id, next(self._numbers))
        if session.info.parent is None:
            self._leased[session_id] = session.info
        self._changed(session_id)
        return session.lease

    def _changed(self, session_id: str) -> None:
        if group := self._groups.pop(session_id, None):
            del self._for_workers[group][session_id]
            if not self._for_workers[group]:
                del self._for_workers[group]
        session = self._sessions.get(session_id)
        if session and not (session.lease or session.info.parent) and (session.can_run or session.timer is not None):
            group = self._groups[session_id] = (session.info.workflow, session.info.version or 0)
            self._for_workers.setdefault(group, {})[session_id] = session
        for note in self._watchers:
            note(session_id)
