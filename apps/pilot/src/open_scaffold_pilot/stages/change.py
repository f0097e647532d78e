"""Change: from a plan to a new world, which is measured, and kept only if it is no worse."""

from __future__ import annotations

import json
import stat
import time
from pathlib import Path
from typing import Any, Literal

import anyio.to_thread
from msgspec import Struct
from msgspec.structs import asdict, replace

from open_scaffold import ScaffoldError, Workflow, assign, context, phase, step, subflow, workflow
from open_scaffold_pilot.blinks import Blink, TaskReport, diffs
from open_scaffold_pilot.goals import Goal
from open_scaffold_pilot.guards.preflight import checklist
from open_scaffold_pilot.guards.scope import Scope
from open_scaffold_pilot.guards.snapshots import REFS, Manifest, differing
from open_scaffold_pilot.knowledge.failures import failures_in, record_failures, record_fix
from open_scaffold_pilot.measures import Measurement
from open_scaffold_pilot.overlays import Contents, Edits, is_written, load_contents
from open_scaffold_pilot.plans import Plan
from open_scaffold_pilot.project import Project, open_project
from open_scaffold_pilot.stages.assignments import Assignment, TaskResult, TaskRun, Understanding, understand
from open_scaffold_pilot.stages.common import NO_GOAL, UNMEASURED, Stage, is_models_fault, still_failing, take_fields
from open_scaffold_pilot.stages.measure import Measuring
from open_scaffold_pilot.stages.merging import Merged, merge
from open_scaffold_pilot.stages.task import task
from open_scaffold_pilot.words import clipped
from open_scaffold_workspace import listed

_TASKS_AT_ONCE = 4


class Change(Stage, Struct, kw_only=True):
    """Give `goal`, `plan` and the last `measurement`. The results are `blink`, and `measurement` as it is then."""

    goal: Goal = NO_GOAL
    plan: Plan = Plan()
    measurement: Measurement = UNMEASURED
    began: float = 0.0
    snapshot: str = ""
    outdated: bool = False
    gaps: list[str] = []
    risks: list[str] = []
    queue: list[list[Assignment]] = []
    results: list[TaskResult] = []
    reports: list[TaskReport] = []
    edits: Edits = {}
    obstacle: str = ""
    """Why the round cannot go on."""
    after: Measurement | None = None
    blink: Blink | None = None


class _Checked(Struct):
    root: str
    mission: str
    began: float
    snapshot: str
    outdated: bool
    obstacle: str


class _Applied(Struct):
    edits: Edits
    obstacle: str


class _Settled(Struct):
    blink: Blink
    measurement: Measurement


async def _preflight(state: Change) -> _Checked:
    began, call, project = time.time(), context(), await open_project(state.root)
    mission, scope = state.mission or call.session_id, Scope(project.root, state.goal.globs)
    planned = [path for path in state.plan.paths if not scope.problem(path)]
    snapshot = await project.snapshots.take(planned, mission=mission)
    manifest = await project.snapshots.manifest(snapshot)
    call.emit("snapshot:taken", {"snapshot": snapshot})
    items = await checklist(project, scope, state.plan, snapshot, manifest)
    for item in items:
        call.emit("preflight:check", asdict(item))
    with project.stores.transaction() as db:
        rows = [(mission, state.round, each.item, each.ok, each.detail) for each in items]
        db.executemany("REPLACE INTO checklists VALUES (?, ?, ?, ?, ?)", rows)
    # If someone has changed the files since they were measured, the round must not get the blame or the credit.
    last = state.measurement
    measured = await project.snapshots.manifest(last.snapshot) if await project.snapshots.has(last.snapshot) else None
    outdated = measured is None or bool(differing(measured, manifest).difference(last.touched))
    obstacle = " ".join(f"Preflight failed ({each.item}): {each.detail}" for each in items if not each.ok)
    return _Checked(str(project.root), mission, began, snapshot, outdated, obstacle)


async def _understand(state: Change) -> Understanding:
    project = await open_project(state.root)
    index, scope = await project.update_index(), Scope(project.root, state.goal.globs)
    found = await anyio.to_thread.run_sync(understand, state.goal, state.measurement, state.plan, index, scope)
    context().emit("change:understood", {"gaps": found.gaps, "risks": found.risks, "problems": found.problems})
    return found


def _note_understanding(found: Understanding, state: Change) -> None:
    state.gaps, state.risks, state.obstacle = found.gaps, found.risks, " ".join(found.problems)
    state.queue = [] if found.problems else found.groups


def _task_input(state: Change, assignment: Assignment) -> TaskRun:
    failing = still_failing(state.measurement)
    return TaskRun(**state.handed_down(), goal=state.goal, assignment=assignment, base=state.edits, failing=failing)


async def _integrate(state: Change) -> Merged:
    return await merge(await open_project(state.root), Merged(state.edits, state.queue, state.reports), state.results)


def _note_merge(merged: Merged, state: Change) -> None:
    take_fields(merged, state)
    state.results = []


async def _apply(state: Change) -> _Applied:
    """Write whole files, so that doing it again after a crash changes nothing."""
    project = await open_project(state.root)
    before, now = await project.snapshots.manifest(state.snapshot), await project.snapshots.scan(state.edits)
    old = await project.snapshots.contents(before, state.edits)
    with project.stores.reading() as db:
        contents = {path: data for path, data in load_contents(db, state.edits).items() if data != old.get(path)}
    changed = differing(before, now).intersection(contents)
    written = {path for path in changed if is_written(project, path, state.edits[path])}
    scope = Scope(project.root, state.goal.globs)
    if foreign := sorted((changed - written).union(filter(scope.problem, contents))):
        await project.snapshots.restore(state.snapshot, written.difference(foreign))
        return _Applied({}, f"Someone else changed {listed(foreign)} during the round, so its edits were dropped.")
    edits = {path: state.edits[path] for path in contents}
    with project.stores.transaction() as db:
        row = (state.mission, state.round, state.snapshot, json.dumps(edits))
        db.execute("REPLACE INTO rounds VALUES (?, ?, ?, '', ?, 'open')", row)
    await anyio.to_thread.run_sync(
        _write, project, before, {path: contents[path] for path in contents.keys() - written}
    )
    return _Applied(edits, "")


