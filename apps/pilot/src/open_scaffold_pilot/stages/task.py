"""One task: an agent edits its files, away from the working tree."""

from __future__ import annotations

from typing import Any

import anyio.to_thread
from msgspec import Struct
from msgspec.structs import replace

from open_scaffold import ScaffoldError, Tool, agent, assign, context, phase, step, workflow
from open_scaffold_pilot.knowledge.briefing import CHARACTERS_PER_TOKEN
from open_scaffold_pilot.overlays import Overlay, save_contents
from open_scaffold_pilot.project import Project, open_project
from open_scaffold_pilot.stages import copies
from open_scaffold_pilot.stages.assignments import TaskResult, TaskRun
from open_scaffold_pilot.stages.common import CLAUDE_CODE_READS, is_models_fault, model_of, take_fields
from open_scaffold_pilot.stages.tools import TOOLS, current_tree, own_edits, report_refusal, scope_problem, workspace_of
from open_scaffold_pilot.words import clipped, section

_MAX_TURNS = 30
_ROLES = {
    "coder": "You change source code. Follow the project's conventions, and keep its callers working.",
    "tester": "You write and mend tests. A test must be able to fail: never weaken or skip one to make it pass.",
    "writer": "You edit documents and settings. Keep their format, and state only what the project bears out.",
}
_RULES = (
    " Do your one task with the tools, and nothing else. You cannot run commands: the goal is measured afterwards."
    " If an edit is refused, read why and correct it. End with one sentence on what you changed."
)


class _Prepared(Struct):
    key: str
    session: str
    briefing: str


async def _prepare(run: TaskRun) -> _Prepared:
    task, call = run.assignment.task, context()
    call.emit("task:started", {"task": task.id, "role": run.assignment.role, "files": task.paths})
    run = TaskRun(**run.handed_down(), base=run.base, key=call.key, session=call.session_id)
    tree = await current_tree(run)
    if run.uses_claude_code:
        await anyio.to_thread.run_sync(copies.make_copy, run, tree)
    known = await tree.project.briefing(" ".join([task.prompt, *task.paths, *task.symbols]), run.knowledge_tokens // 2)
    room = run.knowledge_tokens * CHARACTERS_PER_TOKEN - len(known)
    return _Prepared(call.key, call.session_id, known + _whole_files(tree, task.paths, room))


def _whole_files(tree: Overlay, paths: list[str], room: int) -> str:
    shown = ""
    for path in paths:
        data = tree.read(path) or b""
        text = section(f"The file {path}", data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n"))
        if b"\0" not in data and len(shown) + len(text) <= room:
            shown += text
    return shown


def _prompt(run: TaskRun) -> str:
    task = run.assignment.task
    return (
        section("The goal", run.goal.description)
        + run.failing
        + run.briefing
        + section("Risks", run.assignment.risks)
        + section("Why this task is done again", run.assignment.redo)
        + section("The files that you may touch", task.paths)
        + section(f"Your task: {task.id}", task.prompt)
    )


def _tools(run: TaskRun) -> list[Tool]:
    return [] if run.uses_claude_code else [TOOLS[name] for name in run.assignment.tools]


def _options(run: TaskRun) -> dict[str, Any]:
    if not run.uses_claude_code:
        return {}
    # This is the only callback that runs before every attempt, so the copy is reset here.
    folder = str(copies.fresh_working_copy(run))
    return {"cwd": folder, "tools": [*CLAUDE_CODE_READS, "Edit", "Write"], "permission_mode": "acceptEdits"}


def _note_summary(summary: str, run: TaskRun) -> None:
    run.result = TaskResult(summary=clipped(summary.strip(), 1000))


def _note_failure(error: ScaffoldError, run: TaskRun) -> str | None:
    run.result = TaskResult(failure=error.message)
    return "collect" if is_models_fault(error) else None


async def _collect(run: TaskRun) -> TaskResult:
    project = await open_project(run.root)
    if run.uses_claude_code and not run.result.failure:
        await anyio.to_thread.run_sync(_take_from_copy, project, run)
    edits = {} if run.result.failure else await own_edits(project, run)
    with project.stores.reading() as db:
        refusals = db.execute("SELECT reason FROM violations WHERE workspace = ? ORDER BY rowid", [workspace_of(run)])
        return replace(run.result, edits=edits, refusals=[reason for (reason,) in refusals])


def _take_from_copy(project: Project, run: TaskRun) -> None:
    """Claude Code's edits meet the scope guard here, and verification when they are merged."""
    changes, unfit = copies.changes_in_copy(run)
    problems = {path: f"{path!r} is a symlink or too large." for path in unfit}
    problems |= {path: problem for path in changes if (problem := scope_problem(project, run, path))}
    for path, problem in problems.items():
        context().emit("scope:violation", {"task": run.assignment.task.id, "path": path, "reason": problem})
    with project.stores.transaction() as db:
        for path, problem in problems.items():
            report_refusal(db, f"{workspace_of(run)}:{path!r}", run, "scope", problem)
        edits = save_contents(db, {path: data for path, data in changes.items() if path not in problems})
        db.executemany(
            "REPLACE INTO edits VALUES (?, 'copy', ?, ?)", [(workspace_of(run), *it) for it in edits.items()]
        )


_editor = agent(
    "editor",
    state=TaskRun,
    model=model_of,
    system=lambda run: _ROLES[run.assignment.role] + _RULES,
    prompt=_prompt,
    tools=_tools,
    options=_options,
    max_turns=_MAX_TURNS,
    timeout=lambda run: run.assignment.timeout,
    update=_note_summary,
)

task = workflow(
    "pilot-task",
    initial_state=TaskRun(),
    input=TaskRun,
    start=take_fields,
    phases={
        "prepare": phase(run=step("prepare", run=_prepare, update=take_fields), next="edit"),
        "edit": phase(run=_editor, on_error=_note_failure, next="collect"),
        "collect": phase(
            run=step("collect", run=_collect, update=assign("result")),
            next=lambda run: "tidy" if run.uses_claude_code else "done",
        ),
        "tidy": phase(run=step("tidy", run=copies.discard_copy), next="done"),
        "done": phase.terminal(),
    },
)
