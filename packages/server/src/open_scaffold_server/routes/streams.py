"""Server-sent events. A stream is pulled by its client, so one that stops reading holds up nobody."""

from __future__ import annotations

from collections.abc import AsyncIterator

import msgspec
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from open_scaffold import InvalidInput
from open_scaffold.services import ENDED
from open_scaffold_server.routes.common import Given, Position, route
from open_scaffold_server.routing import Call

HEARTBEAT = 10.0


class Following(Given):
    from_position: Position = 0
    names: list[str] = msgspec.field(default_factory=list)


@route("GET", "/sessions/{id}/events", sends="text/event-stream", open_to="owner")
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
    return event_stream(call.backend.feeds.stream(call.runtime, info, start, query.names))


def event_stream(pieces: AsyncIterator[bytes]) -> Response:
    return EventSourceResponse(pieces, ping=HEARTBEAT, sep="\n")
