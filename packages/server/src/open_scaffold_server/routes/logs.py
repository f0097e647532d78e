"""Reading a session's past."""

from __future__ import annotations

from typing import Any

import msgspec

from open_scaffold import Event, InvalidInput, Prompt, VerifyReport, verify
from open_scaffold_server.outlines import Outline, span_key
from open_scaffold_server.routes.common import Given, PageSize, Position, route
from open_scaffold_server.routing import Call

LOG_PAGE = 1_000


class Stretch(Given):
    start: Position = 0
    stop: Position | None = None
    span: str | None = None


class At(Given):
    position: Position | None = None


class Turn(Given):
    position: Position


class Around(At):
    limit: PageSize = 100


class LogPage(msgspec.Struct):
    """`next` is the `start` of the next page, or null on the last."""

    events: list[Event]
    next: int | None


class StateAt(msgspec.Struct):
    state: Any
    position: int


@route("GET", "/sessions/{id}/log")
async def read_log(call: Call, id: str, query: Stretch) -> LogPage:
    """The events from `start` up to `stop`, at most 1,000 a page.

    With `span`, the key of one of the outline's spans, a page holds only that span's events.
    """
    length = (await call.sessions.get(id)).length
    stop = length if query.stop is None else min(query.stop, length)
    end = min(stop, query.start + LOG_PAGE)
    events = await call.sessions.events(id, query.start, end)
    if query.span is not None:
        events = [event for event in events if span_key(event) == query.span]
    return LogPage(events, end if end < stop else None)


@route("GET", "/sessions/{id}/state")
async def read_state(call: Call, id: str, query: At) -> StateAt:
    """The state after the first `position` events: by default, all of them."""
    position = (await call.sessions.get(id)).length if query.position is None else query.position
    return StateAt(await call.sessions.state(id, position), position)


@route("GET", "/sessions/{id}/prompt")
async def read_prompt(call: Call, id: str, query: Turn) -> Prompt:
    """The whole prompt of the `agent:started` or `agent:continued` event at `position`."""
    return await call.sessions.prompt(id, query.position)


@route("GET", "/sessions/{id}/outline")
async def read_outline(call: Call, id: str, query: Around) -> Outline:
    """The path through the phases up to `position`, and the calls around it."""
    info = await call.sessions.get(id)
    position = info.length if query.position is None else query.position
    if position > info.length:
        raise InvalidInput(f"Session {id} has no position {position}. Give 0 to {info.length}.", session_id=id)
    return await call.backend.outlines.at(call.sessions, info, position, query.limit)


@route("GET", "/sessions/{id}/verify")
async def verify_session(call: Call, id: str) -> VerifyReport:
    """Replay this server's code against the session. It calls no model, step or tool, and writes nothing."""
    name = (await call.sessions.get(id)).workflow
    if name not in call.backend.workflows:
        raise InvalidInput(f"This server does not have the code of {name!r}.", code="UNKNOWN_WORKFLOW")
    return await verify(call.backend.workflows[name], id, runtime=call.runtime)
