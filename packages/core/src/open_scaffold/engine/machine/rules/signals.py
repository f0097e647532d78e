"""The rules for signals. A named one goes to the `receive` that has waited longest, or is kept for the next."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.open_calls import SignalCall
from open_scaffold.engine.machine.rules.changes import with_call
from open_scaffold.engine.machine.sorted_maps import Line


def on_received(cursor: Cursor, signal: ev.SignalReceived, _: str) -> Cursor:
    if signal.name is None:
        return replace(cursor, signals=cursor.signals.append(signal.value))
    return hand_out(_with_kept(cursor, signal.name, _kept(cursor, signal.name).append(signal.value)), signal.name)


def on_awaited(cursor: Cursor, awaited: ev.SignalAwaited, _: str) -> Cursor:
    call = replace(cursor.calls[awaited.call], awaited=awaited.name, wake_at=awaited.deadline)
    return hand_out(with_call(cursor, call), awaited.name)


def without_oldest_signal(cursor: Cursor, *_: object) -> Cursor:
    return replace(cursor, signals=cursor.signals.without_first(), signal_refused=False)


def hand_out(cursor: Cursor, name: str) -> Cursor:
    if (kept := cursor.named_signals.get(name)) and (call := cursor.calls.receiver(name)):
        cursor = _with_kept(cursor, name, kept.without_first())
        return with_call(cursor, replace(call, received=(kept[0],), wake_at=None))
    return cursor


def give_back(cursor: Cursor, call: SignalCall) -> Cursor:
    """A `receive` that is cancelled must not keep a signal from the next."""
    if not (call.received and call.awaited):
        return cursor
    cursor = _with_kept(cursor, call.awaited, _kept(cursor, call.awaited).prepend(call.received[0]))
    return hand_out(with_call(cursor, replace(call, awaited=None, received=())), call.awaited)


def _kept(cursor: Cursor, name: str) -> Line[Any]:
    return cursor.named_signals.get(name) or Line()


def _with_kept(cursor: Cursor, name: str, values: Line[Any]) -> Cursor:
    kept = cursor.named_signals
    return replace(cursor, named_signals=kept.set(name, values) if values else kept.discard(name))
