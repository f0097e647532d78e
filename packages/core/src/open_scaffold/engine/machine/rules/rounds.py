"""The rules for phases, rounds, timers, signals and the state."""

from __future__ import annotations

from msgspec.structs import replace
from pyrsistent import pmap

from open_scaffold.domain import events as ev
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor, Round
from open_scaffold.engine.machine.rules.changes import with_round, without_prompt


def on_next_round(cursor: Cursor, entered: ev.PhaseEntered | ev.PhaseRepeated, _: str) -> Cursor:
    return replace(cursor, phase=entered.phase, entering=None, round=Round(cursor.round.number + 1))


def on_exited(cursor: Cursor, exited: ev.PhaseExited, _: str) -> Cursor:
    return replace(cursor, entering=exited.next, round=Round(cursor.round.number))


def on_fanned_out(cursor: Cursor, fanout: ev.FanoutStarted, _: str) -> Cursor:
    return with_round(cursor, fanout=fanout)


def on_timer_started(cursor: Cursor, timer: ev.TimerStarted, _: str) -> Cursor:
    return with_round(cursor, timer=timer)


def on_timer_fired(cursor: Cursor, *_: object) -> Cursor:
    return with_round(cursor, slept=True)


def on_signalled(cursor: Cursor, signal: ev.SignalReceived, _: str) -> Cursor:
    return replace(cursor, signals=(*cursor.signals, signal.value))


def on_without_signal(cursor: Cursor, *_: object) -> Cursor:
    return replace(cursor, signals=cursor.signals[1:], signal_refused=False)


def on_state_updated(cursor: Cursor, update: ev.StateUpdated, _: str) -> Cursor:
    """An update that does not name its source, as in a log of whole states, settles what is owed next."""
    current_round = cursor.round
    if cursor.state_version is None:
        return replace(cursor, state_version=cursor.version or 1)
    match update.source:
        case "signal":
            return on_without_signal(cursor)
        case "error":
            return with_round(cursor, route=update.next)
        case "fork" | "deploy":
            calls = {id: without_prompt(call) for id, call in cursor.calls.items()}
            return replace(cursor, calls=pmap(calls), state_version=update.version or cursor.state_version)
    if current_round.response is not None and not current_round.answered:
        return with_round(cursor, answered=True)
    if not current_round.unapplied:
        return on_without_signal(cursor)
    slot = ids.slot_of(update.call) if update.call else current_round.next_outcome.call.slot
    if current_round.outcomes[slot] is None:
        raise LookupError(f"call {update.call} has no result to apply")
    return with_round(
        cursor, outcomes=current_round.outcomes.set(slot, None), unapplied=current_round.unapplied - 1, applied=slot + 1
    )
