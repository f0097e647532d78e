"""The changes to a cursor that several rules share."""

from __future__ import annotations

from typing import Any, TypeVar

from msgspec.structs import replace
from pyrsistent import pmap

from open_scaffold.domain import events as ev
from open_scaffold.domain.messages import Message
from open_scaffold.domain.usage import Usage
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import AgentCall, Call, ChildCall, Cursor, Outcome, StepCall

C = TypeVar("C", bound=Call)


def begun(cursor: Cursor, call: Call) -> Cursor:
    current_round = cursor.round
    if current_round.active and call.id in cursor.calls:
        return with_call(cursor, replace(cursor.calls[call.id], event_id=call.event_id, wake_at=None))
    if ids.slot_of(call.id) != current_round.started:
        raise LookupError(f"call {call.id} is not the next to start")
    current_round = replace(
        current_round,
        started=current_round.started + 1,
        active=current_round.active + 1,
        outcomes=current_round.outcomes.append(None),
    )
    return replace(cursor, calls=cursor.calls.set(call.id, call), round=current_round)


def unstarted(failed: ev.StepFailed | ev.AgentFailed | ev.ChildFailed, event_id: str) -> Call:
    if isinstance(failed, ev.ChildFailed):
        return ChildCall(id=failed.call, name=failed.workflow, event_id=event_id, item=failed.item, session_id="")
    if isinstance(failed, ev.AgentFailed):
        return AgentCall(id=failed.call, name=failed.agent, event_id=event_id, item=failed.item)
    return StepCall(id=failed.call, name=failed.step, event_id=event_id, item=failed.item)


def finished(cursor: Cursor, outcome: Outcome) -> Cursor:
    current_round = cursor.round
    outcomes = current_round.outcomes.set(outcome.call.slot, outcome)
    current_round = replace(
        current_round, active=current_round.active - 1, outcomes=outcomes, unapplied=current_round.unapplied + 1
    )
    # An emptied map would keep the buckets of the widest fan-out, and every later round would walk them.
    calls = cursor.calls.remove(outcome.call.id) if len(cursor.calls) > 1 else pmap()
    return replace(cursor, calls=calls, round=current_round)


def after_turn(call: AgentCall, said: Message, turn: ev.AgentReplied | ev.AgentCompleted) -> AgentCall:
    usage = call.usage + turn.usage if turn.usage else call.usage
    return replace(
        call, messages=call.messages.append(said), usage=usage, duration_ms=call.duration_ms + turn.duration_ms
    )


def without_prompt(call: C) -> C:
    """Once the code or the state has changed, a call that has no reply yet asks for its prompt afresh."""
    return replace(call, prompt=None, model=None) if isinstance(call, AgentCall) and call.turn == 1 else call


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
