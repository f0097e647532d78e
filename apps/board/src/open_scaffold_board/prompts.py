"""All that the board says to an agent, and the tasks that it writes itself."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from msgspec.structs import replace

from open_scaffold_board.attempts import Attempt, Start
from open_scaffold_board.plans import END, START, Plan
from open_scaffold_board.task_files import title_of
from open_scaffold_board.tasks import IMPLEMENT, PLAN, Task, branch_of
from open_scaffold_workspace import listed

# It shows no sample table, which an agent that repeats its prompt would pass off as a plan.
_HOW_TO_PLAN = f"""\
Change no code. Reply with a plan in Markdown, or save it as PLAN.md. It has, in this order:
1. The root cause: why the task is hard, or why the attempts failed.
2. The code path: the files and functions involved.
3. A table of micro-tasks with the columns ID, Description, Files and Depends (other IDs, or - for none). Put \
{START} on a line of its own before it, and {END} on a line of its own after it.
4. For each row a section headed `### Task ID: title`, with a `**Files:**` line, what to do, and code if it helps.
Each micro-task goes to an agent of its own. Keep it small, and make sure that the checks pass after it."""


def prompt(task: Task, start: Start | None, checks: Sequence[str], reasons: Sequence[str]) -> str:
    parts = [f"Your task is {task.id}: {task.title}", task.text, "## How to work"]
    if task.role == PLAN:
        parts.append(_HOW_TO_PLAN)
    elif start is None:
        parts.append("You have no copy of the repository. Your reply is the result.")
    else:
        parts.append(
            f"The current folder is a git worktree on the branch {branch_of(task.id)}, with whatever earlier attempts "
            "left. Stay in it and on that branch. Follow AGENTS.md or CLAUDE.md if there is one. Commit all of your "
            "work, leave nothing uncommitted, and do not push."
        )
        if start.has_submodules:
            parts.append("To change a submodule, commit inside it, and then commit the submodule here.")
        if start.conflicts:
            parts.append(f"A merge is under way. Resolve its conflicts first, and commit: {listed(start.conflicts)}.")
    if checks and start is not None:
        parts.append(f"These checks must pass:\n{bullets(checks)}")
    if reasons:
        parts.append(f"## Why the last attempt was rejected\n\n{bullets(reasons)}")
    return "\n\n".join(parts) + "\n"


def planning_task(parent: Task, attempts: Sequence[Attempt]) -> Task:
    history = [f"### Attempt {attempt.number}\n\n{bullets(attempt.reasons)}" for attempt in attempts]
    text = [
        f"Agents could not finish the task below. Split it into micro-tasks, which start afresh from {parent.branch}. "
        f"The failed work is on the branch {branch_of(parent.id)}.",
        f"## The task\n\n{parent.text}",
        "## What went wrong",
        *history,
    ]
    title = title_of(f"Plan: {parent.title}")
    return replace(
        parent, id=f"{parent.id}-plan", title=title, role=PLAN, kind="planning", blocked_by=(), text="\n\n".join(text)
    )


def micro_tasks(whole: Task, plan: Plan) -> list[Task]:
    return [
        replace(
            whole,
            id=f"{whole.id}-{row.id}",
            title=title_of(row.description),
            role=IMPLEMENT if whole.role == PLAN else whole.role,
            kind="micro",
            complexity="low",
            blocked_by=tuple(f"{whole.id}-{other}" for other in row.depends),
            text="\n\n".join(
                [
                    f"Do only this part of a larger task: {row.description}",
                    f"Files: {', '.join(row.files) or 'not named'}",
                    row.section,
                    f"## The plan's analysis\n\n{plan.analysis}",
                    f"## The larger task, for context\n\n{whole.text}",
                ]
            ),
        )
        for row in plan.tasks
    ]


def bullets(items: Sequence[str]) -> str:
    return "\n".join("- " + textwrap.indent(item, "  ").lstrip() for item in items)
