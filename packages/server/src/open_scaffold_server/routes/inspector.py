"""What only the inspector reads. These routes change with it, so the OpenAPI document leaves them out."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence

import anyio
import msgspec
from starlette.responses import Response

from open_scaffold import Event, EventBus, InvalidInput, SessionInfo
from open_scaffold.services import untaken_workflows
from open_scaffold_server.inspecting.forks import ForkPreview, preview_fork
from open_scaffold_server.inspecting.outlines import Outline
from open_scaffold_server.inspecting.questions import QuestionDetails, question_details
from open_scaffold_server.inspecting.spans import span_key
from open_scaffold_server.routes.common import Given, PageSize, route
from open_scaffold_server.routes.logs import At, LogPage, Stretch, read_log
from open_scaffold_server.routes.streams import event_stream
from open_scaffold_server.routing import Call

_CHANGES_EVERY = 0.05
_MOST_CHANGES = 1_000


class Around(At):
    limit: PageSize = 100


class OfSpan(Stretch, kw_only=True):
    key: str


class OfQuestion(Given):
    request_id: str


class Queueing(msgspec.Struct):
    untaken: bool
    nearest: str | None


@route("GET", "/inspector/api/sessions/{id}/outline", documented=False, open_to="owner")
async def read_outline(call: Call, id: str, query: Around) -> Outline:
    """The path through the phases up to `position`, and the calls around it."""
    info = await call.sessions.get(id)
    position = _position(info, query)
    return (await call.backend.outlines.index(call.sessions, info)).outline(position, query.limit)


@route("GET", "/inspector/api/sessions/{id}/question", documented=False, open_to="owner")
async def read_question(call: Call, id: str, query: OfQuestion) -> QuestionDetails:
    """What a question is about, and its answer once it has one."""
    backend = call.backend
    return await question_details(call.runtime, backend.outlines, backend.workflows.values(), id, query.request_id)


@route("GET", "/inspector/api/sessions/{id}/fork", documented=False, open_to="owner")
async def read_fork_preview(call: Call, id: str, query: At) -> ForkPreview:
    """What a fork at `position` would keep, and run again."""
    info = await call.sessions.get(id)
    index = await call.backend.outlines.index(call.sessions, info)
    workflow = call.backend.workflows.get(info.workflow)
    return await preview_fork(call.sessions, id, index, workflow, _position(info, query))


@route("GET", "/inspector/api/sessions/{id}/span", documented=False, open_to="owner")
async def read_span(call: Call, id: str, query: OfSpan) -> LogPage:
    """A page of the log, with only the events of one of the outline's spans."""
    page: LogPage = await read_log(call, id, query)
    return LogPage([event for event in page.events if span_key(event) == query.key], page.next)


@route("GET", "/inspector/api/sessions/{id}/queueing", documented=False, open_to="owner")
async def read_queueing(call: Call, id: str) -> Queueing:
    """Whether the session is queued for a workflow that no worker has taken, and the nearest known name."""
    info, served = await call.sessions.get(id), call.backend.workflows
    untaken = await untaken_workflows(call.runtime.store, [info], served)
    nearest = untaken.get(info.workflow)
    # A name that is not served comes from the sessions of others.
    return Queueing(bool(untaken), nearest if call.user is None or nearest in served else None)


@route("GET", "/inspector/api/changes", documented=False)
async def follow_changes(call: Call) -> Response:
    """Which sessions have changed, in any process. `data` is a list of ids, or null for "any may have"."""
    return event_stream(_changes(call.runtime.bus))


def _position(info: SessionInfo, query: At) -> int:
    position = info.length if query.position is None else query.position
    if position > info.length:
        message = f"Session {info.id} has no position {position}. Give 0 to {info.length}."
        raise InvalidInput(message, session_id=info.id)
    return position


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
