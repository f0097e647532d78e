"""Why tasks would wait for ever."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from open_scaffold_board.board import Board
from open_scaffold_board.settings import Settings
from open_scaffold_workspace import listed

_MAX_OF_A_KIND = 20
_FIX = "Correct BLOCKED_BY, and use `scaffold board add --replace`."


def problems(board: Board, settings: Settings | None) -> list[str]:
    edges = board.database(
        "SELECT waiting.id, coalesce(other.id, blocker), other.queue FROM tasks AS waiting "
        "JOIN blockers ON blockers.task = waiting.id LEFT JOIN tasks AS other ON other.id = blocker "
        "WHERE waiting.queue = 'blocked' AND other.queue IS NOT 'done' ORDER BY waiting.age"
    )
    kinds = _dead_ends(edges), _cycles(edges), _roles_without_agent(board, settings)
    return [problem for kind in kinds for problem in islice(kind, _MAX_OF_A_KIND)]


def no_branch(name: str) -> str:
    return f"There is no branch {name!r}. Create it, or set BRANCH in the task and use `scaffold board add --replace`."


def _dead_ends(edges: list[tuple[str, str, str | None]]) -> Iterator[str]:
    for task, blocker, queue in edges:
        if queue is None:
            yield f"Task {task} has the unknown blocker {blocker}. Add that task. Or: {_FIX}"
        elif queue in ("failed", "cancelled"):
            yield f"Task {task} is blocked by {blocker}, which is {queue}. Use `scaffold board retry {blocker}`."


def _cycles(edges: list[tuple[str, str, str | None]]) -> Iterator[str]:
    graph = defaultdict(list)
    for task, blocker, queue in edges:
        if queue == "blocked":
            graph[task].append(blocker)
    while True:
        try:
            return graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            members = error.args[1][:0:-1]
        yield f"These tasks block each other in a cycle: {listed(members)}. {_FIX}"
        for member in members:
            del graph[member]


def _roles_without_agent(board: Board, settings: Settings | None) -> Iterator[str]:
    if settings is not None:
        for role in board.database.column("SELECT DISTINCT role FROM tasks WHERE queue = 'incoming' AND NOT followed"):
            if all(agent.role != role for agent in settings.agents):
                yield f"Tasks wait for an agent with the role {role}. Add one to agents.yaml."
