"""The rules for children, and for what they pass up."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import ChildCall, Cursor, Outcome
from open_scaffold.engine.machine.rules.changes import begun, finished, with_call, with_round, with_usage


def on_child_started(cursor: Cursor, started: ev.ChildStarted, event_id: str) -> Cursor:
    call = ChildCall(
        id=started.call,
        name=started.workflow,
        event_id=event_id,
        item=started.item,
        session_id=started.session_id,
        input=started.input,
        shape=started.shape,
    )
    return with_call(begun(cursor, call), call)


def on_child_resumed(cursor: Cursor, resumed: ev.ChildResumed, event_id: str) -> Cursor:
    call = cursor.calls[resumed.call]
    return with_call(cursor, replace(call, event_id=event_id, wake_at=None, waits_for_answer=False))


def on_child_waiting(cursor: Cursor, waiting: ev.ChildWaiting, _: str) -> Cursor:
    call = cursor.calls[waiting.call]
    assert isinstance(call, ChildCall)
    if not waiting.pending and waiting.wake_at is None:
        return cursor  # It only wound down, so the parent may not have heard it take its answers yet.
    if untaken := tuple(answer for answer in call.answers if answer.id in waiting.pending):
        return with_call(cursor, replace(call, answers=untaken))
    return with_call(cursor, replace(call, answers=(), waits_for_answer=bool(waiting.pending), wake_at=waiting.wake_at))


def on_passed_up(cursor: Cursor, passed: Any, _: str) -> Cursor:
    if passed.child_position is None:
        return cursor
    call = replace(cursor.calls[ids.own_call(passed.call)], position=passed.child_position)
    return with_usage(with_call(cursor, call), getattr(passed, "usage", None))


def on_child_completed(cursor: Cursor, completed: ev.ChildCompleted, event_id: str) -> Cursor:
    call = cursor.calls[completed.call]
    return finished(cursor, Outcome(call, event_id, completed.state, version=completed.version))


def on_child_migrated(cursor: Cursor, migrated: ev.ChildMigrated, _: str) -> Cursor:
    current_round, slot = cursor.round, ids.slot_of(migrated.call)
    outcome = replace(current_round.outcome(slot), output=migrated.state, version=migrated.version)
    return with_round(cursor, outcomes=current_round.outcomes.set(slot, outcome))
