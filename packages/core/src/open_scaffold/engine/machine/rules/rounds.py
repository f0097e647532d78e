"""The rules for phases, rounds, timers and the state."""

from __future__ import annotations

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.call_table import CallTable
from open_scaffold.engine.machine.cursor import Cursor, Outcome, Round
from open_scaffold.engine.machine.open_calls import AgentCall
from open_scaffold.engine.machine.rules.changes import (
    agent_call,
    finished,
    with_call,
    with_round,
    without_calls,
    without_calls_below,
)
from open_scaffold.engine.machine.rules.chats import placed
from open_scaffold.engine.machine.rules.signals import without_oldest_signal


def on_next_round(cursor: Cursor, entered: ev.PhaseEntered | ev.PhaseRepeated, _: str) -> Cursor:
    return replace(cursor, phase=entered.phase, entering=None, round=Round(cursor.round.number + 1))


def on_exited(cursor: Cursor, exited: ev.PhaseExited, _: str) -> Cursor:
    if cursor.calls:  # They were parked by work whose failure `on_error` has taken.
        cursor = without_calls(cursor, list(cursor.calls.values()))
    return replace(cursor, entering=exited.next, round=Round(cursor.round.number))


def on_fanned_out(cursor: Cursor, fanout: ev.FanoutStarted, _: str) -> Cursor:
    return with_round(cursor, fanout=fanout)


def on_timer_started(cursor: Cursor, timer: ev.TimerStarted, _: str) -> Cursor:
    if timer.call is not None:
        return with_call(cursor, replace(cursor.calls[timer.call], wake_at=timer.wake_at))
    return with_round(cursor, timer=timer)


def on_timer_fired(cursor: Cursor, fired: ev.TimerFired, event_id: str) -> Cursor:
    if fired.call is not None:
        return finished(cursor, Outcome(cursor.calls[fired.call], event_id))
    return with_round(cursor, slept=True)


def on_state_updated(cursor: Cursor, update: ev.StateUpdated, _: str) -> Cursor:
    """An update that does not name its source, as in a log of whole states, settles what is owed next."""
    current_round = cursor.round
    if cursor.state_version is None:
        return replace(cursor, state_version=cursor.version or 1)
    match update.source:
        case "signal":
            return without_oldest_signal(cursor)
        case "tool":
            return _tool_updates_applied(cursor, update.call or "")
        case "message" if update.place is not None:
            return with_round(placed(cursor, update.place), route=update.next)
        case "error" | "cancel":
            return with_round(cursor, route=update.next)
        case "fork" | "deploy":
            calls = {
                id: call.without_prompt() if isinstance(call, AgentCall) else call for id, call in cursor.calls.items()
            }
            return replace(cursor, calls=CallTable.of(calls), state_version=update.version or cursor.state_version)
    if current_round.response is not None and not current_round.answered:
        return with_round(cursor, answered=True)
    if not current_round.unapplied:
        return without_oldest_signal(cursor)
    slot = ids.slot_of(update.call) if update.call else current_round.next_outcome.call.slot
    if (outcome := current_round.outcomes[slot]) is None:
        raise LookupError(f"call {update.call} has no result to apply")
    if outcome.error is not None:
        cursor = with_round(without_calls_below(cursor, outcome.call), failed=current_round.failed.discard(slot))
    return with_round(
        cursor, outcomes=current_round.outcomes.set(slot, None), unapplied=current_round.unapplied - 1, applied=slot + 1
    )


def _tool_updates_applied(cursor: Cursor, call_id: str) -> Cursor:
    if call_id in cursor.calls:
        return with_call(cursor, replace(agent_call(cursor, call_id), updates=()))
    slot = ids.slot_of(call_id)
    outcome = cursor.round.outcome(slot)
    if outcome.error is not None:
        cursor = with_round(cursor, salvaged=slot)
    return with_round(
        cursor, outcomes=cursor.round.outcomes.set(slot, replace(outcome, call=replace(outcome.call, updates=())))
    )
