"""A reply as a UI message stream: what the log holds of it already, and then the rest, live."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import aclosing

import msgspec

from open_scaffold import ScaffoldError, Sessions
from open_scaffold import events as ev
from open_scaffold_server.chats.ai_sdk.chunks import Chunk, ReplyChunks
from open_scaffold_server.chats.messages import Said
from open_scaffold_server.chats.replies import reply

STARTED_OVER = "The reply started over. Resume the stream to see it."
"""Version 6 cannot take back text in a stream, but it does drop the whole message when it resumes."""


async def stream(
    sessions: Sessions, id: str, said: Said, *, can_reset: bool, answered: Collection[str] = ()
) -> AsyncIterator[bytes]:
    """With `answered`, the browser has the reply up to the first of those answers, and gets only the rest."""
    yield b": open\n\n"
    built, began = ReplyChunks(said.id), False
    try:
        logged = (await sessions.get(id)).length
        async with aclosing(reply(sessions, id, said.position, said.id)) as events:
            async for event in events:
                if isinstance(event.payload, ev.InputResponse | ev.InputWithdrawn) and event.payload.id in answered:
                    built.unsent()
                    answered = ()
                built.add(event.payload)
                began = True
                # The past goes out as one piece, so an attempt that is void by now is never sent.
                if event.position + 1 >= logged and not answered:
                    text, goes_on = _news(built, can_reset)
                    if text:
                        yield text
                    if not goes_on:
                        return
        error = built.error or await _why_unfinished(sessions, id, began)
    except ScaffoldError as fault:
        error = fault.message
    built.finish()
    if answered:
        built.unsent()
    text, goes_on = _news(built, can_reset)
    end = {"type": "error", "errorText": error} if error else {"type": "finish", "finishReason": "stop"}
    yield text + (_encoded([end]) + b"data: [DONE]\n\n" if goes_on else b"")


async def _why_unfinished(sessions: Sessions, id: str, began: bool) -> str | None:
    info = await sessions.get(id)
    if info.status in ("paused", "failed", "aborted"):
        return f"This chat is {info.status}."
    if began:
        return None
    return "The message waits for an open question." if info.pending else "An edit has cut this message off."


def _news(built: ReplyChunks, can_reset: bool) -> tuple[bytes, bool]:
    """What to send, and whether the stream can go on after it."""
    retracted, chunks = built.unsent()
    if retracted and not can_reset:
        return _encoded([{"type": "error", "errorText": built.error or STARTED_OVER}]), False
    return _encoded([{"type": "reset-step"}, *chunks] if retracted else chunks), True


def _encoded(chunks: Iterable[Chunk]) -> bytes:
    return b"".join([b"data: %b\n\n" % msgspec.json.encode(chunk) for chunk in chunks])
