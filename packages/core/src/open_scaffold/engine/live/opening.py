"""Getting a session ready to run: a new one created, or a stored one leased and loaded under today's code."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

import anyio
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.updates import Append, Assign
from open_scaffold.domain.definitions.work import Subflow
from open_scaffold.domain.definitions.workflows import Workflow, misfit
from open_scaffold.domain.errors import (
    CannotResume,
    InvalidInput,
    ScaffoldError,
    SessionBusy,
    SessionExists,
    SessionNotFound,
    StateError,
    suggest,
)
from open_scaffold.domain.prompts import user_content
from open_scaffold.domain.session import FINAL, SessionInfo, Status
from open_scaffold.domain.state import Known, dump_state, load_state, produce, to_json
from open_scaffold.domain.values import load_input, store_input
from open_scaffold.engine.live.resources import Resources
from open_scaffold.engine.live.session import RunPolicy, RunRequest, Session
from open_scaffold.engine.log.history import CURSOR, STATE
from open_scaffold.engine.log.journal import Journal
from open_scaffold.engine.log.new_sessions import checked_metadata, new_journal
from open_scaffold.engine.log.snapshots import SnapshotSchedule
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.decisions import Decision, DecisionContext
from open_scaffold.engine.machine.deploys import configuration, continuation, current_name, upgraded_state
from open_scaffold.engine.machine.open_calls import ChildCall
from open_scaffold.services.results import unwrap

_BRIEF_HOLD = 5.0
"""Seconds to wait for the lease of a session that is not running: its holder may only be filing a letter."""


async def open_session(resources: Resources, request: RunRequest) -> tuple[Session, list[Decision]]:
    """The session, and the decisions that bring it up to today's code. A new one is created by its first commit."""
    if request.session_id is not None:
        try:
            outline = await resources.log.recent.outline(resources.log.history, request.session_id)
            info = outline or await resources.sessions.get(request.session_id)
        except SessionNotFound:
            if request.policy.must_exist:
                raise
        else:
            return await _open_stored(resources, request, info)
    workflow, parent = request.workflow, request.policy.parent
    # A child inherits its parent's, which may be from before there was a limit.
    metadata = request.metadata if parent else checked_metadata(request.metadata)
    journal = new_journal(resources.log, workflow.name, request.session_id, metadata, Cursor())
    session = Session(resources, workflow, journal, request.policy)
    data, shape = _stored_input(request)
    started = ev.WorkflowStarted(workflow.name, data, shape, journal.info.metadata, parent.id if parent else None)
    return session, [Decision(started), *_first_decisions(session, request, started)]


async def _open_stored(resources: Resources, request: RunRequest, info: SessionInfo) -> tuple[Session, list[Decision]]:
    workflow = request.workflow
    (first,) = unwrap(await resources.log.store.read(info.id, 0, 1))
    _check_same(request, info, first.payload)
    if first.payload.trial_of is not None and resources.guide is None and info.status not in FINAL:
        raise CannotResume(f"Session {info.id} is a backtest's trial. To go on with it, run that backtest again.")
    if info.parent and request.policy.parent is None and (await resources.log.store.get(info.parent)).value_or(None):
        raise InvalidInput(f"Session {info.id} is a child of {info.parent}. Resume that one.")
    if first.payload.start_at and info.version is None and info.status not in FINAL and request.policy.waits_for_timers:
        await resources.log.clock.sleep_until(first.payload.start_at)
    if info.status in FINAL:
        journal = Journal(resources.log, info, (await resources.log.history.load(CURSOR, info))[0])
    else:
        journal = await _acquire(resources, info, request.policy)
    try:
        session = Session(resources, workflow, journal, request.policy)
        cursor = journal.cursor
        if cursor.state_version is None:
            return session, [] if cursor.stopped in FINAL else _late_start(session, request, first.payload)
        update = None if journal.typed_by is workflow else await _load_state(journal, workflow)
        if cursor.stopped in FINAL:
            return session, []
        # A round may have thousands of calls, of which a recent session needs only the few new ones checked.
        doubted = cursor if journal.unchecked is None else cursor.narrowed_to(journal.unchecked)
        config = continuation(workflow, doubted, request.budget)
        if request.policy.parent is None and (children := doubted.children):
            only = None if journal.unchecked is None else [call.session_id for call in children]
            await check_children(resources, workflow, info, thorough=False, only=only)
        if update is not None:  # the state is ahead of the log until this is played, so no snapshot may take it yet
            journal.state_snapshots = SnapshotSchedule(cursor.length)
        migrations = await _migrate_finished_children(resources, workflow, doubted)
        if not migrations:
            journal.unchecked = frozenset()
        return session, [Decision(payload) for payload in (update, config, *migrations) if payload is not None]
    except BaseException:
        await journal.release()
        raise


