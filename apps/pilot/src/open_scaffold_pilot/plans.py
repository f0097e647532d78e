"""A plan: tasks on three levels, and the order that they can run in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from open_scaffold import InvalidInput
from open_scaffold_pilot.guards.scope import tidy
from open_scaffold_pilot.words import hint
from open_scaffold_workspace import listed

MAX_TASKS = 100
_LEVELS = ("objective", "step", "action")


class Task(Struct, frozen=True):
    """A task with no children is carried out. One with children gives them its purpose and its dependencies."""

    id: str
    prompt: str
    level: Literal["objective", "step", "action"] = "action"
    parent: Annotated[str, Meta(description="The id of the task on a higher level that this one is part of.")] = ""
    files: Annotated[list[str], Meta(description="Existing files that it may change or delete.")] = []
    new_files: Annotated[list[str], Meta(description="Files that it may create.")] = []
    symbols: Annotated[list[str], Meta(description="Existing functions and classes that it changes or uses.")] = []
    depends_on: Annotated[list[str], Meta(description="The ids of the tasks that must finish first.")] = []
    minutes: Annotated[float, Meta(description="Its estimated duration.")] = 1.0

    @property
    def paths(self) -> list[str]:
        """The files that the task changes or creates, each once."""
        return list(dict.fromkeys(map(tidy, [*self.files, *self.new_files])))


class Plan(Struct, frozen=True):
    """`groups` run one after another, and the tasks of each side by side. `impact` maps a file to its users."""

    tasks: list[Task] = []
    groups: list[list[Task]] = []
    minutes: float = 0.0
    impact: dict[str, list[str]] = {}

    @property
    def actions(self) -> list[Task]:
        """The tasks of all the groups, in the order that they run."""
        return [task for group in self.groups for task in group]

    @property
    def paths(self) -> list[str]:
        """The files that the actions change or create, each once."""
        return list(dict.fromkeys(path for task in self.actions for path in task.paths))


def schedule(tasks: Sequence[Task]) -> Plan:
    """Sort the tasks into groups. A plan that cannot run is `InvalidInput`, with its `problems` in the details."""
    if problems := list(_problems(tasks)):
        raise _unfit(problems)
    by_id = {task.id: task for task in tasks}
    parents = {task.parent for task in tasks}
    lines = {task.id: _lineage(task, by_id) for task in tasks if task.id not in parents}
    actions = {id: _action(line, lines) for id, line in lines.items()}
    if idle := [task.id for task in actions.values() if not task.paths]:
        raise _unfit([f"Task {id!r} names no file that it may touch." for id in idle])
    sorter = TopologicalSorter({id: task.depends_on for id, task in actions.items()})
    try:
        sorter.prepare()
    except CycleError as error:
        raise _unfit([f"These tasks wait for each other in a cycle: {' -> '.join(error.args[1])}."]) from None
    groups = []
    while sorter.is_active():
        ready = sorter.get_ready()
        groups.append([task for id, task in actions.items() if id in ready])
        sorter.done(*ready)
    return Plan(list(tasks), groups, sum(max(task.minutes for task in group) for group in groups))


def _unfit(problems: list[str]) -> InvalidInput:
    return InvalidInput(" ".join(problems), code="INVALID_PLAN", details={"problems": problems})


def _problems(tasks: Sequence[Task]) -> Iterator[str]:
    if not 1 <= len(tasks) <= MAX_TASKS:
        yield f"A plan has 1 to {MAX_TASKS} tasks, not {len(tasks)}."
        return
    by_id = {task.id: task for task in tasks}
    if repeated := [id for id, count in Counter(task.id for task in tasks).items() if count > 1]:
        yield f"Several tasks share an id: {listed(repeated)}."
    for task in tasks:
        if not task.id.strip() or not task.prompt.strip():
            yield f"Task {task.id!r} needs an id and a prompt."
        if not 0 < task.minutes <= 1e6:
            yield f"Task {task.id!r} needs a duration above 0 (and at most 1e6) minutes."
        for other in filter(None, [task.parent, *task.depends_on]):
            if other not in by_id:
                yield f"Task {task.id!r} names {other!r}, which is no task.{hint(other, by_id)}"
        if (parent := by_id.get(task.parent)) and _LEVELS.index(parent.level) >= _LEVELS.index(task.level):
            yield f"The parent of the {task.level} {task.id!r} must be on a higher level ({', '.join(_LEVELS)})."


def _lineage(task: Task, by_id: dict[str, Task]) -> list[Task]:
    return [task, *_lineage(by_id[task.parent], by_id)] if task.parent else [task]


def _action(line: list[Task], lines: dict[str, list[Task]]) -> Task:
    """A task with what it takes from those above it. To wait for a parent is to wait for all that is below it."""
    task, *above = line
    awaited = {id for each in line for id in each.depends_on}
    source = next((each for each in line if each.paths), task)
    return replace(
        task,
        prompt="\n".join([task.prompt, *(f"This is part of the {each.level}: {each.prompt}" for each in above)]),
        files=list(source.files),
        new_files=list(source.new_files),
        depends_on=[id for id, other in lines.items() if any(each.id in awaited for each in other)],
    )
