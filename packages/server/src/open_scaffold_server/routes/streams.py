"""Server-sent events. A stream is pulled by its client, so one that stops reading holds up nobody."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence

import anyio
import msgspec
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from open_scaffold import Event, EventBus, InvalidInput
from open_scaffold.services import ENDED
from open_scaffold_server.routes.common import Given, Position, route
from open_scaffold_server.routing import Call

HEARTBEAT = 10.0
_EVENT_STREAM = "text/event-stream"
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
    info, start = await call.sessions.get(id), query.from_position
    if last := call.request.headers.get("last-event-id"):
        if not (last.isdecimal() and len(last) < 16):
            raise InvalidInput(f"Last-Event-ID must be a position, not {last!r:.80}.", code="MALFORMED_REQUEST")
        start = int(last) + 1
        if info.status in ENDED:
            async with call.sessions.follow(id, start, names=query.names or None) as events:
                if await anext(events, None) is None:
                    return Response(status_code=204)
    stream = call.backend.feeds.stream(call.runtime, info, start, query.names)
    return EventSourceResponse(stream, ping=HEARTBEAT, sep="\n")


@route("GET", "/changes", sends=_EVENT_STREAM)
async def follow_changes(call: Call) -> Response:
    """Which sessions have changed, in any process. `data` is a list of ids, or null for "any may have"."""
    return EventSourceResponse(_changes(call.runtime.bus), ping=HEARTBEAT, sep="\n")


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
