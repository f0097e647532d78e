"""The rules for a chat's messages, and for a round that is cancelled."""

from __future__ import annotations

from msgspec.structs import replace
from pyrsistent import pmap

from open_scaffold.domain import events as ev
from open_scaffold.domain.messages import Message
from open_scaffold.engine.machine.cursor import Cursor, Outcome
from open_scaffold.engine.machine.open_calls import AgentCall, Call, ToolRun
from open_scaffold.engine.machine.rules.changes import agent_call, finished, with_call, with_round, without_calls
from open_scaffold.engine.machine.waiting_lines import Messages, Questions

_MAY_HAVE_RUN = "This call was stopped before it finished. It may have taken effect."
_DID_NOT_RUN = "This call was stopped before it began, so it did not run."


def on_message(cursor: Cursor, message: ev.InputMessage, _: str) -> Cursor:
    """One that replaces another also ends the wait of all that came after that one, which would only be cut off."""
    waiting = Messages() if message.replace in cursor.places else cursor.messages
    if waiting.has(message.replace):
        waiting, dropped = waiting.pop()
        while dropped.id != message.replace:
            waiting, dropped = waiting.pop()
        message = replace(message, replace=dropped.replace)
    return replace(cursor, messages=waiting.append(message))


def on_joined(cursor: Cursor, joined: ev.AgentJoined, _: str) -> Cursor:
    call = agent_call(cursor, joined.call)
    call = replace(call, messages=call.messages.append(Message("user", cursor.messages[0].content)))
    return placed(with_call(cursor, call), joined.place)


def placed(cursor: Cursor, place: ev.Place) -> Cursor:
    """The oldest waiting message is in the history now. If it replaced one, that and all after it are gone."""
    message, places = cursor.messages[0], cursor.places
    if message.replace is not None:
        places = pmap({id: earlier for id, earlier in places.items() if earlier.index < place.index})
    return replace(cursor, messages=cursor.messages.without_first(), places=places.set(message.id, place))


def on_round_cancelled(cursor: Cursor, cancelled: ev.PhaseCancelled, event_id: str) -> Cursor:
    calls, works = cursor.calls, [call for call in cursor.calls.values() if call.owner is None]
    cursor = without_calls(cursor, list(calls.values()))
    for call in works:
        outcome = Outcome(_cut_short(call, [calls[id] for id in call.below if id in calls]), event_id, cancelled=True)
        cursor = finished(with_call(cursor, call), outcome)
    return with_round(replace(cursor, questions=Questions()), active_items=0, cancelled=True)


def _cut_short(call: Call, below: list[Call]) -> Call:
    """An agent keeps what it has said, and each of its tool calls gets a result, so that its history stays valid."""
    if not isinstance(call, AgentCall):
        return call
    messages = call.messages
    for run in below:
        if isinstance(run, ToolRun):
            result = _MAY_HAVE_RUN if run.has_begun else _DID_NOT_RUN
            messages = messages.set(run.message, Message("tool", result, tool_call_id=run.request.id, is_error=True))
    if call.streamed.strip():
        messages = messages.append(Message("assistant", call.streamed))
    return replace(call, messages=messages, tools=(), prompt=None)
