"""Putting the edits of tasks that ran side by side together."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import anyio.to_thread
from msgspec import Struct
from msgspec.structs import replace

from open_scaffold import context
from open_scaffold_pilot.blinks import TaskReport
from open_scaffold_pilot.guards.verification import edit_problems
from open_scaffold_pilot.overlays import Contents, Edits, Overlay, load_contents, save_contents
from open_scaffold_pilot.project import Project
from open_scaffold_pilot.stages.assignments import Assignment, TaskResult
from open_scaffold_workspace import Git


class Merged(Struct):
    """The round so far: its edits, the groups that are still to run, and the tasks that have ended."""

    edits: Edits
    queue: list[list[Assignment]]
    reports: list[TaskReport]


async def merge(project: Project, so_far: Merged, results: Sequence[TaskResult]) -> Merged:
    """Take the results of the first group, in order. A task that does not fit is done again, once, and alone."""
    (group, *queue), reports, emit = so_far.queue, list(so_far.reports), context().emit
    with project.stores.reading() as db:
        base = tree = Overlay(project, await project.index(), load_contents(db, so_far.edits))
        contents = [load_contents(db, result.edits) for result in results]
    again = []
    for assignment, result, edits in zip(group, results, contents, strict=True):
        id = assignment.task.id
        combined, problem = await _combine(base, tree, edits, id)
        if problem and not assignment.redo:
            emit("task:conflict", {"task": id, "reason": problem})
            again.append([replace(assignment, redo=f"{problem}\nYour edits were dropped. Read the files afresh.")])
            continue
        if failure := result.failure or problem:
            reports.append(_report(assignment, "failed", failure, [], result.refusals))
        else:
            reports.append(_report(assignment, "done", result.summary, list(edits), result.refusals))
            tree = combined
    queue = _without_stranded([*again, *queue], reports)
    with project.stores.transaction() as db:
        return Merged(save_contents(db, tree.contents), queue, reports)


async def _combine(base: Overlay, tree: Overlay, edits: Contents, id: str) -> tuple[Overlay, str]:
    merged = dict(edits)
    for path, mine in edits.items():
        if any(other.startswith(f"{path}/") or path.startswith(f"{other}/") for other in (*tree.contents, *edits)):
            return tree, f"{path} would be both a file and a folder, or lie below a file."
        original, theirs = base.read(path), tree.read(path)
        if theirs not in (original, mine):
            merged[path] = await _three_way(tree.project, original, theirs, mine)
            if merged[path] is None:
                return tree, f"Another task changed the same part of {path}."
    combined = tree.under(merged)
    problems = await anyio.to_thread.run_sync(
        lambda: [problem for path in merged for problem in edit_problems(path, tree, combined)]
    )
    if merged:
        context().emit(
            "verification:check", {"task": id, "merged": [*merged], "ok": not problems, "problems": problems}
        )
    return combined, "\n".join(problems[:20])


async def _three_way(
    project: Project, original: bytes | None, theirs: bytes | None, mine: bytes | None
) -> bytes | None:
    if original is None or theirs is None or mine is None:
        return None
    with tempfile.TemporaryDirectory(dir=project.scratch) as folder:
        for name, data in (("theirs", theirs), ("original", original), ("mine", mine)):
            Path(folder, name).write_bytes(data)
        result = await Git(Path(folder)).run("merge-file", "-p", "theirs", "original", "mine", allow=None)
    return None if result.exit_code else result.stdout


def _without_stranded(queue: list[list[Assignment]], reports: list[TaskReport]) -> list[list[Assignment]]:
    """Skip, and report, each task that waits for one that did not land."""
    groups = []
    for group in queue:
        lost = {report.id for report in reports if report.status != "done"}
        for assignment in group:
            if awaited := sorted(lost.intersection(assignment.task.depends_on)):
                reports.append(_report(assignment, "skipped", f"It waits for {', '.join(awaited)}.", [], []))
        groups.append([each for each in group if lost.isdisjoint(each.task.depends_on)])
    return list(filter(None, groups))


def _report(
    assignment: Assignment,
    status: Literal["done", "failed", "skipped"],
    note: str,
    files: list[str],
    refusals: list[str],
) -> TaskReport:
    task = assignment.task
    context().emit(f"task:{'completed' if status == 'done' else status}", {"task": task.id, "note": note})
    return TaskReport(task.id, task.prompt, status, note, files, list(refusals), bool(assignment.redo))
