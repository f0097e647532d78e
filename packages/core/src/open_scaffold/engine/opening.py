"""Getting a session ready to run: a new one created, or a stored one leased and loaded under today's code."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import anyio
import attrs
import msgspec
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
from open_scaffold.domain.session import FINAL, SessionInfo, Status
from open_scaffold.domain.state import Known, dump_state, load_state, produce, to_json
from open_scaffold.domain.usage import Budget
from open_scaffold.domain.values import load_input, plain, store_input
from open_scaffold.engine.cursor import ChildCall, Cursor
from open_scaffold.engine.deploys import configuration, continuation, current_name, upgraded_state
from open_scaffold.engine.history import CURSOR, STATE
from open_scaffold.engine.journal import Journal
from open_scaffold.engine.scene import Move, Scene
from open_scaffold.engine.session import Driver, Session
from open_scaffold.engine.snapshots import Mark
from open_scaffold.services.results import unwrap

if TYPE_CHECKING:
    from open_scaffold.engine.runtime import Runtime

MAX_SESSION_ID = 200
MAX_METADATA_KEYS = 1_000
MAX_METADATA_BYTES = 1024**2
_BRIEF_HOLD = 5.0
"""Seconds to wait for the lease of a session that is not running: its holder may only be filing a letter."""


@attrs.frozen(kw_only=True)
class Order:
    """What a caller of `execute_workflow` asked for."""

    workflow: Workflow[Any]
    input: Any = None
    session_id: str | None = None
    resume_state: Any = None
    resume_phase: str | None = None
    metadata: Mapping[str, Any] | None = None
    budget: Budget | None = None
    observer: object = None
    driver: Driver


def check_session_id(session_id: object) -> str:
    if not (isinstance(session_id, str) and 0 < len(session_id) <= MAX_SESSION_ID and session_id.isprintable()):
        raise InvalidInput(f"A session id is 1 to {MAX_SESSION_ID} printable characters, not {session_id!r:.80}.")
    if "/" in session_id or session_id in (".", ".."):
        raise InvalidInput(f"A session id is one part of a URL, so {session_id!r} cannot be one. Use ':' or '-'.")
    return session_id


def checked_metadata(metadata: Mapping[str, Any] | None, what: str = "the metadata") -> dict[str, Any]:
    """In JSON form. It is limited because every commit writes it again, and each key has a row in an index."""
    if not isinstance(metadata, Mapping | None):
        raise InvalidInput(f"metadata must be a dict, not {metadata!r:.80}.")
    if not metadata:
        return {}
    fix = "Metadata is for labels: keep data in the input or the state."
    if len(metadata) > MAX_METADATA_KEYS:
        raise InvalidInput(f"There are {len(metadata):,} keys in {what}; the limit is {MAX_METADATA_KEYS:,}. {fix}")
    stored: dict[str, Any] = plain(dict(metadata), what)
    if (size := len(msgspec.json.encode(stored))) > MAX_METADATA_BYTES:
        raise InvalidInput(
            f"There are {size:,} bytes in {what}, and the limit is {MAX_METADATA_BYTES >> 20} MiB. {fix}"
        )
    return stored


def new_journal(
    runtime: Runtime, workflow: str, session_id: str | None, metadata: Mapping[str, Any] | None, cursor: Cursor
) -> Journal:
    session_id = uuid.uuid4().hex if session_id is None else check_session_id(session_id)
    now = runtime.clock.now()
    stored = plain(dict(metadata), "the metadata") if metadata else {}
    info = SessionInfo(
        id=session_id, workflow=workflow, status="queued", length=0, created_at=now, updated_at=now, metadata=stored
    )
    return Journal(runtime, info, cursor)


async def open_session(runtime: Runtime, order: Order) -> tuple[Session, list[Move]]:
    """The session, and the moves that bring it up to today's code. A new one is created by its first commit."""
    if order.session_id is not None:
        try:
            info = await runtime.sessions.get(order.session_id)
        except SessionNotFound:
            if order.driver.must_exist:
                raise
        else:
            return await _open_stored(runtime, order, info)
    workflow, parent = order.workflow, order.driver.parent
    # A child inherits its parent's, which may be from before there was a limit.
    metadata = order.metadata if parent else checked_metadata(order.metadata)
    journal = new_journal(runtime, workflow.name, order.session_id, metadata, Cursor())
    session = Session(workflow, journal, order.driver)
    data, shape = _stored_input(order)
    started = ev.WorkflowStarted(workflow.name, data, shape, journal.info.metadata, parent.id if parent else None)
    return session, [Move(started), *_first_moves(session, order, started)]


