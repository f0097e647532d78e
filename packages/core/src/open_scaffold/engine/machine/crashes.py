"""What a worker does with a session that was in flight when its process died. No I/O.

A step that kills its process looks just like the healthy steps that died beside it. So crashes with no progress between
them are counted, and a session with several is a suspect: it waits, and then runs in ever smaller company. Only one
that goes on crashing alone is failed.
"""

from __future__ import annotations

from datetime import datetime, timedelta

from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import WorkflowError
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.decisions import Decision

SUSPECT_AT = 2
ALONE_AT = 3
FAILED_AT = 6
_COMPANY = 10
"""How many suspects of one workflow run together at first. One at a time, a hundred would stall a worker for long."""
_FIRST_BACKOFF = timedelta(seconds=0.5)


def after_crash(cursor: Cursor, now: datetime) -> Decision:
    crashes = cursor.crashes + 1
    if crashes < SUSPECT_AT:
        return Decision(ev.WorkflowResumed(crashes))
    if crashes < FAILED_AT:
        return Decision(ev.WorkflowCrashed(crashes, now + _FIRST_BACKOFF * 2 ** (crashes - SUSPECT_AT)))
    culprits = ", ".join(sorted({repr(call.name) for call in cursor.calls.values()})[:5]) or "one of its callbacks"
    error = WorkflowError(
        f"The worker's process died {crashes} times in a row in phase {cursor.destination!r}, the last "
        f"{crashes - ALONE_AT} with only this session running. Look in {culprits} for what ends the process, such as "
        "too much memory, and then resume the session.",
        code="CRASH_LOOP",
    )
    return Decision(ev.WorkflowFailed(error.to_dict()), error=error)


def company(crashes: int) -> int:
    """How many sessions may run in a suspect's process, itself included."""
    return 1 if crashes >= ALONE_AT else _COMPANY
