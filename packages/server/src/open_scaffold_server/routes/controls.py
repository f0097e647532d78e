"""Speaking to a session, wherever it runs. Most routes give the session as it then is."""

from __future__ import annotations

from typing import Any

import msgspec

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


class Send(Given):
    """`message` is text, or a list of parts whose `type` is `text`, `image` or `file`."""

    message: Any
    workflow: str | None = None
    message_id: str | None = None
    replace: str | None = None
    metadata: dict[str, Any] | None = None


class Sent(msgspec.Struct, rename="camel"):
    message_id: str


@route("POST", "/sessions/{id}/messages", open_to="users")
async def send_message(call: Call, id: str, body: Send) -> Sent:
    """Send a message to a chat. It is on disk when this answers.

    With `workflow`, a session that does not exist is started. A `messageId` counts once. `replace` names an earlier
    message, where the history is cut.
    """
    parts = body.message if isinstance(body.message, list) else [body.message]
    if any(isinstance(part, dict) and "type" in part for part in parts):
        body.message = {"role": "user", "content": parts}
    return Sent(await call.send(id, **msgspec.structs.asdict(body)))


@route("POST", "/sessions/{id}/cancel", open_to="owner")
async def cancel_round(call: Call, id: str) -> SessionInfo:
    """Stop the work of the round that is under way. With nothing running it does nothing."""
    await call.sessions.cancel_round(id)
    return await call.sessions.get(id)


@route("POST", "/sessions/{id}/input", open_to="owner")
async def answer_question(call: Call, id: str, body: Answer) -> SessionInfo:
    """Answer an open question. `requestId` is needed when several are open."""
    await call.respond(id, body.answer, body.request_id, body.by)
    return await call.sessions.get(id)


@route("POST", "/sessions/{id}/pause", open_to="owner")
async def pause_session(call: Call, id: str) -> SessionInfo:
    """Start no more work. What is in flight finishes first."""
    await call.sessions.pause(id)
    return await call.sessions.get(id)


@route("POST", "/sessions/{id}/resume", open_to="owner")
async def resume_session(call: Call, id: str) -> SessionInfo:
    """Queue a paused, failed or interrupted session for a worker."""
    return await call.sessions.resume(id)


@route("POST", "/sessions/{id}/abort", open_to="owner")
async def abort_session(call: Call, id: str, body: Abort) -> SessionInfo:
    """End the session for good, cancelling the work in flight."""
    await call.check_family(id)
    await call.sessions.abort(id, body.reason)
    return await call.sessions.get(id)


@route("POST", "/sessions/{id}/signal")
async def signal_session(call: Call, id: str, body: Signal) -> SessionInfo:
    """Send a value to the workflow's `on_signal`, or with a `name` to `context().receive`. A `signalId` counts once."""
    await call.sessions.signal(id, body.value, body.name, body.signal_id)
    return await call.sessions.get(id)
