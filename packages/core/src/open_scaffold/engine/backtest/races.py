"""In a function with branches, an error cancels the others. A trial lets them get just as far as the baseline's did.

Logged results come at once, and so in another order than they first did. This is what `calls/functions.py` does for a
rerun, against the baseline's record in place of the function's own.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import anyio
import attrs

from open_scaffold.engine.live.functions import Function
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.open_calls import Call

_LOOK_AGAIN = 0.005


@attrs.define
class Race:
    """The durable calls of one of the baseline's functions, by their signatures."""

    asked: set[str] = attrs.field(factory=set)
    failed: dict[str, tuple[int, int]] = attrs.field(factory=dict)
    """With each, how many calls the function had made by then, and how many had ended."""


def signature_of(cursor: Cursor, call: Call) -> str | None:
    """None for anything but a durable call."""
    if call.owner is None or call.of_agent:
        return None
    return cursor.calls[call.owner].inner[ids.index_of(call.id)].signature


def function_name(cursor: Cursor, call_id: str) -> str:
    """The same in baseline and trial, in whatever order their branches made their calls."""
    return signature_of(cursor, cursor.calls[call_id]) or call_id


def standing(function: Call) -> tuple[int, int]:
    return len(function.inner), sum(each.ended_at is not None for each in function.inner)


async def wait_for_errors(session: Session, function: Function, race: Race, signature: str) -> None:
    """The baseline may never have made this call only because another branch had failed by then."""

    def is_early() -> bool:
        raised = {each.signature for each in session.cursor.calls[function.id].inner if each.error is not None}
        return not raised.issuperset(race.failed)

    if race.failed and signature not in race.asked:
        await _wait(session, function, is_early)


async def wait_for_branches(session: Session, function: Function, race: Race, signature: str) -> None:
    """Before a call fails as the baseline's did, the others catch up."""

    def is_early() -> bool:
        now = standing(session.cursor.calls[function.id])
        return any(so_far < then for so_far, then in zip(now, race.failed[signature], strict=True))

    if signature in race.failed:
        await _wait(session, function, is_early)


async def _wait(session: Session, function: Function, is_early: Callable[[], bool]) -> None:
    """Today's function may do otherwise, so this gives up after the quiet time."""
    if not function.has_branches:
        return
    give_up, was_early = time.monotonic() + session.resources.quiet_time, True
    function.doubts += 1
    try:
        while was_early and function.state == "running" and time.monotonic() < give_up:
            was_early = is_early()
            await anyio.sleep(_LOOK_AGAIN)  # Also after the last look, for the function to act on what came.
    finally:
        function.doubts -= 1
        session.wakeup.set()
