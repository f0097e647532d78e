"""What a question's card shows beside the question: what is being decided, and how it came out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import attrs
import msgspec

from open_scaffold import Event, InvalidInput, Runtime, SessionInfo, Sessions, Subflow, Workflow
from open_scaffold import events as ev
from open_scaffold_server.inspecting.outlines import Index, Outlines
from open_scaffold_server.inspecting.schemas import with_time_formats
from open_scaffold_server.inspecting.spans import Span, question_key


class Output(msgspec.Struct):
    """`edited` is true where a fork has changed the state since."""

    name: str
    value: Any
    edited: bool


class Subject(msgspec.Struct, rename="camel"):
    """What the session that asks was given, and has last made. That session may be a child.

    A chat's input is its latest message.
    """

    session_id: str
    position: int
    input: Any
    output: Output | None


class QuestionDetails(msgspec.Struct, rename="camel"):
    """A question that is neither `open` nor has a `response` was `withdrawn`, or ended with its session, or its child.

    `schema` is the question's, with what the server's code can add to it.
    """

    asked_at: datetime
    subject: Subject
    schema: dict[str, Any] | None
    open: bool
    response: ev.InputResponse | None
    withdrawn: bool


@attrs.frozen
class _Asked:
    """A question, in the log of one session. A child's is in its parent's too."""

    info: SessionInfo
    index: Index
    span: Span
    event: Event[ev.InputRequested]


async def question_details(
    runtime: Runtime, outlines: Outlines, served: Iterable[Workflow[Any]], session_id: str, request_id: str
) -> QuestionDetails:
    sessions = runtime.sessions
    here = origin = await _find(sessions, outlines, session_id, request_id)
    while (asker := origin.index.by_key.get((origin.event.payload.call or "").partition("/")[0])) and asker.child:
        origin = await _find(sessions, outlines, asker.child, request_id)
    question = here.event.payload
    is_open = any(each.id == request_id for each in here.info.pending)
    response = None
    if here.span.status == "completed" and here.span.ended_at is not None:
        response = (await _event(sessions, session_id, here.span.ended_at)).payload
    elif is_open and question.deadline is not None and question.deadline <= runtime.clock.now():
        response = ev.InputResponse(request_id, question.default, timed_out=True)  # no worker has logged it yet
    subject, schema = await _subject(sessions, origin), _schema(origin, served)
    withdrawn = here.span.status == "withdrawn"
    return QuestionDetails(here.event.timestamp, subject, schema, is_open and response is None, response, withdrawn)


async def _find(sessions: Sessions, outlines: Outlines, session_id: str, request_id: str) -> _Asked:
    info = await sessions.get(session_id)
    index = await outlines.index(sessions, info)
    if (span := index.by_key.get(question_key(request_id))) is None:
        raise InvalidInput(f"Session {session_id} has asked no question {request_id!r:.80}.", session_id=session_id)
    return _Asked(info, index, span, await _event(sessions, session_id, span.start))


async def _subject(sessions: Sessions, asked: _Asked) -> Subject:
    session_id, output = asked.info.id, None
    if latest := _latest_output(asked.index, asked.span.start):
        position, name = latest
        payload = (await _event(sessions, session_id, position)).payload
        value = payload.state if isinstance(payload, ev.ChildCompleted) else payload.output
        output = Output(name, value, asked.index.edited_at > position)
    sent_at = max((position for position in asked.index.messages if position < asked.span.start), default=0)
    given = (await _event(sessions, session_id, sent_at)).payload
    return Subject(session_id, asked.info.length, given.content if sent_at else given.input, output)


def _schema(asked: _Asked, served: Iterable[Workflow[Any]]) -> dict[str, Any] | None:
    question = asked.event.payload
    if question.type == "form" and question.schema is not None:
        for workflow in _with_children(served):
            phase = workflow.phases.get(asked.span.phase or "")
            if workflow.name == asked.info.workflow and phase is not None and phase.human is not None:
                return with_time_formats(question.schema, phase.human.output)
    return question.schema


def _with_children(workflows: Iterable[Workflow[Any]]) -> Iterator[Workflow[Any]]:
    for workflow in workflows:
        yield workflow
        yield from _with_children(work.workflow for work in workflow.works if isinstance(work, Subflow))


def _latest_output(index: Index, before: int) -> tuple[int, str] | None:
    """The position at which the last agent, step or child completed, and its name."""
    works = (span for span in index.spans if span.kind in ("agent", "step", "child") and span.status == "completed")
    return max(((span.ended_at, span.name) for span in works if span.ended_at and span.ended_at < before), default=None)


async def _event(sessions: Sessions, session_id: str, position: int) -> Event:
    (event,) = await sessions.events(session_id, position, position + 1)
    return event
