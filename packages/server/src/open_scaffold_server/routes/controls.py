"""Speaking to a session, wherever it runs. Each route gives the session as it then is."""

from __future__ import annotations

from typing import Any

from open_scaffold import SessionInfo
from open_scaffold_server.routes.common import Given, route
from open_scaffold_server.routing import Call


class Answer(Given):
    answer: Any
    request_id: str | None = None
    by: str | None = None


class Abort(Given):
    reason: str = ""


class Signal(Given):
    value: Any
    name: str | None = None
    signal_id: str | None = None


@route("POST", "/sessions/{id}/input")
async def answer_question(call: Call, id: str, body: Answer) -> SessionInfo:
    """Answer an open question. `requestId` is needed when several are open."""
    await call.sessions.respond(id, body.answer, body.request_id, body.by)
    return await call.sessions.get(id)


@route("POST", "/sessions/{id}/pause")
async def pause_session(call: Call, id: str) -> SessionInfo:
    """Start no more work. What is in flight finishes first."""
    await call.sessions.pause(id)
    return await call.sessions.get(id)


@route("POST", "/sessions/{id}/resume")
async def resume_session(call: Call, id: str) -> SessionInfo:
    """Queue a paused, failed or interrupted session for a worker."""
    return await call.sessions.resume(id)


@route("POST", "/sessions/{id}/abort")
async def abort_session(call: Call, id: str, body: Abort) -> SessionInfo:
    """End the session for good, cancelling the work in flight."""
    await call.sessions.abort(id, body.reason)
    return await call.sessions.get(id)


@route("POST", "/sessions/{id}/signal")
async def signal_session(call: Call, id: str, body: Signal) -> SessionInfo:
    """Send a value to the workflow's `on_signal`, or with a `name` to `context().receive`. A `signalId` counts once."""
    await call.sessions.signal(id, body.value, body.name, body.signal_id)
    return await call.sessions.get(id)
