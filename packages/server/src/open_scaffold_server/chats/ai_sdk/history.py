"""A chat's history as UI messages, equal to those that the SDK builds from the streams."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from open_scaffold import Event, Image, SessionInfo, Sessions, Text
from open_scaffold import events as ev
from open_scaffold_server.chats.ai_sdk.chunks import ReplyChunks
from open_scaffold_server.chats.messages import Said, standing
from open_scaffold_server.chats.replies import ends_reply, taken_message

_PAGE = 1_000


class UIMessage(msgspec.Struct, omit_defaults=True):
    """A message of the Vercel AI SDK."""

    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[dict[str, Any]]
    metadata: Any = None


async def history(sessions: Sessions, info: SessionInfo) -> list[UIMessage]:
    """It is read from the log, as the state has no ids, no reasoning, and nothing of a reply that is under way."""
    sent: list[Event] = []
    replies: dict[str, ReplyChunks] = {}
    reply: ReplyChunks | None = None
    for start in range(0, info.length, _PAGE):
        for event in await sessions.events(info.id, start, start + _PAGE):
            if isinstance(event.payload, ev.InputMessage):
                sent.append(event)
            elif reply is not None and ends_reply(event):
                reply.finish()
                reply = None
            elif reply is not None:
                reply.add(event.payload)
            if (taken := taken_message(event)) is not None:
                reply = replies[taken] = ReplyChunks(taken)
    messages = []
    for said in standing(sent):
        messages.append(_user_message(said))
        if said.id in replies:
            messages.append(_assistant_message(replies[said.id]))
    return messages


def _user_message(said: Said) -> UIMessage:
    parts: list[dict[str, Any]] = []
    for part in [Text(said.content)] if isinstance(said.content, str) else said.content:
        if isinstance(part, Text):
            parts.append({"type": "text", "text": part.text})
        elif isinstance(part, Image):
            media_type = part.url[5:105].partition(";")[0] if part.url.startswith("data:") else "image/*"
            parts.append({"type": "file", "url": part.url, "mediaType": media_type})
        else:
            name = {"filename": part.name} if part.name else {}
            parts.append({"type": "file", "url": part.url, "mediaType": part.media_type, **name})
    return UIMessage(said.browser_id, "user", parts)


def _assistant_message(reply: ReplyChunks) -> UIMessage:
    parts: dict[object, dict[str, Any]] = {}
    metadata = {} if reply.error is None else {"error": reply.error}
    for index, chunk in enumerate(reply.chunks):
        fields = {name: value for name, value in chunk.items() if name != "type"}
        match chunk["type"].split("-"):
            case ["message", "metadata"]:
                metadata |= chunk["messageMetadata"]
            case ["start", "step"]:
                parts[index] = {"type": "step-start"}
            case ["data", _]:
                parts[chunk["id"]] = chunk
            case [kind, "start"]:
                parts[chunk["id"]] = {"type": kind, "text": "", "state": "streaming"}
            case [_, "delta"]:
                parts[chunk["id"]]["text"] += chunk["delta"]
            case [_, "end"]:
                parts[chunk["id"]]["state"] = "done"
            case ["tool", "input", _]:
                kind = f"tool-{fields.pop('toolName')}"
                parts[chunk["toolCallId"]] = {"type": kind, "state": "input-available", **fields}
            case ["tool", "approval", _]:
                parts[chunk["toolCallId"]] |= {"state": "approval-requested", "approval": {"id": chunk["approvalId"]}}
            case ["tool", "output", outcome]:
                part = parts[chunk["toolCallId"]]
                part |= {"state": f"output-{outcome}", **fields}
                if "approval" in part:
                    part["approval"]["approved"] = outcome != "denied"
    return UIMessage(reply.chunks[0]["messageId"], "assistant", list(parts.values()), metadata)
