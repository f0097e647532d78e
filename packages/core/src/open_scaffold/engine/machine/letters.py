"""The events that a letter from a session's inbox becomes."""

from __future__ import annotations

import msgspec

from open_scaffold.domain import events as ev
from open_scaffold.domain.session import FINAL, Letter
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.turns import OVERTAKEN


def events_for(cursor: Cursor, letter: Letter) -> list[ev.Payload]:
    """There are none if the letter no longer means anything."""
    match letter.kind:
        case _ if cursor.stopped in FINAL:
            return []
        case "answer" if cursor.questions.find(letter.request_id or ""):
            return [ev.InputResponse(letter.request_id or "", letter.value, letter.by, letter.timed_out, letter.shape)]
        case "signal":
            return [ev.SignalReceived(letter.value, letter.request_id)]
        case "wake" if call_id := cursor.calls.parent_of(letter.value):
            return [ev.ChildSignalled(call_id)]
        case "message":
            return _message(cursor, msgspec.convert(letter.value, ev.InputMessage))
        case "cancel":
            return cancellation(cursor)
        case "pause" if not cursor.stopped and not cursor.pausing:
            return [ev.WorkflowPausing()]
        case "resume" if cursor.stopped or cursor.pausing or cursor.backoff:
            return [ev.WorkflowResumed()]
        case "abort":
            return [ev.WorkflowAborted(letter.value or "", sorted(cursor.calls, key=ids.order_of))]
    return []


def _message(cursor: Cursor, message: ev.InputMessage) -> list[ev.Payload]:
    if message.id in cursor.places or cursor.messages.has(message.id):
        return []  # An imported session has none of the letters whose keys would have refused it.
    if message.replace in cursor.places:  # The reply that is under way would only be cut off.
        return [message, *cancellation(cursor)]
    return [message, *denials(cursor)]


def denials(cursor: Cursor) -> list[ev.Payload]:
    """A message that waits denies every tool's approval that is open."""
    approvals = (each for each in cursor.questions if each.type == "approval" and each.schema is not None)
    return [ev.InputResponse(each.id, msgspec.to_builtins(OVERTAKEN)) for each in approvals]


def cancellation(cursor: Cursor) -> list[ev.Payload]:
    if not cursor.round.active or cursor.round.route or cursor.stopped == "failed":
        return []
    withdrawals = [ev.InputWithdrawn(question.id, question.call) for question in cursor.questions if question.call]
    return [*withdrawals, ev.PhaseCancelled(sorted(cursor.calls, key=ids.order_of))]
