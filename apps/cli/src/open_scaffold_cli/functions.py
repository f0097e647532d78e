"""What a session's durable calls have come to, for a person who was not watching: calls, signals and output."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from open_scaffold import Event, Runtime, SessionInfo
from open_scaffold import events as ev
from open_scaffold_cli.live.story import called_name, cause_text, has_timed_out, is_subagent, work_name
from open_scaffold_cli.options import command_line
from open_scaffold_cli.output import console, highlighted_json, say
from open_scaffold_cli.stored import PAGE
from open_scaffold_cli.text import brief, count, local_time, short_id

LISTED_CALLS = 30
_MARKS = {"open": ("…", "cyan"), "waiting": ("‖", "yellow"), "completed": ("✓", "green"), "failed": ("✗", "red")}


@dataclass
class _Row:
    name: str
    lineage: tuple[int, ...]
    """The positions at which its owners and then it began. Sorting by these puts each call under its owner."""
    status: str = "open"
    detail: str = ""


class CallTree:
    """The durable calls in a stretch of a log, under the steps and tools that made them. Each has one row."""

    def __init__(self) -> None:
        self._rows: dict[str, _Row] = {}
        self._listed: set[str] = set()

    def add(self, event: Event) -> None:
        payload = event.payload
        if isinstance(payload, ev.PhaseCancelled):
            for stopped in self._rows.keys() & payload.unfinished:
                self._rows[stopped].status, self._rows[stopped].detail = "cancelled", "stopped"
        id = getattr(payload, "call", None) or ""
        if id not in self._rows:
            self._open(id, event)
        if (row := self._rows.get(id)) and (change := _change(payload)):
            row.status, row.detail = change

    def print(self, session_id: str, database: str | None) -> None:
        rows = sorted((self._rows[id] for id in self._listed), key=lambda row: row.lineage)
        if rows:
            say(("\ncalls", "dim"))
        if len(rows) > LISTED_CALLS:
            everything = command_line("replay", short_id(session_id), speed=0, database=database)
            say((f"  {count(len(rows) - LISTED_CALLS, 'earlier call')}. See them with: {everything}", "dim"))
        for row in rows[-LISTED_CALLS:]:
            mark = _MARKS.get(row.status, ("·", "dim"))
            say("  " * len(row.lineage), mark, f" {brief(row.name)}", (f"  {row.detail}".rstrip(), "dim"))

    def _open(self, id: str, event: Event) -> None:
        match payload := event.payload:
            case ev.StepCalled(owner=owner_id):
                tool = self._rows[owner_id].name if owner_id in self._rows else None
                name = f"sub-agent {payload.name}" if is_subagent(payload, tool) else called_name(payload)
                self._listed.update(each for each in (owner_id, id) if each == id or each in self._rows)
            case ev.StepStarted():
                name, owner_id = work_name(payload), ""
            case ev.ToolCalled():
                name, owner_id = payload.tool, id.rsplit(".", 2)[0]
            case _:
                return
        owner = self._rows.get(owner_id)
        self._rows[id] = _Row(name, (*(owner.lineage if owner else ()), event.position))


def _change(payload: Any) -> tuple[str, str] | None:
    match payload:
        case ev.StepCalled() | ev.StepStarted() | ev.AgentStarted() | ev.ToolCalled() | ev.ChildResumed():
            return "open", ""
        case ev.StepWaiting() | ev.InputRequested() | ev.ChildWaiting() | ev.SignalAwaited(deadline=None):
            return "waiting", "waiting"
        case ev.TimerStarted(wake_at=until) | ev.SignalAwaited(deadline=until) if until:
            return "waiting", f"waiting until {local_time(until)}"
        case ev.StepCompleted() if has_timed_out(payload):
            return "completed", "timed out, so the default"
        case ev.StepCompleted(output=value) | ev.AgentCompleted(output=value) | ev.ChildCompleted(state=value):
            return "completed", "" if value is None else brief(value, 70)
        case ev.TimerFired():
            return "completed", ""
        case ev.ToolResult(content=content, is_error=is_error):
            return "failed" if is_error else "completed", brief(content, 70) if isinstance(content, str) else ""
        case ev.StepFailed(error=error) | ev.AgentFailed(error=error) | ev.ChildFailed(error=error):
            return "failed", brief(cause_text(error), 70)
        case ev.StepCancelled():
            return "cancelled", "cancelled"
    return None


async def is_function(runtime: Runtime, info: SessionInfo) -> bool:
    """Whether the session began as a `@durable` function."""
    events = await runtime.sessions.events(info.id, 0, min(info.length, PAGE))
    styles = (event.payload.style for event in events if isinstance(event.payload, ev.WorkflowConfigured))
    return next(styles, None) == "function"


async def say_output(runtime: Runtime, info: SessionInfo) -> None:
    """All that a function returned: text as it is, and anything else as JSON."""
    if info.status == "completed" and (output := (await runtime.sessions.state(info.id))["output"]) is not None:
        say(output) if isinstance(output, str) else console().print(highlighted_json(output), soft_wrap=True)


async def say_awaited_signals(runtime: Runtime, info: SessionInfo, database: str | None) -> None:
    async for session_id, name in _awaited(runtime, info):
        sending = command_line("signal", short_id(session_id), "VALUE", name=name, database=database)
        who = "It" if session_id == info.id else "A child"
        say((f"{who} waits for signal ", "dim"), (brief(name), "yellow"), (". Send it with: ", "dim"), sending)


async def _awaited(runtime: Runtime, info: SessionInfo) -> AsyncIterator[tuple[str, str]]:
    """A session also lists what its children wait for, but a signal must go to the one that receives it."""
    own = dict.fromkeys(info.signals)
    for child in await runtime.sessions.list(parent=info.id, status="waiting") if own else ():
        async for session_id, name in _awaited(runtime, child):
            own.pop(name, None)
            yield session_id, name
    for name in own:
        yield info.id, name
