"""The checklist before each round."""

from __future__ import annotations

from msgspec import Struct

from open_scaffold_pilot.files import ignored
from open_scaffold_pilot.guards.scope import Scope, tidy
from open_scaffold_pilot.guards.snapshots import REFS, Manifest
from open_scaffold_pilot.plans import Plan
from open_scaffold_pilot.project import Project
from open_scaffold_workspace import listed


class Item(Struct, frozen=True):
    item: str
    ok: bool
    detail: str


async def scope_problems(project: Project, scope: Scope, paths: list[str]) -> list[str]:
    """An ignored file is out of every scope, since no snapshot holds it."""
    if problems := [problem for path in paths if (problem := scope.problem(path))]:
        return problems
    return [
        f"{path!r} is ignored by git, so it could not be rolled back." for path in await ignored(project.root, paths)
    ]


async def checklist(project: Project, scope: Scope, plan: Plan, snapshot: str, manifest: Manifest) -> list[Item]:
    outside = await scope_problems(project, scope, plan.paths)
    new = {tidy(path) for task in plan.actions for path in task.new_files}
    missing = [path for path in plan.paths if path not in new and path not in manifest]
    unsaved = [path for path in plan.paths if path in manifest and not manifest[path].blob]
    return [
        Item("scope", not outside, " ".join(outside) or f"in the scope: {listed(plan.paths)}"),
        Item("files exist", not missing, f"Missing: {listed(missing)}." if missing else "none is missing"),
        Item("snapshot", not unsaved, f"No snapshot can hold {listed(unsaved)}." if unsaved else f"{REFS}/{snapshot}"),
    ]
