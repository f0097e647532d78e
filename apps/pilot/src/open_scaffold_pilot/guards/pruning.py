"""Deleting the snapshots that no mission needs any more.

A snapshot's id starts with its mission's tag, so no two missions share a ref. That matters because the refs are common
to all of a repository's worktrees and databases, of which only one is in view here.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from open_scaffold import SessionInfo, Sessions
from open_scaffold_pilot.errors import DEAD_ENDS
from open_scaffold_pilot.guards.snapshots import tag_for, tag_in
from open_scaffold_pilot.project import Project

KEPT_MISSIONS = 10


async def prune_snapshots(
    project: Project, sessions: Sessions, workflow: str, *, keep: int = KEPT_MISSIONS, unowned: bool = False
) -> list[str]:
    """Delete those of ended missions, except the newest `keep` that ran a round. Gives the ids that went.

    With `unowned`, also those that belong to no mission in `sessions`.
    """
    # The refs are listed first, so that a mission which starts meanwhile has none among them.
    snapshots = await project.snapshots.ids()
    if not snapshots:
        return []
    with project.stores.reading() as db:
        is_open = dict(db.execute("SELECT mission, max(outcome = 'open') FROM rounds GROUP BY mission"))
    missions = await sessions.list(workflow=workflow)
    ended = [info.id for info in missions if _has_ended(info) and not is_open.get(info.id)]
    expired = set(ended).difference([id for id in ended if id in is_open][:keep])
    expired_tags = set(map(tag_for, expired))
    due = [id for id in snapshots if unowned or tag_in(id) in expired_tags]
    needed: set[str] = set()
    for info in missions if due else ():
        if info.id not in expired:
            needed |= {tag_for(info.id), *_used(await sessions.state(info.id) or {}, has_ended=info.id in ended)}
    due = [id for id in due if needed.isdisjoint([id, tag_in(id)])]
    await project.snapshots.delete(due)
    return due


def _has_ended(info: SessionInfo) -> bool:
    return info.status in ("completed", "aborted") or (
        info.status == "failed" and (info.error or {}).get("code") in DEAD_ENDS
    )


def _used(state: dict[str, Any], *, has_ended: bool) -> Iterator[str]:
    """Ids and tags. A fork uses its original's snapshots, and those of the first release all have the empty tag.

    A round in progress has snapshots that the state does not name yet, so until the end whole tags are kept.
    """
    ids = [blink[key] for blink in state.get("blinks", ()) for key in ("before", "after")]
    ids.append(state.get("measurement", {}).get("snapshot", ""))
    yield from (id if has_ended else tag_in(id) for id in ids if id)
    if not has_ended and (mission := state.get("mission")):
        yield tag_for(mission)