async def _load_state(journal: Journal, workflow: Workflow[Any]) -> ev.StateUpdated | None:
    """Gives the event that brings the log up to the state, if today's code has changed that."""
    data, schedule = await journal.log.history.load(STATE, journal.info)
    journal.state, update = upgraded_state(workflow, journal.cursor, data)
    journal.state_snapshots, journal.typed_by = schedule, workflow if update is None else None
    journal.unchecked = None
    return update


async def check_resumable(resources: Resources, workflow: Workflow[Any], info: SessionInfo) -> None:
    """Raise `CannotResume` where a resume would, for the session itself. It changes nothing."""
    cursor, _ = await resources.log.history.load(CURSOR, info)
    if cursor.state_version is not None:
        upgraded_state(workflow, cursor, (await resources.log.history.load(STATE, info))[0])
        if cursor.stopped not in FINAL:
            continuation(workflow, cursor, None)
            await _migrate_finished_children(resources, workflow, cursor)


async def _migrate_finished_children(resources: Resources, workflow: Workflow[Any], cursor: Cursor) -> list[ev.Payload]:
    """A child that has ended is never opened again, but its state may still be waiting for the parent's update."""
    migrations: list[ev.Payload] = []
    waiting = cursor.round.outcomes if cursor.round.unapplied and cursor.round.route is None else ()
    for outcome in waiting:
        if outcome is None or outcome.error is not None or not isinstance(call := outcome.call, ChildCall):
            continue
        works = workflow.phases[current_name(workflow, cursor, cursor.phase or "")].works
        child = cast("Subflow[Any]", works[call.slot % len(works)]).workflow
        if outcome.version == child.version and dump_state(child.initial_state).keys() <= outcome.output.keys():
            continue
        info = (await resources.log.store.get(call.session_id)).value_or(None)
        own = (await resources.log.history.load(CURSOR, info))[0] if info else Cursor()
        version = outcome.version or own.state_version or child.version
        try:
            state, update = upgraded_state(child, replace(own, state_version=version), outcome.output)
        except CannotResume as error:
            raise CannotResume(f"In child {child.name!r} ({call.session_id}): {error.message}") from error
        if update is not None or outcome.version is None:
            migrations.append(ev.ChildMigrated(call.id, dump_state(state), child.version))
    return migrations


async def check_children(
    resources: Resources, workflow: Workflow[Any], info: SessionInfo, *, thorough: bool, only: list[str] | None = None
) -> None:
    """Refuse for a child before its parent logs anything. Unless `thorough`, only the summaries must look right."""
    subflows = [work.workflow for work in workflow.works if isinstance(work, Subflow)]
    for child in await _unfinished_children(resources, info, only) if subflows else []:
        named = {id(each): each for each in subflows if each.name == child.workflow}
        if len(named) == 1:  # of several with one name, only running it shows which is meant
            (code,) = named.values()
            try:
                if thorough or child.version != code.version or child.phase not in code.phases:
                    await check_resumable(resources, code, child)
                await check_children(resources, code, child, thorough=thorough)
            except CannotResume as error:
                raise CannotResume(f"In child {code.name!r} ({child.id}): {error.message}") from error


async def _unfinished_children(resources: Resources, info: SessionInfo, only: list[str] | None) -> list[SessionInfo]:
    unfinished: list[Status] = ["queued", "waiting", "paused", "interrupted"]
    if only is None:
        return await resources.sessions.list(parent=info.id, status=unfinished)
    children = []
    for id in only:
        with suppress(SessionNotFound):
            children.append(await resources.sessions.get(id))
    return [child for child in children if child.status in unfinished]


