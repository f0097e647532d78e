"""Reading a session's past."""

from __future__ import annotations

from typing import Any

import msgspec

from open_scaffold import Event, InvalidInput, Prompt, VerifyReport, verify
from open_scaffold_server.routes.common import Given, Position, route
from open_scaffold_server.routing import Call

_PAGE = 1_000


class Stretch(Given):
    start: Position = 0
    stop: Position | None = None


class At(Given):
    position: Position | None = None


class Turn(Given):
    position: Position


class LogPage(msgspec.Struct):
    """`next` is the `start` of the next page, or null on the last."""

    events: list[Event]
    next: int | None


class StateAt(msgspec.Struct):
    state: Any
    position: int


@route("GET", "/sessions/{id}/log", open_to="owner")
async def read_log(call: Call, id: str, query: Stretch) -> LogPage:
    """The events from `start` up to `stop`, at most 1,000 a page."""
    length = (await call.sessions.get(id)).length
    stop = length if query.stop is None else min(query.stop, length)
    end = min(stop, query.start + _PAGE)
    return LogPage(await call.sessions.events(id, query.start, end), end if end < stop else None)


@route("GET", "/sessions/{id}/state", open_to="owner")
async def read_state(call: Call, id: str, query: At) -> StateAt:
    """The state after the first `position` events: by default, all of them."""
    position = (await call.sessions.get(id)).length if query.position is None else query.position
    return StateAt(await call.sessions.state(id, position), position)


@route("GET", "/sessions/{id}/prompt", open_to="owner")
async def read_prompt(call: Call, id: str, query: Turn) -> Prompt:
    """The whole prompt of the `agent:started` or `agent:continued` event at `position`."""
    return await call.sessions.prompt(id, query.position)


@route("GET", "/sessions/{id}/verify", open_to="owner")
async def verify_session(call: Call, id: str) -> VerifyReport:
    """Replay this server's code against the session. It calls no model, step or tool, and writes nothing."""
    name = (await call.sessions.get(id)).workflow
    if name not in call.backend.workflows:
        raise InvalidInput(f"This server does not have the code of {name!r}.", code="UNKNOWN_WORKFLOW")
    return await verify(call.backend.workflows[name], id, runtime=call.runtime)
