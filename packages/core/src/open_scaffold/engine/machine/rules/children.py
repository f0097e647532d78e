"""The rules for children, and for what they pass up."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor, Outcome
from open_scaffold.engine.machine.open_calls import ChildCall
from open_scaffold.engine.machine.rules.changes import begun, finished, with_call, with_round, with_usage


def on_child_started(cursor: Cursor, started: ev.ChildStarted, event_id: str) -> Cursor:
    cursor = begun(cursor, ChildCall(id=started.call, name=started.workflow, event_id=event_id, item=started.item))
    call = _child_call(cursor, started.call)
    return with_call(cursor, replace(call, session_id=started.session_id, input=started.input, shape=started.shape))


def on_child_resumed(cursor: Cursor, resumed: ev.ChildResumed, event_id: str) -> Cursor:
    return with_call(cursor, _child_call(cursor, resumed.call).woken(event_id=event_id, signalled=False))


def on_child_signalled(cursor: Cursor, signalled: ev.ChildSignalled, _: str) -> Cursor:
    return with_call(cursor, _child_call(cursor, signalled.call).woken(signalled=True))


def on_child_waiting(cursor: Cursor, waiting: ev.ChildWaiting, _: str) -> Cursor:
    call, waits = _child_call(cursor, waiting.call), bool(waiting.pending or waiting.signals)
    if not waits and waiting.wake_at is None:
        return cursor  # It only wound down, so the parent may not have heard it take its answers yet.
    untaken = tuple(answer for answer in call.answers if answer.id in waiting.pending)
    if untaken or call.signalled:
        return with_call(cursor, replace(call, answers=untaken))
    call = replace(call, answers=(), waits=waits, wake_at=waiting.wake_at, awaited_signals=tuple(waiting.signals))
    return with_call(cursor, call)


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


def _child_call(cursor: Cursor, call_id: str) -> ChildCall:
    call = cursor.calls[call_id]
    assert isinstance(call, ChildCall)
    return call
