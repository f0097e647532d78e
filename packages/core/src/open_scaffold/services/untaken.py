"""Finding sessions that are queued under a name that no worker seems to have."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from open_scaffold.domain.errors import nearest
from open_scaffold.domain.session import SessionInfo, Status
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import EventStore, SessionQuery

_ONLY_AFTER_A_RUN: tuple[Status, ...] = ("running", "interrupted", "completed", "failed")
_EITHER: tuple[Status, ...] = ("waiting", "paused", "aborted", "queued")
_LATEST = 500
"""How many sessions one look reads, so that a long queue is never read whole."""


async def untaken_workflows(
    store: EventStore, sessions: Iterable[SessionInfo], served: Collection[str] = ()
) -> dict[str, str | None]:
    """Return the workflows that these sessions are queued for and that are not known, each with the nearest known name.

    A workflow is known if it is in `served`, or if one of its sessions has run. With no name near it, it has None.
    """
    names = {info.workflow for info in sessions if info.status in ("queued", "waiting") and not _has_run(info)}
    untaken = [name for name in names.difference(served) if not await _is_known(store, name)]
    known = set(served)
    for statuses in (_ONLY_AFTER_A_RUN, *zip(_EITHER)) if untaken else ():
        latest = unwrap(await store.list(SessionQuery(statuses=statuses, limit=_LATEST)))
        known.update(info.workflow for info in latest if _has_run(info))
    return {name: nearest(name, known) for name in untaken}


async def _is_known(store: EventStore, name: str) -> bool:
    for statuses, limit in ((_ONLY_AFTER_A_RUN, 1), *(([status], _LATEST) for status in _EITHER)):
        if any(map(_has_run, unwrap(await store.list(SessionQuery(workflow=name, statuses=statuses, limit=limit))))):
            return True
    return False


def _has_run(info: SessionInfo) -> bool:
    return info.version is not None or info.status in _ONLY_AFTER_A_RUN
