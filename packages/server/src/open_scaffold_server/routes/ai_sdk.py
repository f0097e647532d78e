"""Chats for the Vercel AI SDK's `useChat`."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from starlette.responses import Response

from open_scaffold import AlreadyAnswered, Deny, File, Image, InvalidInput, SessionInfo, SessionNotFound, Text
from open_scaffold import events as ev
from open_scaffold_server.chats.ai_sdk.history import UIMessage, history
from open_scaffold_server.chats.ai_sdk.streams import stream
from open_scaffold_server.chats.messages import Content, Said, attachment, content_of, recent, take
from open_scaffold_server.chats.replies import is_at_rest
from open_scaffold_server.routes.common import Given, route
from open_scaffold_server.routes.streams import event_stream
from open_scaffold_server.routing import Call

T = TypeVar("T")


class SdkVersion(Given):
    version: Annotated[int, msgspec.Meta(ge=6)] = 6
    """The SDK's major version, which its requests do not tell."""


class ChatRequest(msgspec.Struct, rename="camel"):
    """Other fields are ignored, as a page may add its own."""

    id: str
    messages: Annotated[list[UIMessage], msgspec.Meta(min_length=1)]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


class _FilePart(msgspec.Struct, rename="camel"):
    url: str
    media_type: str
    filename: str | None = None


class _Approval(msgspec.Struct):
    id: str
    approved: bool
    reason: str | None = None


@route("POST", "/ai-sdk/{workflow}", sends="text/event-stream", open_to="users")
async def ai_sdk_send(call: Call, workflow: str, query: SdkVersion, body: ChatRequest) -> Response:
    """Send a chat a message or an approval, and stream the reply as the Vercel AI SDK's UI message stream.

    `id` is the session. Of `messages`, only the last user message or the answers to open approvals are taken.
    """
    last = body.messages[-1]
    if body.trigger == "submit-message":
        last = next((each for each in body.messages if each.id == body.message_id), last)
    if last.role != "user":
        return await _answer(call, workflow, body.id, last, query)
    earlier = [each.id for each in body.messages[:-1] if each.role == "user"]
    info = None
    with suppress(SessionNotFound):  # If it is another user's, `call.send` refuses it.
        info = await _chat(call, workflow, body.id)
    said = await take(
        call,
        info,
        session_id=body.id,
        workflow=workflow,
        message_id=last.id,
        content=_content(last),
        previous_id=earlier[-1] if earlier and last is body.messages[-1] else None,
        regenerate=body.trigger == "regenerate-message" or body.message_id == last.id,
    )
    return _response(call, body.id, said, query)


@route(
    "GET",
    "/ai-sdk/{workflow}/{id}/stream",
    sends="text/event-stream",
    open_to="users",
    when_empty="No reply is under way.",
)
async def ai_sdk_resume(call: Call, workflow: str, id: str, query: SdkVersion) -> Response:
    """The reply that is under way, from its beginning."""
    try:
        info = await _chat(call, workflow, id)
    except SessionNotFound:
        if call.user is not None:  # A missing session must look like another user's.
            raise
        return Response(status_code=204)  # `useChat({resume: true})` also asks before the first message.
    said = [] if is_at_rest(info) else await recent(call.sessions, info)
    return _response(call, id, said[-1], query) if said else Response(status_code=204)


@route("GET", "/ai-sdk/{workflow}/{id}/messages", open_to="owner")
async def ai_sdk_messages(call: Call, workflow: str, id: str) -> list[UIMessage]:
    """A chat's history, as the `messages` of `useChat`."""
    return await history(call.sessions, await _chat(call, workflow, id))


async def _chat(call: Call, workflow: str, id: str) -> SessionInfo:
    info = await call.reach(id)
    if info.workflow != workflow:
        raise InvalidInput(f"Session {id} runs workflow {info.workflow!r}, not {workflow!r:.80}.")
    if info.style != "chat" and info.version is not None and not await recent(call.sessions, info):
        raise InvalidInput(f"Workflow {workflow!r} is no chat. Define it with chat(), or use /ag-ui.")
    return info


async def _answer(call: Call, workflow: str, id: str, message: UIMessage, query: SdkVersion) -> Response:
    responded = (part for part in message.parts if part.get("state") == "approval-responded")
    approvals = {each.id: each for each in (_part(part.get("approval"), _Approval) for part in responded)}
    if not approvals:
        raise InvalidInput("The last message is neither the user's nor an answer to an approval, so nothing is new.")
    info = await _chat(call, workflow, id)
    said = await recent(call.sessions, info)
    events = await call.sessions.events(id, said[-1].position) if said else []
    asked = {event.payload.id: event.payload for event in events if isinstance(event.payload, ev.InputRequested)}
    for unknown in (each for each in approvals if each not in asked or asked[each].type != "approval"):
        raise InvalidInput(f"The last reply of session {id} asks for no approval {unknown!r:.80}. Reload its messages.")
    for each in approvals.values():
        denial = Deny(each.reason or "") if asked[each.id].schema is not None else False
        with suppress(AlreadyAnswered):  # The stream shows what came of the answer that counted.
            await call.respond(id, each.approved or denial, each.id)
    return _response(call, id, said[-1], query, approvals)


def _content(message: UIMessage) -> Content:
    parts: list[Text | Image | File] = []
    for part in message.parts:
        if part.get("type") == "file":
            file = _part(part, _FilePart)
            parts.append(attachment(file.url, file.media_type, file.filename))
        elif part.get("type") == "text" and (text := _part(part, Text)).text.strip():
            parts.append(text)
    if not parts:
        raise InvalidInput("The message is empty. Send some text or a file.")
    return content_of(parts)


def _part(given: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"A part of the message does not fit: {str(error)[:300]}.") from None


def _response(call: Call, id: str, said: Said, query: SdkVersion, answered: Collection[str] = ()) -> Response:
    response = event_stream(stream(call.sessions, id, said, can_reset=query.version >= 7, answered=answered))
    response.headers["x-vercel-ai-ui-message-stream"] = "v1"
    return response