async def _open_stored(runtime: Runtime, order: Order, info: SessionInfo) -> tuple[Session, list[Move]]:
    workflow = order.workflow
    (first,) = unwrap(await runtime.store.read(info.id, 0, 1))
    _check_same(order, info, first.payload)
    if info.parent and order.driver.parent is None and (await runtime.store.get(info.parent)).value_or(None):
        raise InvalidInput(f"Session {info.id} is a child of {info.parent}. Resume that one.")
    if info.status in FINAL:
        journal = Journal(runtime, info, (await runtime.history.load(CURSOR, info))[0])
    else:
        journal = await _acquire(runtime, info, patient=order.driver.revives)
    try:
        session = Session(workflow, journal, order.driver)
        cursor = journal.cursor
        if cursor.state_version is None:
            return session, [] if cursor.stopped in FINAL else _late_start(session, order, first.payload)
        data, journal.state_mark = await runtime.history.load(STATE, journal.info)
        journal.state, update = upgraded_state(workflow, cursor, data)
        if cursor.stopped in FINAL:
            return session, []
        config = continuation(workflow, cursor, order.budget)
        if cursor.children and order.driver.parent is None:
            await check_children(runtime, workflow, info, thorough=False)
        if update is not None:  # the state is ahead of the log until this is played, so no snapshot may take it yet
            journal.state_mark = Mark(cursor.length)
        migrations = await _migrate_finished_children(runtime, workflow, cursor)
        return session, [Move(payload) for payload in (update, config, *migrations) if payload is not None]
    except BaseException:
        await journal.release()
        raise


async def check_resumable(runtime: Runtime, workflow: Workflow[Any], info: SessionInfo) -> None:
    """Raise `CannotResume` where a resume would, for the session itself. It changes nothing."""
    cursor, _ = await runtime.history.load(CURSOR, info)
    if cursor.state_version is not None:
        upgraded_state(workflow, cursor, (await runtime.history.load(STATE, info))[0])
        if cursor.stopped not in FINAL:
            continuation(workflow, cursor, None)
            await _migrate_finished_children(runtime, workflow, cursor)


async def _migrate_finished_children(runtime: Runtime, workflow: Workflow[Any], cursor: Cursor) -> list[ev.Payload]:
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
        info = (await runtime.store.get(call.session_id)).value_or(None)
        own = (await runtime.history.load(CURSOR, info))[0] if info else Cursor()
        version = outcome.version or own.state_version or child.version
        try:
            state, update = upgraded_state(child, replace(own, state_version=version), outcome.output)
        except CannotResume as error:
            raise CannotResume(f"In child {child.name!r} ({call.session_id}): {error.message}") from error
        if update is not None or outcome.version is None:
            migrations.append(ev.ChildMigrated(call.id, dump_state(state), child.version))
    return migrations


async def check_children(runtime: Runtime, workflow: Workflow[Any], info: SessionInfo, *, thorough: bool) -> None:
    """Refuse for a child before its parent logs anything. Unless `thorough`, only the summaries must look right."""
    subflows = [work.workflow for work in workflow.works if isinstance(work, Subflow)]
    unfinished: list[Status] = ["queued", "waiting", "paused", "interrupted"]
    for child in await runtime.sessions.list(parent=info.id, status=unfinished) if subflows else []:
        named = {id(each): each for each in subflows if each.name == child.workflow}
        if len(named) == 1:  # of several with one name, only running it shows which is meant
            (code,) = named.values()
            try:
                if thorough or child.version != code.version or child.phase not in code.phases:
                    await check_resumable(runtime, code, child)
                await check_children(runtime, code, child, thorough=thorough)
            except CannotResume as error:
                raise CannotResume(f"In child {code.name!r} ({child.id}): {error.message}") from error


