"""Following a log for as long as one response lasts. Closing either generator stops nothing in the session."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing

import anyio

from open_scaffold import Event, SessionInfo, Sessions
from open_scaffold import events as ev
from open_scaffold.services import ENDED

LISTEN = "listen"
"""The phase in which a chat waits for a message."""
_SOON, _SELDOM = 0.02, 1.0
"""Seconds of silence before the status is read: at first, and at most. No event says that a session now waits."""


def is_at_rest(info: SessionInfo) -> bool:
    """Nothing more is logged until somebody acts."""
    waits = info.status == "waiting" and (bool(info.pending) or (info.style == "chat" and info.phase == LISTEN))
    return waits or info.status == "paused" or info.status in ENDED


def taken_message(event: Event) -> str | None:
    """The id of the message that this event puts into a chat's history. The reply to it starts here."""
    if isinstance(event.payload, ev.AgentJoined):
        return event.payload.id
    return event.payload.message if isinstance(event.payload, ev.StateUpdated) else None


def ends_reply(event: Event) -> bool:
    """The chat listens again, or a later message joins and has the rest of the reply."""
    listens = isinstance(event.payload, ev.PhaseEntered) and event.payload.phase == LISTEN
    return listens or taken_message(event) is not None


async def until_rest(sessions: Sessions, id: str, start: int) -> AsyncGenerator[Event]:
    """Any session's events from `start`, live, until it has ended, is paused, or waits for an answer or a message."""
    position, patience = start, _SOON
    async with sessions.follow(id, start) as events:
        while True:
            event = None
            with anyio.move_on_after(patience) as silence:
                event = await anext(events, None)
            if event is not None:
                position = event.position + 1
                patience = 10 * _SOON if isinstance(event.payload, ev.Delta) else _SOON
                yield event
            elif not silence.cancelled_caught or (
                is_at_rest(info := await sessions.get(id)) and position >= info.length
            ):
                return
            else:
                patience = min(2 * patience, _SELDOM)


async def reply(sessions: Sessions, id: str, start: int, message_id: str | None = None) -> AsyncGenerator[Event]:
    """A chat's events from `start` until the reply ends or comes to rest.

    With a `message_id`, they begin after the event that takes that message, which may first wait for an earlier reply.
    """
    async with aclosing(until_rest(sessions, id, start)) as events:
        async for event in events:
            if message_id is not None:
                message_id = None if taken_message(event) == message_id else message_id
            elif ends_reply(event):
                return
            else:
                yield event
