"""One turn of a stored session, for whatever decides where and when sessions run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs

from open_scaffold.domain.definitions.work import Subflow
from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import CannotResume, ScaffoldError, SessionBusy
from open_scaffold.domain.events import Event, WorkflowFailed
from open_scaffold.engine import crashes
from open_scaffold.engine.effect import execute_workflow, perform
from open_scaffold.engine.history import CURSOR
from open_scaffold.engine.journal import Journal
from open_scaffold.engine.session import Driver, Place, Session
from open_scaffold.engine.user_code import on_a_worker
from open_scaffold.services.results import unwrap

if TYPE_CHECKING:
    from open_scaffold.engine.runtime import Runtime


async def advance(
    runtime: Runtime, workflow: Workflow[Any], session_id: str, draining: Callable[[], bool], place: Place | None
) -> None:
    # Only a `place` sends children this way, so other callers are spared the read.
    workflow, parent = await _descend(runtime, workflow, session_id) if place else (workflow, None)
    driver = Driver(must_exist=True, revives=False, waits_for_timers=False, parent=parent, place=place)
    if parent is not None:  # The crashes of a family are counted by the session at its top.
        return await _run(runtime, workflow, session_id, attrs.evolve(driver, draining=draining))
    quarantine = runtime.quarantine
    counts: list[int] = []

    def turn_away(count: int) -> bool:
        counts.append(count)
        return False

    async with quarantine.together():
        ordinary = attrs.evolve(driver, draining=lambda: quarantine.closed or draining(), admits_suspect=turn_away)
        await _run(runtime, workflow, session_id, ordinary)
    if not counts:
        return None

    def is_cleared() -> bool:
        return draining() or (session_id in runtime.running and not runtime.running[session_id].cursor.crashes)

    async with quarantine.apart((workflow.name, counts[0]), crashes.company(counts[0])):
        suspect = attrs.evolve(driver, draining=is_cleared, admits_suspect=counts.__contains__, place=None)
        return await _run(runtime, workflow, session_id, suspect)


async def _run(runtime: Runtime, workflow: Workflow[Any], session_id: str, driver: Driver) -> None:
    failed = False

    def committed(events: list[Event]) -> None:
        nonlocal failed
        failed = failed or any(isinstance(event.payload, WorkflowFailed) for event in events)

    effect = execute_workflow(workflow, session_id=session_id, _driver=attrs.evolve(driver, committed=committed))
    token = on_a_worker.set(True)
    try:
        unwrap(await perform(effect, runtime))
    except SessionBusy:
        raise
    except ScaffoldError as error:
        # The session's own failure is in its log. Only what kept it from running concerns the caller.
        if not failed and error.message != ((await runtime.sessions.get(session_id)).error or {}).get("message"):
            raise
    finally:
        on_a_worker.reset(token)


async def _descend(runtime: Runtime, top: Workflow[Any], session_id: str) -> tuple[Workflow[Any], Session | None]:
    """A session's code, found from that of the session at the top, and a copy of its parent that is only read."""
    parent_id = (await runtime.sessions.get(session_id)).parent
    if parent_id is None:
        return top, None
    workflow, above = await _descend(runtime, top, parent_id)
    info = await runtime.sessions.get(parent_id)
    cursor, _ = await runtime.history.load(CURSOR, info)
    call = next((call for call in cursor.children if call.session_id == session_id), None)
    if call is None or cursor.stopped or cursor.pausing:
        raise SessionBusy(f"Session {session_id} is a child that {parent_id} is not running now.")
    parent = Session(workflow, Journal(runtime, info, cursor), Driver(parent=above))
    same_code = cursor.version == workflow.version and cursor.phase in workflow.phases
    work = parent.scene().work(call.slot) if same_code else None
    if not isinstance(work, Subflow) or work.workflow.name != call.name:
        raise CannotResume(f"Session {parent_id} runs another version of {workflow.name!r}, so it keeps its child.")
    return work.workflow, parent