async def _acquire(runtime: Runtime, info: SessionInfo, *, patient: bool) -> Journal:
    """A worker is not patient: it hears when the session is free again."""
    give_up = time.monotonic() + _BRIEF_HOLD * patient
    while True:
        try:
            return await Journal.acquire(runtime, info.id)
        except SessionBusy:
            status = unwrap(await runtime.store.get(info.id)).status
            if status == "running" or info.id in runtime.running or time.monotonic() > give_up:
                raise
        await anyio.sleep(0.01)


def _late_start(session: Session, order: Order, started: ev.WorkflowStarted) -> list[Move]:
    """A queued session exists already, so a bad input fails it rather than leaving it for every worker to try."""
    try:
        return list(_first_moves(session, order, started))
    except ScaffoldError as error:
        return [Move(ev.WorkflowFailed(error.to_dict()), error=error)]


def _first_moves(session: Session, order: Order, started: ev.WorkflowStarted) -> Iterator[Move]:
    workflow = order.workflow
    phase = order.resume_phase or workflow.start_phase
    if phase not in workflow.phases:
        raise InvalidInput(
            f"resume_phase {phase!r} is no phase of {workflow.name!r}. {suggest(phase, workflow.phases)}"
        )
    yield Move(configuration(workflow, phase, order.budget))
    if order.resume_state is not None:
        state = load_state(to_json(order.resume_state, workflow.state_type, where="resume_state"), workflow.state_type)
    else:
        state = first_state(session.scene(), started, _known(order))
    # Like a fork's, a beginning that the caller chose is not the code's own, and `verify` takes it as given.
    chosen = order.resume_state is not None or order.resume_phase is not None
    stored = dump_state(state)
    # Its own copy, or a write that gets past read-only state would reach every session that starts from this one.
    yield Move(
        ev.StateUpdated(state=stored, source="fork" if chosen else "start"), load_state(stored, workflow.state_type)
    )


def first_state(scene: Scene, started: ev.WorkflowStarted, known: Known) -> Any:
    workflow, start = scene.workflow, scene.workflow.start
    try:
        value = load_input(started.input, started.shape, workflow.input, known)
        # With no input, `start=assign("topic")` has nothing to put in, and the initial state stands.
        if start is None or (value is None and isinstance(start, Assign | Append)):
            return workflow.initial_state
        return scene.call("start", produce, workflow.initial_state, lambda draft: start(value, draft))[0]
    except StateError as error:
        raise misfit(workflow, "input", error) from error


def _known(order: Order) -> Known:
    parent = order.driver.parent
    inherited = parent.workflow.known_types if parent else ()
    return (*inherited, *order.workflow.known_types)


def _stored_input(order: Order) -> tuple[Any, Any]:
    if order.input is None:
        return None, None
    try:
        return store_input(order.input, order.workflow.input, _known(order), is_valid=order.driver.parent is not None)
    except StateError as error:
        raise misfit(order.workflow, "input", error) from error


def _check_same(order: Order, info: SessionInfo, started: ev.WorkflowStarted) -> None:
    fix = "Choose another session_id."
    if info.workflow != order.workflow.name:
        raise SessionExists(f"Session {info.id} runs workflow {info.workflow!r}, not {order.workflow.name!r}. {fix}")
    if order.resume_state is not None or order.resume_phase is not None:
        raise SessionExists(f"resume_state and resume_phase start a new session, but {info.id} exists. {fix}")
    if order.input is None or order.driver.parent is not None:
        return
    given, stored = _stored_input(order)[0], started.input
    with suppress(StateError):  # `sessions.start` stores an input without its type's defaults
        declared = order.workflow.input
        stored = to_json(load_input(stored, started.shape, declared, _known(order)), declared)
    if given not in (stored, started.input):
        raise SessionExists(f"Session {info.id} was started with another input. Pass none to continue it. {fix}")
