"""A stored session and its children, read whole, and what a score is shown of them."""

from __future__ import annotations

import copy
from contextlib import suppress
from typing import Any

import attrs
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import (
    ScaffoldError,
    SessionExists,
    SessionNotFound,
)
from open_scaffold.domain.session import ENDED, SessionInfo
from open_scaffold.domain.state import thaw
from open_scaffold.domain.usage import Usage
from open_scaffold.domain.values import load_input
from open_scaffold.engine.log.history import next_state
from open_scaffold.engine.log.journal import Log
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.deploys import upgraded_state
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import NewSession


@attrs.frozen
class Case:
    """One run of a workflow, as a score sees it: a stored session, or a trial of it."""

    state: Any
    """At its end, or where it first entered `until`, as today's state type."""
    input: Any
    metadata: dict[str, Any]
    events: list[ev.Event]
    usage: Usage
    """A reply that a trial reused counts at its logged cost."""
    status: str
    """How the session ended, or "completed" where `until` cut it."""


@attrs.frozen
class StoredLog:
    info: SessionInfo
    events: list[ev.Event]
    path: tuple[str, ...] = ()
    """The calls that lead from the session at the top to this one."""


async def read_log(log: Log, info: SessionInfo, path: tuple[str, ...] = ()) -> StoredLog:
    return StoredLog(info, [event async for page in log.history.pages(info.id, 0, info.length) for event in page], path)


async def read_family(log: Log, session_id: str) -> list[StoredLog]:
    """The session first, and each child after its parent."""
    family = [await read_log(log, unwrap(await log.store.get(session_id)))]
    for member in family:
        children: dict[str, str] = {}
        for event in member.events:
            if isinstance(event.payload, ev.ChildStarted):
                children[event.payload.call] = event.payload.session_id
            elif isinstance(event.payload, ev.WorkflowForked):
                children |= event.payload.children
        for call, id in children.items():
            with suppress(SessionNotFound):  # It never began, or a fork has outlived it.
                family.append(await read_log(log, unwrap(await log.store.get(id)), (*member.path, call)))
    return family


def up_to(events: list[ev.Event], until: str | None) -> list[ev.Event]:
    for event in events if until is not None else ():
        if isinstance(event.payload, ev.PhaseEntered) and event.payload.phase == until:
            return events[: event.position + 1]
    return events


def case_of(workflow: Workflow[Any], stored: StoredLog, until: str | None) -> Case:
    events, state, usage, cursor = up_to(stored.events, until), None, Usage(), Cursor()
    for event in events:
        if isinstance(payload := event.payload, ev.StateUpdated):
            state = state_after(state, event)
        elif isinstance(payload, ev.WorkflowConfigured):
            cursor = Cursor(state_version=payload.version, fields=payload.fields)
        elif used := getattr(payload, "usage", None):
            usage += used
    started: ev.WorkflowStarted = events[0].payload
    typed = workflow.initial_state if state is None else upgraded_state(workflow, cursor, state)[0]
    input = started.input
    with suppress(ScaffoldError):  # It may be just what the session failed over.
        input = input if input is None else load_input(input, started.shape, workflow.input, workflow.known_types)
    is_cut = isinstance(last := events[-1].payload, ev.PhaseEntered) and last.phase == until
    return Case(thaw(typed), input, stored.info.metadata, events, usage, "completed" if is_cut else stored.info.status)


def _holds_containers(payload: ev.Payload) -> bool:
    if not isinstance(payload, ev.StateUpdated):
        return False
    values = (payload.state, *(patch.get("value") for patch in payload.patches or ()))
    return any(isinstance(value, dict | list) for value in values)


def state_after(state: Any, event: ev.Event) -> Any:
    """Changes `state` in place, and leaves the event as it is."""
    return next_state(state, copy.deepcopy(event) if _holds_containers(event.payload) else event)


async def copy_family(into: Log, family: list[StoredLog]) -> None:
    """Each copy has ended, so that no worker takes it. One that is there already is kept if whole."""
    for member in family:
        info, events = member.info, member.events
        there = (await into.store.read(info.id, info.length - 1, info.length)).value_or(None)
        if there == events[-1:]:
            continue
        if there is not None:
            await into.store.delete(info.id)
        if info.status not in ENDED:
            aborted = ev.WorkflowAborted("This is a backtest's copy of a session that had not ended.")
            last = replace(events[-1], id=ids.event(ids.new_writer(), info.length), position=info.length)
            events = [*events, replace(last, name=aborted.event_name, payload=aborted)]
            info = replace(info, status="aborted", length=len(events), pending=[], wake_at=None, signals=[])
        with suppress(SessionExists):  # Forks share the children that had ended, and are copied side by side.
            unwrap(await into.store.create([NewSession(info, events)]))