def _write(project: Project, before: Manifest, contents: Contents) -> None:
    for path, data in contents.items():
        if data is None:
            Path(project.root, path).unlink(missing_ok=True)
        else:
            new_mode = stat.S_IFREG | (0o755 if data.startswith(b"#!") else 0o644)
            project.snapshots.write(path, data, before[path].mode if path in before else new_mode)


def _note_unmeasurable(error: ScaffoldError, state: Change) -> str | None:
    if not is_models_fault(error):
        return None
    state.obstacle = f"It could not be measured: {error.message}"
    return "settle"


async def _settle(state: Change) -> _Settled:
    project, was, after = await open_project(state.root), state.measurement, state.after
    harm = state.obstacle or (after.harm_since(was) if after else "")
    outcome: Literal["kept", "rolled back", "no change"]
    outcome = "no change" if not state.edits else "rolled back" if harm else "kept"
    if outcome == "rolled back":
        saved = await project.snapshots.take(state.edits, mission=state.mission)
        if after and (others := [path for path in after.touched if path not in state.edits]):
            await project.snapshots.restore(after.snapshot, others)
            harm += f" What changed while its commands ran was taken back too: {listed(others)}"
            harm += f" (kept in {REFS}/{saved})."
        await project.snapshots.restore(state.snapshot, state.edits)
        context().emit("rollback:done", {"reason": harm, "snapshot": state.snapshot, "saved": saved})
    if outcome == "rolled back" and after:
        worse = [now for then, now in zip(was.scores, after.scores, strict=True) if now.gain_since(then) < 0]
        harm += "".join(f"\n{score}\n{clipped(score.output, 1500)}".rstrip() for score in worse[:3])
    old = await project.snapshots.contents(await project.snapshots.manifest(state.snapshot), state.edits)
    with project.stores.reading() as db:
        new = load_contents(db, state.edits)
    blink = Blink(
        round=state.round,
        outcome=outcome,
        distance_before=was.distance,
        distance_after=(after or was).distance,
        closer=outcome == "kept" and after is not None and after.closer_than(was),
        reason=harm or ("" if new else "No task changed a file."),
        seconds=round(time.time() - state.began, 3),
        added=[path for path in new if path not in old],
        modified=[path for path in old if new[path] is not None],
        deleted=[path for path in old if new[path] is None],
        diffs=await anyio.to_thread.run_sync(diffs, old, new),
        tasks=list(state.reports),
        before=state.snapshot,
        after=after.snapshot if after else "",
    )
    _learn(project, state, blink)
    context().emit("blink:recorded", {"summary": blink.summary().partition("\n")[0]})
    return _Settled(blink, after if after and outcome == "kept" else replace(was, snapshot=state.snapshot))


def _learn(project: Project, state: Change, blink: Blink) -> None:
    """One transaction closes the round in the guards' store, and puts its errors and fixes into the knowledge."""
    now = failures_in(state.after.scores if state.after else (), project.root)
    gone = failures_in(state.measurement.scores, project.root).keys() - now.keys() if blink.closer else ()
    fix = "; ".join(f"{each.prompt.splitlines()[0]} ({listed(each.files)})" for each in blink.tasks if each.files)
    with project.stores.transaction() as db:
        record_failures(db, now.values(), state.mission, state.round)
        record_fix(db, gone, state.mission, state.round, clipped(fix, 400))
        row = (state.mission, state.round, blink.before, blink.after, json.dumps(state.edits), blink.outcome)
        db.execute("REPLACE INTO rounds VALUES (?, ?, ?, ?, ?, ?)", row)


def change_workflow(measure: Workflow[Measuring]) -> Workflow[Change]:
    def measuring(field: str) -> Any:
        return subflow(
            measure,
            input=lambda state: Measuring(**state.handed_down(), goal=state.goal, previous=state.measurement),
            update=lambda child, state: assign(field)(child.measurement, state),
        )

    def onward(state: Change) -> str:
        return "execute" if state.queue else "apply" if state.edits else "settle"

    return workflow(
        "pilot-change",
        initial_state=Change(),
        input=Change,
        start=take_fields,
        phases={
            "preflight": phase(
                run=step("preflight", run=_preflight, update=take_fields),
                next=lambda state: "remeasure" if state.outdated else "settle" if state.obstacle else "understand",
            ),
            "remeasure": phase(
                run=measuring("measurement"),
                next=lambda state: "settle" if state.obstacle or state.measurement.met else "understand",
            ),
            "understand": phase(run=step("understand", run=_understand, update=_note_understanding), next=onward),
            "execute": phase(
                run=subflow(task, input=_task_input, update=lambda run, state, _: state.results.append(run.result)),
                for_each=lambda state: state.queue[0],
                parallel=_TASKS_AT_ONCE,
                next="integrate",
            ),
            "integrate": phase(run=step("integrate", run=_integrate, update=_note_merge), next=onward),
            "apply": phase(
                run=step("apply", run=_apply, update=take_fields),
                next=lambda state: "measure" if state.edits else "settle",
            ),
            "measure": phase(run=measuring("after"), on_error=_note_unmeasurable, next="settle"),
            "settle": phase(run=step("settle", run=_settle, update=take_fields), next="done"),
            "done": phase.terminal(),
        },
    )
