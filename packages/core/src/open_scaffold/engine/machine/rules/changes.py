"""The changes to a cursor that several rules share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace
from pyrsistent import pvector

from open_scaffold.domain import events as ev
from open_scaffold.domain.usage import Usage
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor, Outcome
from open_scaffold.engine.machine.open_calls import AgentCall, Call, ChildCall, InnerCall, StepCall


def begun(cursor: Cursor, call: Call) -> Cursor:
    current_round = cursor.round
    if current_round.active and call.id in cursor.calls:
        return with_call(cursor, replace(cursor.calls[call.id], event_id=call.event_id, wake_at=None, suspended=False))
    if ids.slot_of(call.id) != current_round.started:
        raise LookupError(f"call {call.id} is not the next to start")
    current_round = replace(
        current_round,
        started=current_round.started + 1,
        active=current_round.active + 1,
        active_items=current_round.active_items + is_alone_in_item(cursor, call),
        outcomes=current_round.outcomes.append(None),
    )
    return replace(cursor, calls=cursor.calls.set(call.id, call), round=current_round)


def is_alone_in_item(cursor: Cursor, call: Call) -> bool:
    """Whether its item has several works, and none of the others is open."""
    fanout = cursor.round.fanout
    if fanout is None or fanout.width == 1:
        return False
    first = call.slot - call.slot % fanout.width
    others = (ids.work(cursor.round.number, slot) for slot in range(first, first + fanout.width))
    return not any(id != call.id and id in cursor.calls for id in others)


def unstarted(failed: ev.StepFailed | ev.AgentFailed | ev.ChildFailed, event_id: str) -> Call:
    if isinstance(failed, ev.ChildFailed):
        return ChildCall(id=failed.call, name=failed.workflow, event_id=event_id, item=failed.item, session_id="")
    if isinstance(failed, ev.AgentFailed):
        return AgentCall(id=failed.call, name=failed.agent, event_id=event_id, item=failed.item)
    return StepCall(id=failed.call, name=failed.step, event_id=event_id, item=failed.item)


def finished(cursor: Cursor, outcome: Outcome) -> Cursor:
    """A phase's work leaves an outcome for its update. A durable call leaves its result with its owner."""
    call, failed = outcome.call, outcome.error is not None
    if call.owner is not None:
        return _inner_finished(cursor, call.owner, outcome)
    if call.inner and not failed:
        cursor, outcome = without_calls_below(cursor, call), replace(outcome, call=replace(call, inner=pvector()))
    current_round = cursor.round
    outcomes = current_round.outcomes.set(call.slot, outcome)
    current_round = replace(
        current_round,
        active=current_round.active - 1,
        active_items=current_round.active_items - is_alone_in_item(cursor, call),
        outcomes=outcomes,
        unapplied=current_round.unapplied + 1,
    )
    return replace(cursor, calls=cursor.calls.remove(call.id), round=current_round)


def _inner_finished(cursor: Cursor, owner_id: str, outcome: Outcome) -> Cursor:
    call, owner, index = outcome.call, cursor.calls[owner_id], ids.index_of(outcome.call.id)
    asked = owner.inner[index]
    result = (cursor.length, outcome.output, outcome.shape, outcome.error, outcome.version)
    ended = InnerCall(asked.name, asked.signature, asked.arguments, asked.began_at, *result)
    if call.inner and outcome.error is None:
        cursor = without_calls_below(cursor, call)
    calls = cursor.calls.set(owner_id, replace(owner, inner=owner.inner.set(index, ended)))
    if outcome.error is not None and call.has_progress:  # A resume may run it again, from where it is.
        return replace(cursor, calls=calls.set(call.id, replace(call, parked=True)))
    return replace(cursor, calls=calls.remove(call.id))


def without_calls_below(cursor: Cursor, call: Call) -> Cursor:
    _, *below = cursor.family(call)
    return without_calls(cursor, below) if below else cursor


def without_calls(cursor: Cursor, dropped: Sequence[Call]) -> Cursor:
    calls = cursor.calls
    for call in dropped:
        calls = calls.remove(call.id)
    children = (call.session_id for call in dropped if isinstance(call, ChildCall) and call.session_id)
    return replace(cursor, calls=calls, abandoned=cursor.abandoned.extend(children))


def agent_call(cursor: Cursor, call_id: str) -> AgentCall:
    call = cursor.calls[call_id]
    assert isinstance(call, AgentCall)
    return call


def with_usage(cursor: Cursor, usage: Usage | None) -> Cursor:
    return replace(cursor, usage=cursor.usage + usage) if usage else cursor


def with_call(cursor: Cursor, call: Call) -> Cursor:
    return replace(cursor, calls=cursor.calls.set(call.id, call))


def with_round(cursor: Cursor, **changes: Any) -> Cursor:
    return replace(cursor, round=replace(cursor.round, **changes))
