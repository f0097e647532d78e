"""A workflow's phases and routes, for drawing."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, Literal

import msgspec

from open_scaffold.domain.definitions.workflows import Workflow


class GraphWork(msgspec.Struct, frozen=True):
    kind: str
    name: str


class GraphPhase(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    works: list[GraphWork]
    for_each: bool
    question: str | None
    terminal: bool
    failed: bool


class GraphEdge(msgspec.Struct, frozen=True):
    """A function chooses a `dynamic` route at run time. Its targets are the phases that its code names, or else all."""

    source: str
    target: str
    kind: Literal["next", "repeat", "error"]
    dynamic: bool = False


class Graph(msgspec.Struct, frozen=True):
    """A workflow's phases and the routes between them, as `graph()` finds them."""

    workflow: str
    start: str
    phases: list[GraphPhase]
    edges: list[GraphEdge]

    def to_mermaid(self) -> str:
        """Return the graph as the text of a Mermaid flowchart."""
        ids = {phase.name: f"p{number}" for number, phase in enumerate(self.phases)}
        lines = ["flowchart TD", f'start((" ")) --> {ids[self.start]}']
        for phase in self.phases:
            parts = [phase.name, *(f"{work.kind} {work.name}" for work in phase.works)]
            parts += ["for each item"] * phase.for_each + [f"asks: {phase.question}"] * bool(phase.question)
            label = "<br>".join(map(_escaped, parts))
            lines.append(ids[phase.name] + (f'(["{label}"])' if phase.terminal else f'["{label}"]'))
        for edge in self.edges:
            arrow = ("-.->" if edge.dynamic else "-->") + ("" if edge.kind == "next" else f"|{edge.kind}|")
            lines.append(f"{ids[edge.source]} {arrow} {ids[edge.target]}")
        return "\n    ".join(lines)


def graph(workflow: Workflow[Any]) -> Graph:
    """Return the `Graph` of a workflow's phases and the routes between them. No callback is called."""
    phases, edges = [], []
    for name, phase in workflow.phases.items():
        works = [GraphWork(work.kind, work.name) for work in phase.works]
        question = phase.human.type if phase.human else None
        phases.append(GraphPhase(name, works, phase.for_each is not None, question, phase.is_terminal, phase.failed))
        if phase.until is not None:
            edges.append(GraphEdge(name, name, "repeat"))
        if isinstance(phase.next, str):
            edges.append(GraphEdge(name, phase.next, "next"))
        elif phase.next is not None:
            edges += [GraphEdge(name, target, "next", True) for target in _targets(phase.next, workflow.phases)]
        if phase.on_error is not None:
            edges += [GraphEdge(name, target, "error", True) for target in _targets(phase.on_error, workflow.phases)]
    return Graph(workflow.name, workflow.start_phase, phases, edges)


def _targets(route: object, phases: Collection[str]) -> list[str]:
    named = set(_strings(route))
    return [name for name in phases if name in named] or list(phases)


def _strings(value: object, depth: int = 5) -> Iterator[str]:
    """The text that a function's code, closure and globals hold."""
    inner: list[object] = []
    if isinstance(value, str):
        yield value
    elif isinstance(value, FunctionType):
        inner = [value.__code__, *(value.__globals__.get(name) for name in value.__code__.co_names)]
        with suppress(ValueError):  # a cell that is not filled yet
            inner += [cell.cell_contents for cell in value.__closure__ or ()]
    elif isinstance(value, CodeType):
        inner = list(value.co_consts)
    elif isinstance(value, tuple | dict):
        inner = list(value.values() if isinstance(value, dict) else value)[:100]
    for each in inner if depth else ():
        yield from _strings(each, depth - 1)


def _escaped(text: str) -> str:
    return "".join(char if char.isalnum() or char in " _-.:" else f"#{ord(char)};" for char in text)
