"""When a message that was sent to a chat goes into its history."""

from __future__ import annotations

from typing import Any

import msgspec

from open_scaffold.domain import events as ev
from open_scaffold.domain.definitions.chats import LISTEN, field_of
from open_scaffold.domain.definitions.updates import Assign
from open_scaffold.domain.definitions.work import resolve
from open_scaffold.domain.state import produce
from open_scaffold.engine.machine.decisions import Decision, DecisionContext
from open_scaffold.engine.machine.open_calls import AgentCall


def take_message(context: DecisionContext) -> Decision | None:
    """At the start of a round: while listening, or after a handoff, which leaves a tool loop half done."""
    cursor, history = context.cursor, field_of(context.state, "messages")
    message, listening = cursor.messages[0], cursor.phase == LISTEN
    if not (listening or (message.replace is None and history and field_of(history[-1], "role") == "tool")):
        return None
    place = cursor.places.get(message.replace or "")
    if place is None or place.index > len(history):
        place = ev.Place(len(history), field_of(context.state, "agent"))

    def recipe(draft: Any) -> None:
        messages = field_of(draft, "messages")
        if place.index < len(history):
            del messages[place.index :]
            Assign("agent")(place.agent, draft)
        messages.append({"role": "user", "content": msgspec.to_builtins(message.content)})

    state, patches = produce(context.state, recipe)
    route = resolve(context.phase.next, state) if listening else None
    return Decision(
        ev.StateUpdated(patches=patches, source="message", next=route, message=message.id, place=place), state
    )


def join_message(context: DecisionContext, call: AgentCall) -> Decision | None:
    """Between two turns of the agent who is replying."""
    waiting = context.cursor.messages
    if not waiting or waiting[0].replace is not None or call.owner is not None or call.turn == 1:
        return None
    if call.tool_turns >= context.work(call).max_turns:
        return None  # There is no next turn to answer it.
    index = len(field_of(context.state, "messages")) + len(call.messages)
    return Decision(ev.AgentJoined(call.id, waiting[0].id, ev.Place(index, call.name)))
