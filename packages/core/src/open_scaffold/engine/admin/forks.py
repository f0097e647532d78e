"""Forks: new sessions that share the first events of another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import InvalidInput, ScaffoldError, SessionNotFound, StateError
from open_scaffold.domain.session import SessionInfo
from open_scaffold.domain.state import apply_patches, diff
from open_scaffold.domain.values import plain
from open_scaffold.engine.log.history import CURSOR, STATE, checked_position
from open_scaffold.engine.log.journal import Log
from open_scaffold.engine.log.new_sessions import new_journal
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.open_calls import ChildCall
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import NewSession

_LONGEST_CHAIN = 16
"""A fork that is this many forks away from a snapshot gets snapshots of its own."""


async def fork(
    log: Log, source: SessionInfo, position: int | None, patches: Sequence[Mapping[str, Any]]
) -> SessionInfo:
    position = checked_position(source, position)
    # At the end of a log that is at rest, children may have finished work that their parent never heard of.
    whole = position == source.length and source.status != "running"
    far: list[SessionInfo] = []
    forks = await _forks(log, source, position, patches, far, whole=whole, parent=None)
    if not forks:
        raise InvalidInput(f"Session {source.id} has no state yet at position {position}. Fork it later in its log.")
    unwrap(await log.store.create(forks))
    log.bus.publish(forks[0].info.id, ())
    with suppress(ScaffoldError):  # The fork has been made, and snapshots are only a cache.
        for info in far:
            await log.history.save_both(info)
    return forks[0].info


async def _forks(
    log: Log,
    source: SessionInfo,
    position: int,
    patches: Sequence[Mapping[str, Any]],
    far: list[SessionInfo],
    *,
    whole: bool,
    parent: str | None,
) -> list[NewSession]:
    """The fork, followed by those of its unfinished children; nothing where there is no state yet.

    It adds to `far` those that need snapshots of their own.
    """
    cursor, snapshot = await log.history.load(CURSOR, source, position)
    if cursor.state_version is None:
        return []
    journal = new_journal(log, source.workflow, None, source.metadata, cursor)
    journal.info = replace(journal.info, forked_from=source.id, forked_at=position)
    children: dict[str, str] = {}
    descendants: list[NewSession] = []
    for call in cursor.children:
        own = []
        if child := await _child_of(log, source, position, call):
            at = child.length if whole else call.position
            own = await _forks(log, child, at, (), far, whole=whole, parent=journal.info.id)
        # A child that had done nothing yet simply starts afresh, under an id of its own.
        children[call.id] = own[0].info.id if own else ids.new_session()
        descendants += own
    journal.emit(ev.WorkflowForked(source.id, parent, children))
    if patches:
        journal.emit(ev.StateUpdated(patches=await _checked(log, source, position, patches), source="fork"))
    new = journal.as_new_session("paused", shares=source.id)
    far += [new.info] if snapshot.forks >= _LONGEST_CHAIN else []
    return [new, *descendants]


async def _child_of(log: Log, source: SessionInfo, position: int, call: ChildCall) -> SessionInfo | None:
    """Where `source` is a fork that has outlived the child in its shared events, its own fork of that will do."""
    candidates = [call.session_id]
    if source.forked_at is not None and position <= source.forked_at:
        (forked,) = unwrap(await log.store.read(source.id, source.forked_at, source.forked_at + 1))
        candidates += filter(None, [forked.payload.children.get(call.id)])
    for id in candidates:
        with suppress(SessionNotFound):
            return unwrap(await log.store.get(id))
    if call.position:
        raise InvalidInput(
            f"At position {position}, session {source.id} is partway through child {call.name!r}, whose log was "
            "deleted. Fork it from before that child began, or after it ended."
        )
    return None


async def _checked(
    log: Log, source: SessionInfo, position: int, patches: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    state, _ = await log.history.load(STATE, source, position)
    patched = apply_patches(state, plain(patches, "the patches"))
    if not isinstance(patched, dict):
        raise StateError(f"The patches would make the state {patched!r:.80}, but it must stay an object.")
    return diff(state, patched)
