"""Understanding a plan before it runs, and giving each task its agent."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from open_scaffold_pilot.goals import Goal
from open_scaffold_pilot.guards.impact import impact_lines, impact_of
from open_scaffold_pilot.guards.scope import Scope, tidy
from open_scaffold_pilot.knowledge.dependencies import is_manifest
from open_scaffold_pilot.knowledge.grammars import language_of
from open_scaffold_pilot.knowledge.index import Index
from open_scaffold_pilot.knowledge.survey import is_test
from open_scaffold_pilot.measures import Measurement
from open_scaffold_pilot.overlays import Edits
from open_scaffold_pilot.plans import Plan, Task
from open_scaffold_pilot.stages.common import NO_GOAL, Stage
from open_scaffold_workspace import listed

_TIMEOUT_PER_MINUTE = 180
_TIMEOUTS = (300, 3600)


class Assignment(Struct, frozen=True):
    """`timeout` is in seconds, for each model turn. `redo` says why the task's first result could not be used."""

    task: Task
    role: str = "coder"
    tools: list[str] = []
    timeout: float = _TIMEOUTS[0]
    risks: list[str] = []
    redo: str = ""


class TaskResult(Struct, frozen=True):
    edits: Edits = {}
    summary: str = ""
    failure: str = ""
    refusals: list[str] = []


class TaskRun(Stage, Struct, kw_only=True):
    """One task. `base` has the edits of the tasks before it. `key` and `session` are those that it began with."""

    goal: Goal = NO_GOAL
    assignment: Assignment = Assignment(Task("", ""))
    base: Edits = {}
    failing: str = ""
    key: str = ""
    session: str = ""
    briefing: str = ""
    result: TaskResult = TaskResult()


class Understanding(Struct, frozen=True):
    """`gaps` is what the goal still lacks. With any `problems`, the plan does not run."""

    gaps: list[str] = []
    risks: list[str] = []
    problems: list[str] = []
    groups: list[list[Assignment]] = []


def understand(goal: Goal, measured: Measurement, plan: Plan, index: Index, scope: Scope) -> Understanding:
    unmet = [check for check, score in zip(goal.checks, measured.scores, strict=False) if not score.holds]
    wanted = [tidy(check.file) for check in unmet if check.file and scope.covers(tidy(check.file))]
    misses_every_gap = len(wanted) == len(unmet) > 0 and not set(wanted) & set(plan.paths)
    groups = [[_allocate(task, goal, index) for task in group] for group in plan.groups]
    return Understanding(
        gaps=[str(score) for score in measured.unmet],
        risks=list(dict.fromkeys(risk for group in groups for each in group for risk in each.risks)),
        problems=[f"All that is unmet is in {listed(wanted)}, which no task touches."] * misses_every_gap,
        groups=groups,
    )


def _allocate(task: Task, goal: Goal, index: Index) -> Assignment:
    role = "tester" if all(map(is_test, task.paths)) else "coder" if any(map(language_of, task.paths)) else "writer"
    tools = ["read_file", "search", "edit_file", "write_file"]
    tools += ["find_symbol"] * bool(index.facts) + ["delete_file"] * bool(task.files)
    timeout = min(max(task.minutes * _TIMEOUT_PER_MINUTE, _TIMEOUTS[0]), _TIMEOUTS[1])
    return Assignment(task, role, tools, timeout, list(_risks(task, goal, index)))


def _risks(task: Task, goal: Goal, index: Index) -> Iterator[str]:
    impact = impact_of(task.paths, index)
    yield from impact_lines(impact)
    commands = " ".join(check.command + check.tests for check in goal.checks)
    for path in filter(index.paths.__contains__, task.paths):
        if is_test(path) and commands.strip():
            yield f"{path} may be part of how the goal is measured, so it must not be weakened"
        elif path in index.facts and not any(map(is_test, impact.get(path, ()))):
            yield f"no test imports {path}, so a mistake there may go unseen"
        if is_manifest(path):
            yield f"{path} declares dependencies, and nothing installs a new one"
        if path in index.skipped:
            yield f"{path} is not indexed ({index.skipped[path]}), so it is checked less"
