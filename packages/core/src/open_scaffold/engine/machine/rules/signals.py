"""The rules for signals. A named one goes to the `receive` that has waited longest, or is kept for the next."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.open_calls import SignalCall
from open_scaffold.engine.machine.rules.changes import with_call


def on_received(cursor: Cursor, signal: ev.SignalReceived, _: str) -> Cursor:
    if signal.name is None:
        return replace(cursor, signals=(*cursor.signals, signal.value))
    return hand_out(
        _with_kept(cursor, signal.name, (*cursor.named_signals.get(signal.name, ()), signal.value)), signal.name
    )


def on_awaited(cursor: Cursor, awaited: ev.SignalAwaited, _: str) -> Cursor:
    call = replace(cursor.calls[awaited.call], awaited=awaited.name, wake_at=awaited.deadline)
    return hand_out(with_call(cursor, call), awaited.name)


def without_oldest_signal(cursor: Cursor, *_: object) -> Cursor:
    return replace(cursor, signals=cursor.signals[1:], signal_refused=False)


def hand_out(cursor: Cursor, name: str) -> Cursor:
    if kept := cursor.named_signals.get(name):
        calls = (call for call in cursor.calls.values() if isinstance(call, SignalCall) and not call.parked)
        if call := min(
            (call for call in calls if name in call.signals), key=lambda call: ids.order_of(call.id), default=None
        ):
            return with_call(_with_kept(cursor, name, kept[1:]), replace(call, received=kept[:1], wake_at=None))
    return cursor


def give_back(cursor: Cursor, call: SignalCall) -> Cursor:
    """A `receive` that is cancelled must not keep a signal from the next."""
    if not (call.received and call.awaited):
        return cursor
    cursor = _with_kept(cursor, call.awaited, (*call.received, *cursor.named_signals.get(call.awaited, ())))
    return hand_out(with_call(cursor, replace(call, awaited=None, received=())), call.awaited)


def _with_kept(cursor: Cursor, name: str, values: tuple[Any, ...]) -> Cursor:
    kept = cursor.named_signals
    return replace(cursor, named_signals=kept.set(name, values) if values else kept.discard(name))
