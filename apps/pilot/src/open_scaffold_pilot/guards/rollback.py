"""Taking back a mission's rounds. Only the files that they wrote are touched, so the user's other work stays."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from open_scaffold import InvalidInput
from open_scaffold_pilot.blinks import Blink
from open_scaffold_pilot.guards.snapshots import differing
from open_scaffold_pilot.overlays import is_written
from open_scaffold_pilot.project import Project
from open_scaffold_workspace import listed


class Rollback(Struct, frozen=True):
    """`saved` is a snapshot of how things were just before. `left` has the files that someone has changed again."""

    restored: list[str]
    saved: str
    left: list[str] = []


async def roll_back(
    project: Project, blinks: Sequence[Blink], to: int, *, force: bool = False, mission: str = ""
) -> Rollback:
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
    saved = await project.snapshots.take(sources, mission=mission)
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
        row = db.execute(f"SELECT before, edits FROM rounds {where}", [mission]).fetchone()
    if row is None:
        return None
    before, edits = row[0], json.loads(row[1])
    saved = await project.snapshots.take(edits)
    changed = differing(await project.snapshots.manifest(before), await project.snapshots.manifest(saved)) & {*edits}
    written = {path for path in changed if is_written(project, path, edits[path])}
    await project.snapshots.restore(before, written)
    with project.stores.transaction() as db:
        db.execute(f"UPDATE rounds SET outcome = 'rolled back', after = ? {where}", [saved, mission])
    return Rollback(sorted(written), saved, sorted(changed - written))
