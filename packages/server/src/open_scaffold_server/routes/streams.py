"""Server-sent events. A stream is pulled by its client, so one that stops reading holds up nobody."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import anyio
import msgspec
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from open_scaffold import Event, EventBus, InvalidInput, ScaffoldError, Sessions
from open_scaffold.services import ENDED
from open_scaffold_server.routes.common import Given, Position, route
from open_scaffold_server.routing import Call

HEARTBEAT = 10.0
_EVENT_STREAM = "text/event-stream"
_OPENING = b": open\n\n"
"""Some proxies hold the headers back until there is a body."""
_END = b": end\n\n"
"""Tells the end of the session from the end of the server. A comment, so that all `data` is events."""
_CHANGES_EVERY = 0.05
_MOST_CHANGES = 1_000


class Following(Given):
    from_position: Position = 0
    names: list[str] = msgspec.field(default_factory=list)


@route("GET", "/sessions/{id}/events", sends=_EVENT_STREAM)
async def follow_events(call: Call, id: str, query: Following) -> Response:
    """The log, live, until the session ends. `id` is the position and `data` the event.

    `names` takes patterns such as `tool:*`. A `Last-Event-ID` header outranks `fromPosition`, and gets a 204 once
    the session has ended with nothing left, which stops an `EventSource` from reconnecting.
    """
    info, start, names = await call.sessions.get(id), query.from_position, query.names or None
    if last := call.request.headers.get("last-event-id"):
        if not (last.isdecimal() and len(last) < 16):
            raise InvalidInput(f"Last-Event-ID must be a position, not {last!r:.80}.", code="MALFORMED_REQUEST")
        start = int(last) + 1
        if info.status in ENDED:
            async with call.sessions.follow(id, start, names=names) as events:
                if await anext(events, None) is None:
                    return Response(status_code=204)
    return EventSourceResponse(_events(call.sessions, id, start, names), ping=HEARTBEAT, sep="\n")


@route("GET", "/changes", sends=_EVENT_STREAM)
async def follow_changes(call: Call) -> Response:
    """Which sessions have changed, in any process. `data` is a list of ids, or null for "any may have"."""
    return EventSourceResponse(_changes(call.runtime.bus), ping=HEARTBEAT, sep="\n")


async def _events(sessions: Sessions, id: str, start: int, names: list[str] | None) -> AsyncIterator[bytes]:
    yield _OPENING
    # The status has been sent, so a fault only closes the stream. The client learns of it when it reconnects.
    with suppress(ScaffoldError):
        async with sessions.follow(id, start, names=names) as events:
            async for event in events:
                yield b"id: %d\ndata: %b\n\n" % (event.position, msgspec.json.encode(event))
        yield _END


async def _changes(bus: EventBus) -> AsyncIterator[bytes]:
    changed: set[str] = set()
    news = anyio.Event()

    def note(session_id: str, events: Sequence[Event]) -> None:
        if len(changed) <= _MOST_CHANGES:
            changed.add(session_id)
        news.set()

    unsubscribe = bus.subscribe(None, note)
    try:
        yield b"data: null\n\n"
        while True:
            await news.wait()
            ids, news = sorted(changed) if len(changed) <= _MOST_CHANGES else None, anyio.Event()
            changed.clear()
            yield b"data: %b\n\n" % msgspec.json.encode(ids)
            await anyio.sleep(_CHANGES_EVERY)
    finally:
        unsubscribe()