async def _acquire(resources: Resources, info: SessionInfo, policy: RunPolicy) -> Journal:
    """A worker is not patient: it hears when the session is free again."""
    give_up = time.monotonic() + _BRIEF_HOLD * policy.revives
    while True:
        try:
            return await Journal.acquire(resources.log, info.id, policy.per)
        except SessionBusy:
            status = unwrap(await resources.log.store.get(info.id)).status
            if status == "running" or info.id in resources.log.running or time.monotonic() > give_up:
                raise
        await anyio.sleep(0.01)


def _late_start(session: Session, request: RunRequest, started: ev.WorkflowStarted) -> list[Decision]:
    """A queued session exists already, so a bad input fails it rather than leaving it for every worker to try."""
    try:
        return list(_first_decisions(session, request, started))
    except ScaffoldError as error:
        return [Decision(ev.WorkflowFailed(error.to_dict()), error=error)]


def _first_decisions(session: Session, request: RunRequest, started: ev.WorkflowStarted) -> Iterator[Decision]:
    workflow = request.workflow
    phase = request.resume_phase or workflow.start_phase
    if phase not in workflow.phases:
        raise InvalidInput(
            f"resume_phase {phase!r} is no phase of {workflow.name!r}. {suggest(phase, workflow.phases)}"
        )
    if started.style == "chat" and workflow.style != "chat":
        raise InvalidInput(f"A message was sent to start this session, but {workflow.name!r} is no chat.")
    session.journal.typed_by, session.journal.unchecked = workflow, frozenset()
    yield Decision(configuration(workflow, phase, request.budget))
    if request.resume_state is not None:
        state = load_state(
            to_json(request.resume_state, workflow.state_type, where="resume_state"), workflow.state_type
        )
    else:
        state = first_state(session.decision_context(), started, _known(request))
    # Like a fork's, a beginning that the caller chose is not the code's own, and `verify` takes it as given.
    chosen = request.resume_state is not None or request.resume_phase is not None
    stored = dump_state(state)
    # Its own copy, or a write that gets past read-only state would reach every session that starts from this one.
    yield Decision(
        ev.StateUpdated(state=stored, source="fork" if chosen else "start"), load_state(stored, workflow.state_type)
    )
    if workflow.style == "chat" and started.input is not None:
        yield Decision(ev.InputMessage("input", user_content(load_input(started.input, started.shape, Any, ()))))


def first_state(context: DecisionContext, started: ev.WorkflowStarted, known: Known) -> Any:
    workflow, start = context.workflow, context.workflow.start
    try:
        value = load_input(started.input, started.shape, workflow.input, known)
        # With no input, `start=assign("topic")` has nothing to put in, and the initial state stands.
        if start is None or (value is None and isinstance(start, Assign | Append)):
            return workflow.initial_state
        return context.callback("start", produce, workflow.initial_state, lambda draft: start(value, draft))[0]
    except StateError as error:
        raise misfit(workflow, "input", error) from error


def _known(request: RunRequest) -> Known:
    parent = request.policy.parent
    inherited = parent.workflow.known_types if parent else ()
    return (*inherited, *request.workflow.known_types)


def _stored_input(request: RunRequest) -> tuple[Any, Any]:
    if request.input is None:
        return None, None
    try:
        return store_input(
            request.input, request.workflow.input, _known(request), is_valid=request.policy.parent is not None
        )
    except StateError as error:
        raise misfit(request.workflow, "input", error) from error


def _check_same(request: RunRequest, info: SessionInfo, started: ev.WorkflowStarted) -> None:
    fix = "Choose another session_id."
    if info.workflow != request.workflow.name:
        raise SessionExists(f"Session {info.id} runs workflow {info.workflow!r}, not {request.workflow.name!r}. {fix}")
    if request.resume_state is not None or request.resume_phase is not None:
        raise SessionExists(f"resume_state and resume_phase start a new session, but {info.id} exists. {fix}")
    if request.input is None or request.policy.parent is not None:
        return
    given, stored = _stored_input(request)[0], started.input
    with suppress(StateError):  # `sessions.start` stores an input without its type's defaults
        declared = request.workflow.input
        stored = to_json(load_input(stored, started.shape, declared, _known(request)), declared)
    if given not in (stored, started.input):
        raise SessionExists(f"Session {info.id} was started with another input. Pass none to continue it. {fix}")
