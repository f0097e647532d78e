"""The rules for steps, and for the retries and failures of every kind of call."""

from __future__ import annotations

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import BudgetExceeded
from open_scaffold.engine.machine.cursor import Cursor, Outcome
from open_scaffold.engine.machine.open_calls import StepCall
from open_scaffold.engine.machine.rules.changes import begun, finished, unstarted, with_call, with_round, with_usage
from open_scaffold.engine.machine.rules.functions import reopen


def on_step_started(cursor: Cursor, started: ev.StepStarted, event_id: str) -> Cursor:
    return begun(cursor, StepCall(id=started.call, name=started.step, event_id=event_id, item=started.item))


def on_step_completed(cursor: Cursor, completed: ev.StepCompleted, event_id: str) -> Cursor:
    return finished(cursor, Outcome(cursor.calls[completed.call], event_id, completed.output, completed.shape))


def on_retried(cursor: Cursor, retried: ev.StepRetried | ev.ToolRetried, _: str) -> Cursor:
    call = cursor.calls[retried.call]
    if isinstance(retried, ev.ToolRetried) and retried.subagent:
        cursor = reopen(cursor, call)
    return with_call(cursor, replace(cursor.calls[call.id], failures=call.failures + 1, wake_at=retried.wake_at))


def on_call_failed(cursor: Cursor, failed: ev.StepFailed | ev.AgentFailed | ev.ChildFailed, event_id: str) -> Cursor:
    if failed.call not in cursor.calls:  # its prompt or input could not be made
        cursor = begun(cursor, unstarted(failed, event_id))
    call = cursor.calls[failed.call]
    if isinstance(failed, ev.ChildFailed) and failed.child_position is not None:
        call = replace(call, position=failed.child_position)
    cursor = finished(with_usage(cursor, getattr(failed, "usage", None)), Outcome(call, event_id, error=failed.error))
    for question in cursor.questions.asked_by([call.id]):
        cursor = replace(cursor, questions=cursor.questions.discard(question.id))
    if call.owner is not None:
        return cursor
    over_budget = cursor.round.over_budget or failed.error["code"] == BudgetExceeded.code
    return with_round(cursor, failed=cursor.round.failed.set(call.slot, None), over_budget=over_budget)
