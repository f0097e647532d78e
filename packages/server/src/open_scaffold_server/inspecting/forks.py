"""What a fork at some position would do: which edits come too late there, and what runs again for real."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec

from open_scaffold import Agent, Event, Sessions, Step, Subflow, Tool, Workflow, graph
from open_scaffold import events as ev
from open_scaffold_server.inspecting.outlines import Index, read_events
from open_scaffold_server.inspecting.spans import WAITS, Span


class Fixed(msgspec.Struct):
    """Something that was made from the state at `position`, and is not made again after it."""

    what: Literal["items", "input", "prompt"]
    name: str
    position: int


class Write(msgspec.Struct):
    """The update at `position` replaces or removes `path` with the result of `name`. An answer has no name."""

    path: str
    name: str | None
    position: int


class ForkPreview(msgspec.Struct, rename="camel"):
    """Where the session has ended, `reopensAt` is the start of its last work, and `writes` are all those since.

    Otherwise `writes` are the updates that finished work still has to make.
    """

    reopens_at: int | None
    fixed: list[Fixed]
    writes: list[Write]
    steps: list[str]
    tools: list[str]


async def preview_fork(
    sessions: Sessions, session_id: str, index: Index, workflow: Workflow[Any] | None, position: int
) -> ForkPreview:
    phase, start, stop = index.round_at(position)
    events = [event async for event in read_events(sessions, session_id, start, stop)]
    if exited := next((each for each in events[: position - start] if isinstance(each.payload, ev.PhaseExited)), None):
        # The route is chosen, so what counts is the round that it leads to.
        phase, events = exited.payload.next, []
    if _is_terminal(index, workflow, phase):
        reopens_at = _last_work(index)
        since = [event async for event in read_events(sessions, session_id, reopens_at, position)]
        return ForkPreview(reopens_at, [], list(_writes(index, since)), [], [])

    past, future = events[: position - start], events[position - start :]
    again = {(span.kind, span.name) for span in index.spans if _runs_again(span, position, start)}
    if workflow is not None and phase is not None and phase in workflow.phases:
        again.update(_effects(_works_ahead(workflow, phase, work_is_over=any(map(_follows_work, past)))))
    answered = any(isinstance(event.payload, ev.InputResponse) for event in past)
    owed = [event for event in future if _is_owed(index, event, position, answered=answered)]
    fixed: dict[tuple[str, str], Fixed] = {}
    for each in _fixed(index, past, position):
        fixed.setdefault((each.what, each.name), each)  # of a fan-out's many calls, the first
    return ForkPreview(
        None,
        list(fixed.values()),
        list(_writes(index, owed)),
        steps=sorted(name for kind, name in again if kind == "step"),
        tools=sorted(name for kind, name in again if kind == "tool"),
    )


def _is_terminal(index: Index, workflow: Workflow[Any] | None, phase: str | None) -> bool:
    if phase is None:
        return False
    if workflow is not None and phase in workflow.phases:
        return workflow.phases[phase].is_terminal
    return phase == index.completed_in


def _last_work(index: Index) -> int:
    """The start of the last round that called anything, or else of the last that asked or slept."""
    works = [span for span in index.spans if span.kind not in WAITS] or index.spans
    return index.round_at(works[-1].start)[1] if works else index.first_state


def _is_finished(span: Span, position: int) -> bool:
    """A failed step is run again, but a tool's error has been told to its model."""
    is_kept = span.status == "completed" or (span.kind, span.status) == ("tool", "failed")
    return is_kept and span.ended_at is not None and span.ended_at < position


def _runs_again(span: Span, position: int, round_start: int) -> bool:
    return span.start >= round_start and not _is_finished(span, position)


def _follows_work(event: Event) -> bool:
    match event.payload:
        case ev.StateUpdated(source="work") | ev.InputRequested(call=None) | ev.TimerStarted(call=None):
            return True
    return False


def _is_owed(index: Index, event: Event, position: int, *, answered: bool) -> bool:
    """Whether this is the update from a result that a fork at `position` keeps."""
    match event.payload:
        case ev.StateUpdated(source="answer"):
            return answered
        case ev.StateUpdated(call=str(call)):
            return call in index.by_key and _is_finished(index.by_key[call], position)
    return False


def _writes(index: Index, events: Iterable[Event]) -> Iterator[Write]:
    for event in events:
        if isinstance(update := event.payload, ev.StateUpdated) and update.patches:
            owner = index.by_key.get(update.call or "")
            for patch in update.patches:
                # An item that is added to a list leaves the others as they were.
                last = patch["path"].rpartition("/")[2]
                if patch["op"] != "add" or not (last == "-" or last.isdecimal()):
                    yield Write(patch["path"], owner.name if owner else None, event.position)


def _fixed(index: Index, past: Iterable[Event], position: int) -> Iterator[Fixed]:
    for event in past:
        match event.payload:
            case ev.FanoutStarted():
                yield Fixed("items", index.round_at(position)[0] or "", event.position)
            case ev.ChildStarted(call=call, workflow=name) if not _is_finished(index.by_key[call], position):
                yield Fixed("input", name, event.position)
            case ev.AgentReplied(call=call, agent=name) if not _is_finished(index.by_key[call], position):
                yield Fixed("prompt", name, index.by_key[call].start)


def _works_ahead(workflow: Workflow[Any], phase: str, *, work_is_over: bool) -> list[object]:
    """The works of every phase that some route leads to from this one."""
    edges = graph(workflow).edges
    ahead = set() if work_is_over else {phase}
    while further := {edge.target for edge in edges if edge.source == phase or edge.source in ahead} - ahead:
        ahead |= further
    return [work for name in ahead for work in workflow.phases[name].works]


def _effects(works: Iterable[object]) -> Iterator[tuple[Literal["step", "tool"], str]]:
    """Tools that a function chooses, or a server offers, are known only from the log."""
    for work in works:
        if isinstance(work, Step):
            yield "step", work.name
        elif isinstance(work, Subflow):
            yield from _effects(work.workflow.works)
        elif isinstance(work, Agent) and isinstance(work.tools, Iterable):
            yield from (("tool", each.name) for each in work.tools if isinstance(each, Tool))
