"""One turn of a stored session, for whatever decides where and when sessions run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from open_scaffold.domain.definitions.workflows import Workflow
from open_scaffold.domain.errors import CannotResume, ScaffoldError, SessionBusy
from open_scaffold.domain.events import Event, WorkflowFailed
from open_scaffold.engine.hosts.quarantine import Quarantine
from open_scaffold.engine.live.resources import Resources
from open_scaffold.engine.live.session import Place, RunPolicy, RunRequest, Session
from open_scaffold.engine.log.history import CURSOR
from open_scaffold.engine.log.journal import Journal
from open_scaffold.engine.machine import crashes
from open_scaffold.engine.machine.user_code import on_a_worker
from open_scaffold.engine.run.effect import interpret
from open_scaffold.services.results import unwrap


async def advance(
    resources: Resources,
    quarantine: Quarantine,
    workflow: Workflow[Any],
    session_id: str,
    draining: Callable[[], bool],
    place: Place | None,
    per: Mapping[str, int] | None = None,
) -> None:
    # Only a `place` sends children this way, so other callers are spared the read.
    workflow, parent = await _descend(resources, workflow, session_id) if place else (workflow, None)
    policy = RunPolicy(must_exist=True, revives=False, waits_for_timers=False, parent=parent, place=place, per=per)
    if parent is not None:  # The crashes of a family are counted by the session at its top.
        return await _run(resources, workflow, session_id, attrs.evolve(policy, draining=draining))
    counts: list[int] = []

    def turn_away(count: int) -> bool:
        counts.append(count)
        return False

    async with quarantine.together():
        ordinary = attrs.evolve(policy, draining=lambda: quarantine.closed or draining(), admits_suspect=turn_away)
        await _run(resources, workflow, session_id, ordinary)
    if not counts:
        return None

    def is_cleared() -> bool:
        return draining() or (
            session_id in resources.log.running and not resources.log.running[session_id].cursor.crashes
        )

    async with quarantine.apart((workflow.name, counts[0]), crashes.company(counts[0])):
        suspect = attrs.evolve(policy, draining=is_cleared, admits_suspect=counts.__contains__, place=None)
        return await _run(resources, workflow, session_id, suspect)


async def _run(resources: Resources, workflow: Workflow[Any], session_id: str, policy: RunPolicy) -> None:
    failed = False

    def committed(events: list[Event]) -> None:
        nonlocal failed
        failed = failed or any(isinstance(event.payload, WorkflowFailed) for event in events)

    policy = attrs.evolve(policy, committed=committed, copies_state=False)
    request = RunRequest(workflow=workflow, session_id=session_id, policy=policy)
    token = on_a_worker.set(True)
    try:
        unwrap(await interpret(resources, request))
    except SessionBusy:
        raise
    except ScaffoldError as error:
        # The session's own failure is in its log. Only what kept it from running concerns the caller.
        if not failed and error.message != ((await resources.sessions.get(session_id)).error or {}).get("message"):
            raise
    finally:
        on_a_worker.reset(token)


async def _descend(resources: Resources, top: Workflow[Any], session_id: str) -> tuple[Workflow[Any], Session | None]:
    """A session's code, found from that of the session at the top, and a copy of its parent that is only read."""
    parent_id = (await resources.sessions.get(session_id)).parent
    if parent_id is None:
        return top, None
    workflow, above = await _descend(resources, top, parent_id)
    info = await resources.sessions.get(parent_id)
    cursor, _ = await resources.log.history.load(CURSOR, info)
    call = next((call for call in cursor.children if call.session_id == session_id), None)
    if call is None or cursor.stopped or cursor.pausing:
        raise SessionBusy(f"Session {session_id} is a child that {parent_id} is not running now.")
    parent = Session(resources, workflow, Journal(resources.log, info, cursor), RunPolicy(parent=above))
    same_code = cursor.version == workflow.version and cursor.phase in workflow.phases
    work = parent.decision_context().work(call) if same_code else None
    if work is None or (work.kind, work.name) != (call.kind, call.name):
        raise CannotResume(f"Session {parent_id} runs another version of {workflow.name!r}, so it keeps its child.")
    return work.workflow, parent
