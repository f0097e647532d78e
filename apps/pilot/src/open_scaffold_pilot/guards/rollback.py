"""Taking back a mission's rounds. Only the files that they wrote are touched, so the user's other work stays."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from open_scaffold import InvalidInput
from open_scaffold_pilot.blinks import Blink
from open_scaffold_pilot.project import Project
from open_scaffold_pilot.words import listed


class Rollback(Struct, frozen=True):
    """`saved` is a snapshot of how things were just before."""

    restored: list[str]
    saved: str


async def roll_back(project: Project, blinks: Sequence[Blink], to: int, *, force: bool = False) -> Rollback:
    """Make the files what they were after round `to`. One that was changed since is overwritten only by force."""
    sources: dict[str, str] = {}
    versions = defaultdict(set)
    manifests = {}
    for blink in (each for each in blinks if each.outcome == "kept"):
        for id in (blink.before, blink.after):
            manifests[id] = await project.snapshots.manifest(id)
            for path in blink.paths:
                versions[path].add(manifests[id].get(path))
    for blink in (each for each in blinks if each.outcome == "kept" and each.round <= to):
        sources |= dict.fromkeys(blink.paths, blink.after)
    for blink in (each for each in reversed(blinks) if each.outcome == "kept" and each.round > to):
        sources |= dict.fromkeys(blink.paths, blink.before)
    saved = await project.snapshots.take(sources)
    now = await project.snapshots.manifest(saved)
    due = sorted(path for path, id in sources.items() if now.get(path) != manifests[id].get(path))
    if not force and (edited := [path for path in due if now.get(path) not in versions[path]]):
        raise InvalidInput(
            f"Changed since the mission wrote them: {listed(edited)}. Nothing was rolled back. "
            "To overwrite those changes, use --force.",
            code="CHANGED_SINCE",
        )
    for id in {sources[path] for path in due}:
        await project.snapshots.restore(id, [path for path in due if sources[path] == id])
    return Rollback(due, saved)


async def undo_open_round(project: Project, mission: str) -> Rollback | None:
    """Take back the edits of a round that stopped after it began to write them, and before they were judged."""
    where = "WHERE mission = ? AND outcome = 'open'"
    with project.stores.reading() as db:
        row = db.execute(f"SELECT before, paths FROM rounds {where}", [mission]).fetchone()
    if row is None:
        return None
    paths = json.loads(row[1])
    saved = await project.snapshots.take(paths)
    await project.snapshots.restore(row[0], paths)
    with project.stores.transaction() as db:
        db.execute(f"UPDATE rounds SET outcome = 'rolled back', after = ? {where}", [saved, mission])
    return Rollback(paths, saved)
