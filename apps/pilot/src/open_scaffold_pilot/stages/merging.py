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
from open_scaffold_pilot.guards.findings import Verdict
from open_scaffold_pilot.guards.verification import verify_edit
from open_scaffold_pilot.knowledge.syntax import syntax_problem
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
        combined, verdict = await _combine(base, tree, edits, id)
        problem = "\n".join(verdict.problems[:20])
        if problem and not assignment.redo:
            emit("task:conflict", {"task": id, "reason": problem})
            again.append([replace(assignment, redo=f"{problem}\nYour edits were dropped. Read the files afresh.")])
            continue
        if failure := result.failure or problem:
            reports.append(_report(assignment, "failed", failure, [], result.refusals))
        else:
            report = _report(assignment, "done", result.summary, list(edits), result.refusals)
            reports.append(replace(report, warnings=verdict.warnings[:20]))
            tree = combined
    queue = _without_stranded([*again, *queue], reports)
    with project.stores.transaction() as db:
        return Merged(save_contents(db, tree.contents), queue, reports)


async def _combine(base: Overlay, tree: Overlay, edits: Contents, id: str) -> tuple[Overlay, Verdict]:
    merged = dict(edits)
    for path, mine in edits.items():
        if any(other.startswith(f"{path}/") or path.startswith(f"{other}/") for other in (*tree.contents, *edits)):
            return tree, Verdict([f"{path} would be both a file and a folder, or lie below a file."], [])
        original, theirs = base.read(path), tree.read(path)
        if theirs not in (original, mine):
            merged[path] = both = await _three_way(tree.project, original, theirs, mine)
            if both is None:
                return tree, Verdict([f"Another task changed the same part of {path}."], [])
            # Here a parser's doubt is enough, since it accepted both sides.
            if syntax_problem(path, both) and not any(syntax_problem(path, side or b"") for side in (theirs, mine)):
                return tree, Verdict([f"{path} would not parse together with another task's edits."], [])
    combined = tree.under(merged)
    each = await anyio.to_thread.run_sync(lambda: [verify_edit(path, tree, combined) for path in merged])
    verdict = Verdict([text for it in each for text in it.problems], [text for it in each for text in it.warnings])
    if merged:
        context().emit("verification:check", {"task": id, "merged": [*merged], **verdict.as_event()})
    return combined, verdict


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
