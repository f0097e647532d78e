"""What an erasure reaches: the sessions that came from one, and what they left outside their logs."""

from __future__ import annotations

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any

import attrs

from open_scaffold.domain.errors import ConfigError, InvalidInput, SessionNotFound
from open_scaffold.domain.session import FINAL, SessionInfo
from open_scaffold.engine.log.journal import Log
from open_scaffold.services.recorder import ProviderRecorder
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import EventStore, SessionQuery

_UNDER_WAY = "erasure-1"


@attrs.frozen
class Eraser:
    """Removes what is kept of sessions outside their logs."""

    log: Log
    recorders: Sequence[ProviderRecorder] = ()
    scrub_database: Callable[[], Awaitable[None]] | None = None
    """For the database that keeps snapshots and recordings beside a store of the user's own."""

    def check_powers(self) -> None:
        for owner, name, signature in (
            (self.log.store, "scrub", "scrub()"),
            *((recorder, "erase", "erase(session_ids)") for recorder in self.recorders),
        ):
            if not callable(getattr(owner, name, None)):
                raise ConfigError(
                    f"To erase a session, {type(owner).__name__} needs the method `async def {signature}`. "
                    "Add it, or use delete. Nothing was removed."
                )

    async def forget(self, session_ids: Sequence[str]) -> int:
        """Remove their snapshots and recordings. Gives how many recordings."""
        for id in session_ids:
            unwrap(await self.log.history.snapshots.delete(id))
        recorders: Sequence[Any] = self.recorders
        return sum([unwrap(await recorder.erase(session_ids)) for recorder in recorders])

    @asynccontextmanager
    async def scrubbing_after(self, id: str) -> AsyncIterator[bool]:
        """Gives whether an earlier erasure was cut short. A note tells that from a wrong id, and holds only a hash."""
        snapshots, note = self.log.history.snapshots, f"erasure:{hashlib.sha256(id.encode()).hexdigest()}"
        cut_short = bool((await snapshots.load(note, _UNDER_WAY, 1)).value_or(None))
        await snapshots.save(note, _UNDER_WAY, 1, b"{}")
        yield cut_short
        store: Any = self.log.store
        unwrap(await store.scrub())
        if self.scrub_database is not None:
            await self.scrub_database()
        await snapshots.delete(note)


@attrs.frozen
class Reach:
    sessions: list[SessionInfo]
    """In an order of removal that a second erasure can finish from any point."""
    deleted: list[str]
    """The ids of forks on the way that are gone already, but may have left recordings."""


async def reach_of(store: EventStore, id: str, since: datetime | None = None) -> Reach:
    """A session, its children and its forks, and theirs. If it is gone, those that it left.

    Forks from before `since` came from an earlier session with that id.
    """

    async def listed(**filters: Any) -> list[SessionInfo]:
        return unwrap(await store.list(SessionQuery(**filters)))

    top = await _find(store, id)
    if top and top.parent is not None and await _find(store, top.parent):
        raise InvalidInput(f"Session {id} is a child of {top.parent}. Erase that one.", session_id=id)
    family = [top] if top else await listed(parent=id)
    for member in family:
        family += [child for child in await listed(parent=member.id) if child.id != id]
    found = {info.id: info for info in family}
    if top is None:
        left = [info for info in await listed() if info.forked_from == id]
        found |= {info.id: info for info in left if since is None or info.created_at >= since}
    deleted: list[str] = []
    forks: dict[str, list[tuple[SessionInfo, bool]]] = {}
    waiting = [*found.values()]
    for source in waiting:
        if source.workflow not in forks:
            alike = await listed(workflow=source.workflow)
            ids = {info.id for info in alike}
            forks[source.workflow] = [(info, info.forked_from not in ids) for info in alike if info.forked_from]
        more = await listed(parent=source.id)
        for fork, lost_its_source in forks[source.workflow]:
            if fork.id in found:
                continue
            # The name alone proves nothing, as a deleted session's id may have been used again.
            if fork.forked_from == source.id and await _share(store, fork, source, 0):
                more.append(fork)
            elif lost_its_source and await _share(store, fork, source, source.forked_at or 0):
                more.append(fork)
                deleted += [fork.forked_from] if fork.forked_from and not await _find(store, fork.forked_from) else []
        for info in more:
            if info.id not in found:
                found[info.id] = info
                waiting.append(info)
    # One that can still run goes before its children, as it would start a missing child afresh and repeat its work.
    if top and top.status not in FINAL:
        waiting.insert(len(family) - 1, waiting.pop(0))
    return Reach(waiting[::-1], deleted)


async def _find(store: EventStore, id: str) -> SessionInfo | None:
    with suppress(SessionNotFound):
        return unwrap(await store.get(id))
    return None


async def _share(store: EventStore, fork: SessionInfo, source: SessionInfo, position: int) -> bool:
    """Whether both logs have the very same event there."""
    with suppress(SessionNotFound):
        theirs, ours = [unwrap(await store.read(info.id, position, position + 1)) for info in (fork, source)]
        return [(each.id, each.timestamp, each.payload) for each in theirs] == [
            (each.id, each.timestamp, each.payload) for each in ours
        ]
    return False
