"""The rules for a session as a whole."""

from __future__ import annotations

from msgspec.structs import replace
from pyrsistent import pvector

from open_scaffold.domain import events as ev
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.rules.changes import is_alone_in_item, with_call, with_round
from open_scaffold.engine.machine.rules.functions import reopen


def on_started(cursor: Cursor, started: ev.WorkflowStarted, event_id: str) -> Cursor:
    cursor = replace(cursor, priority=started.priority, start_at=started.start_at)
    return replace(
        cursor, origin=ids.writer_of(event_id), parent=started.parent, input=started.input, style=started.style
    )


def on_configured(cursor: Cursor, config: ev.WorkflowConfigured, _: str) -> Cursor:
    cursor = replace(cursor, version=config.version, budget=config.budget, granted=config.granted, fields=config.fields)
    cursor = replace(cursor, style=config.style, start_at=None)
    if cursor.state_version is not None:
        cursor = replace(cursor, state_version=config.version)
    if cursor.entering or cursor.phase is None:
        return replace(cursor, entering=config.phase)
    if cursor.round.route:
        return with_round(cursor, route=config.phase)
    return replace(cursor, phase=config.phase)


def on_pausing(cursor: Cursor, *_: object) -> Cursor:
    return replace(cursor, pausing=True)


def on_paused(cursor: Cursor, *_: object) -> Cursor:
    return replace(cursor, stopped="paused", pausing=False)


def on_resumed(cursor: Cursor, resumed: ev.WorkflowResumed, _: str) -> Cursor:
    return replace(cursor, stopped=None, pausing=False, error=None, crashes=resumed.crashes, backoff=None)


def on_crashed(cursor: Cursor, crashed: ev.WorkflowCrashed, _: str) -> Cursor:
    return replace(cursor, crashes=crashed.crashes, backoff=crashed.wake_at)


def on_completed(cursor: Cursor, *_: object) -> Cursor:
    return replace(cursor, stopped="completed")


def on_aborted(cursor: Cursor, aborted: ev.WorkflowAborted, _: str) -> Cursor:
    return replace(cursor, stopped="aborted", reason=aborted.reason, pausing=False)


def on_failed(cursor: Cursor, failed: ev.WorkflowFailed, _: str) -> Cursor:
    """The calls that it failed over open again, with their finished turns and fresh attempts, for a resume to run."""
    at = cursor.round
    between_rounds = not (at.active or at.unapplied) and (at.question is None or at.answered)
    if cursor.signals and between_rounds and cursor.entering is None and failed.error.get("code") != "CRASH_LOOP":
        cursor = replace(cursor, signal_refused=True)
    for slot in map(ids.slot_of, failed.unfinished):
        current_round, call = cursor.round, cursor.round.outcome(slot).call
        cursor = with_round(
            reopen(cursor, call),
            outcomes=current_round.outcomes.set(slot, None),
            unapplied=current_round.unapplied - 1,
            active=current_round.active + 1,
            active_items=current_round.active_items + is_alone_in_item(cursor, call),
            applied=min(current_round.applied, slot),
            failed=current_round.failed.discard(slot),
            salvaged=0,
            over_budget=False,
        )
    return replace(cursor, stopped="failed", error=failed.error, pausing=False)


def on_forked(cursor: Cursor, forked: ev.WorkflowForked, _: str) -> Cursor:
    for call in cursor.children:
        own = replace(call, session_id=forked.children.get(call.id, call.session_id))
        if call.id in cursor.calls:
            cursor = with_call(cursor, own)
        else:
            current_round = cursor.round
            cursor = with_round(
                cursor,
                outcomes=current_round.outcomes.set(call.slot, replace(current_round.outcome(call.slot), call=own)),
            )
    return replace(
        cursor, parent=forked.parent, stopped="paused", pausing=False, error=None, reason=None, abandoned=pvector()
    )
