"""The rules for a function that makes durable calls. Each such call then follows the rules of its own kind."""

from __future__ import annotations

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.open_calls import RECORDS, AgentCall, Call, InnerCall, SignalCall
from open_scaffold.engine.machine.rules import signals
from open_scaffold.engine.machine.rules.changes import with_call, with_usage


def on_called(cursor: Cursor, called: ev.StepCalled, event_id: str) -> Cursor:
    owner, index = cursor.calls[called.owner], ids.index_of(called.call)
    if index > len(owner.inner) or called.call != ids.inner(owner.id, index):
        raise LookupError(f"call {called.call} is not the next that {owner.id} makes")
    if called.call in cursor.calls:
        return _unparked(cursor, cursor.calls[called.call])
    asked = InnerCall(called.name, called.signature, called.arguments, cursor.length)
    call = RECORDS[called.kind](id=called.call, name=called.name, event_id=event_id, item=owner.item, owner=owner.id)
    return with_call(with_call(cursor, replace(owner, inner=owner.inner.set(index, asked))), call)


def on_waiting(cursor: Cursor, waiting: ev.StepWaiting, _: str) -> Cursor:
    return with_call(cursor, replace(cursor.calls[waiting.call], suspended=True))


def on_cancelled(cursor: Cursor, cancelled: ev.StepCancelled, _: str) -> Cursor:
    family = [replace(call, parked=True, suspended=False) for call in cursor.family(cursor.calls[cancelled.call])]
    for call in family:
        cursor = with_call(cursor, call)
    for call in family:
        if isinstance(call, SignalCall):
            cursor = signals.give_back(cursor, call)
    return cursor


def on_spent(cursor: Cursor, spent: ev.StepSpent, _: str) -> Cursor:
    call = cursor.calls[spent.call]
    cursor = with_call(with_usage(cursor, spent.usage), replace(call, spends=call.spends + 1))
    return replace(cursor, spenders=cursor.spenders | {call.name})


def reopen(cursor: Cursor, call: Call) -> Cursor:
    """For a resume: the durable calls that failed it run again, unless it went on to finish a later one."""
    if isinstance(call, AgentCall) and call.failed_check is not None:
        cursor = reopen(cursor, cursor.calls[call.failed_check])
    latest = max((inner.began_at for inner in call.inner if inner.ended_at is not None), default=-1)
    inner = call.inner.evolver()
    for index, each in enumerate(call.inner):
        if each.error is not None and each.ended_at is not None and each.ended_at > latest:
            inner[index] = InnerCall(each.name, each.signature, each.arguments, each.began_at)
            if parked := cursor.calls.get(ids.inner(call.id, index)):
                cursor = reopen(cursor, parked)
    return with_call(cursor, replace(call.reopened(), inner=inner.persistent()))


def _unparked(cursor: Cursor, call: Call) -> Cursor:
    """An agent's tools go on with it. A function asks for its own calls again, one by one."""
    for each in (call, *(cursor.calls[id] for id in call.tools)) if isinstance(call, AgentCall) else (call,):
        cursor = with_call(cursor, replace(each, parked=False))
    for name in call.signals:
        cursor = signals.hand_out(cursor, name)
    return cursor
