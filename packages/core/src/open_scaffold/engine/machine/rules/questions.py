"""The rules for questions and their answers."""

from __future__ import annotations

from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.rules.changes import with_call, with_round
from open_scaffold.engine.machine.rules.children import on_passed_up


def on_asked(cursor: Cursor, question: ev.InputRequested, _: str) -> Cursor:
    asked_at = cursor.asked_at if cursor.questions else cursor.length
    cursor = replace(cursor, questions=cursor.questions.add(question), asked_at=asked_at)
    if question.call is None:
        return with_round(cursor, question=question, response=None)
    if question.child_position is not None:
        return on_passed_up(cursor, question, "")
    return with_call(cursor, cursor.calls[question.call].with_question(question))


def on_answered(cursor: Cursor, response: ev.InputResponse, _: str) -> Cursor:
    if (question := cursor.questions.find(response.id)) is None:
        raise LookupError(f"question {response.id} is not open")
    cursor = replace(cursor, questions=cursor.questions.discard(question.id))
    if question.call is None:
        return with_round(cursor, response=response)
    return with_call(cursor, cursor.calls[ids.own_call(question.call)].with_answer(response))


def on_withdrawn(cursor: Cursor, withdrawn: ev.InputWithdrawn, _: str) -> Cursor:
    """A child may withdraw a question that its parent has just taken an answer to."""
    cursor = replace(cursor, questions=cursor.questions.discard(withdrawn.id))
    if withdrawn.child_position is not None:
        return on_passed_up(cursor, withdrawn, "")
    return with_call(cursor, cursor.calls[ids.own_call(withdrawn.call)].with_question(None))
