"""What only the inspector reads. These routes change with it, so the OpenAPI document leaves them out."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence

import anyio
import msgspec
from starlette.responses import Response

from open_scaffold import Event, EventBus, InvalidInput
from open_scaffold_server.outlines import Outline, span_key
from open_scaffold_server.routes.common import PageSize, route
from open_scaffold_server.routes.logs import At, LogPage, Stretch, read_log
from open_scaffold_server.routes.streams import event_stream
from open_scaffold_server.routing import Call

_CHANGES_EVERY = 0.05
_MOST_CHANGES = 1_000


class Around(At):
    limit: PageSize = 100


class OfSpan(Stretch, kw_only=True):
    key: str


@route("GET", "/inspector/api/sessions/{id}/outline", documented=False)
async def read_outline(call: Call, id: str, query: Around) -> Outline:
    """The path through the phases up to `position`, and the calls around it."""
    info = await call.sessions.get(id)
    position = info.length if query.position is None else query.position
    if position > info.length:
        raise InvalidInput(f"Session {id} has no position {position}. Give 0 to {info.length}.", session_id=id)
    return await call.backend.outlines.at(call.sessions, info, position, query.limit)


@route("GET", "/inspector/api/sessions/{id}/span", documented=False)
async def read_span(call: Call, id: str, query: OfSpan) -> LogPage:
    """A page of the log, with only the events of one of the outline's spans."""
    page: LogPage = await read_log(call, id, query)
    return LogPage([event for event in page.events if span_key(event) == query.key], page.next)


@route("GET", "/inspector/api/changes", documented=False)
async def follow_changes(call: Call) -> Response:
    """Which sessions have changed, in any process. `data` is a list of ids, or null for "any may have"."""
    return event_stream(_changes(call.runtime.bus))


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
