"""A browser posts the history as it knows it. The log is the truth, so only the last user message is taken.

A browser keeps a message's id when it edits it or asks for another reply, but `send` counts an id once. So the log
knows the replacement by the browser's id with a suffix.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from open_scaffold import Event, File, Image, InvalidInput, SessionInfo, Sessions, Text
from open_scaffold import events as ev
from open_scaffold_server.callers import Call

Content = str | list[Text | Image | File]

_REVISED = "~revised-"
_FIRST_LOOK = 100
"""How many events are read at first. The search goes back from the log's end, so a long chat costs no more."""


@attrs.frozen
class Said:
    """A user's message. `id` is the log's, and the reply to it comes after `position`."""

    id: str
    content: Content
    position: int

    @property
    def browser_id(self) -> str:
        return browser_id(self.id)


def browser_id(message_id: str) -> str:
    return message_id.partition(_REVISED)[0]


def content_of(parts: Sequence[Text | Image | File]) -> Content:
    """Text alone is stored as plain text, as it is from every other sender."""
    return parts[0].text if len(parts) == 1 and isinstance(parts[0], Text) else list(parts)


def attachment(url: str, media_type: str, name: str | None = None) -> Image | File:
    if not url[:8].lower().startswith(("data:", "https://", "http://")):
        raise InvalidInput(f"An attachment needs a data: or http(s) URL, not {url[:80]!r}.")
    return Image(url) if media_type.lower().startswith("image/") else File(url, media_type, name)


def standing(events: Iterable[Event]) -> list[Said]:
    """The user's messages among a log's last events, without those that an edit has cut off."""
    said: list[Said] = []
    for event in events:
        if isinstance(message := event.payload, ev.InputMessage):
            if message.replace is not None:
                del said[next((index for index, each in enumerate(said) if each.id == message.replace), 0) :]
            said.append(Said(message.id, message.content, event.position))
    return said


async def recent(sessions: Sessions, info: SessionInfo, *browser_ids: str) -> list[Said]:
    """The last messages that stand, back to one of those ids at least. With no ids, the last message at least."""
    events: list[Event] = []
    said: list[Said] = []
    stop, count = info.length, _FIRST_LOOK
    while stop and not any(not browser_ids or each.browser_id in browser_ids for each in said):
        start = max(0, stop - count)
        page = await sessions.events(info.id, start, stop)
        events[:0] = [event for event in page if isinstance(event.payload, ev.InputMessage)]
        said, stop, count = standing(events), start, min(count * 2, 5_000)
    return said


async def take(
    call: Call,
    info: SessionInfo | None,
    *,
    session_id: str,
    workflow: str,
    message_id: str,
    content: Content,
    previous_id: str | None = None,
    regenerate: bool = False,
) -> Said:
    """Send the last user message of a posted history. `info` is None for a chat that this starts.

    An unknown id is a new message, and never cuts the history: the browser may only be behind. A known id with other
    content is an edit. With the same content it is the same request again and nothing is sent, unless `regenerate`.
    `previous_id` is the user message before it in the posted history, which ends the search.
    """
    said = await recent(call.sessions, info, message_id, previous_id or message_id) if info else []
    known = next((each for each in said if each.browser_id == message_id), None)
    if known is not None and known.content == content and not regenerate:
        return known
    position = info.length if info else 0
    # Of two equal requests that race, both name the same message to replace, and so count once.
    own_id = message_id if known is None else f"{message_id}{_REVISED}{known.position}"
    replace = known.id if known else None
    await call.send(session_id, content, workflow=workflow, message_id=own_id, replace=replace)
    return Said(own_id, content, position)
