"""Our messages as pydantic-ai's, and what of a response must be kept to send it back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import messages as ai

from open_scaffold.domain.messages import Image, Message, Part, Text

_KEPT_UNDER = "pydantic-ai"
_PLAIN = ({"part_kind", "length"}, {"part_kind"})

Fields = dict[str, Any]


def history(messages: list[Message]) -> list[ai.ModelMessage]:
    """Neighbouring user and tool messages become one request, as hosts want a turn's results together."""
    sent: list[ai.ModelMessage] = []
    tool_names: dict[str | None, str] = {}
    for message in messages:
        if message.role == "assistant":
            tool_names |= {call.id: call.name for call in message.tool_calls}
            sent.append(_response(message))
            continue
        part = _request_part(message, tool_names)
        if sent and isinstance(last := sent[-1], ai.ModelRequest):
            last.parts = [*last.parts, part]
        else:
            sent.append(ai.ModelRequest([part]))
    return sent


def provider_data(response: ai.ModelResponse, output_tool: str | None) -> Fields | None:
    """The response's signatures and thinking, in their places among its text and tool calls.

    It becomes part of the recording keys of later turns. So it leaves out the response's times, usage, address and
    id, which would make the same conversation differ from run to run.
    """
    [whole] = ai.ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)
    parts = [_outline(part, output_tool) for part in whole["parts"]]
    if all(part.keys() - {"provider_name"} in _PLAIN for part in parts):
        return None
    origin = {name: whole[name] for name in ("provider_name", "canonical_system", "model_name") if name in whole}
    return {_KEPT_UNDER: origin | {"parts": parts}}


def _outline(part: Fields, output_tool: str | None) -> Fields:
    """Text and tool calls are in the message already, so only their places and signatures are kept."""
    if part["part_kind"] == "text":
        return _without(part, "content", "citations") | {"length": len(part["content"])}
    if part["part_kind"] == "tool-call" and part["tool_name"] == output_tool:
        # The answer goes back as text, which takes the place of the call.
        return {"part_kind": "text", "length": 0}
    if part["part_kind"] == "tool-call":
        return _without(part, "tool_name", "args", "tool_call_id")
    return _without(part, "timestamp")


def _without(fields: Fields, *names: str) -> Fields:
    return {name: value for name, value in fields.items() if name not in names}


def _response(message: Message) -> ai.ModelMessage:
    kept = (message.provider_data or {}).get(_KEPT_UNDER, {})
    parts = list(_response_parts(message, kept.get("parts", [])))
    return ai.ModelMessagesTypeAdapter.validate_python([{**kept, "kind": "response", "parts": parts}])[0]


def _response_parts(message: Message, outline: list[Fields]) -> Iterator[Fields]:
    text = message.text
    calls = [
        {"part_kind": "tool-call", "tool_name": call.name, "args": call.arguments, "tool_call_id": call.id}
        for call in message.tool_calls
    ]
    texts_left = sum(part["part_kind"] == "text" for part in outline)
    for part in outline:
        if part["part_kind"] == "text":
            texts_left -= 1
            length = part["length"] if texts_left else len(text)
            # Gemini signs the end of a reply with a part that has no text.
            if text[:length] or "provider_details" in part:
                yield _without(part, "length") | {"content": text[:length]}
            text = text[length:]
        elif part["part_kind"] != "tool-call":
            yield part
        elif calls:
            yield {**part, **calls.pop(0)}
    if text:
        yield {"part_kind": "text", "content": text}
    yield from calls


def _request_part(message: Message, tool_names: dict[str | None, str]) -> ai.ModelRequestPart:
    content = _content(message.content)
    if message.role != "tool":
        return ai.UserPromptPart(content)
    return ai.ToolReturnPart(
        tool_names[message.tool_call_id],
        content,
        message.tool_call_id or "",
        outcome="failed" if message.is_error else "success",
    )


def _content(content: str | list[Part]) -> str | Sequence[ai.UserContent]:
    return content if isinstance(content, str) else [_user_content(part) for part in content]


def _user_content(part: Part) -> ai.UserContent:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, Image):
        return ai.BinaryContent.from_data_uri(part.url) if part.url.startswith("data:") else ai.ImageUrl(part.url)
    if part.url.startswith("data:"):
        data = ai.BinaryContent.from_data_uri(part.url).data
        return ai.BinaryContent(data, media_type=part.media_type, identifier=part.name)
    match part.media_type.partition("/")[0]:
        case "image":
            return ai.ImageUrl(part.url, media_type=part.media_type, identifier=part.name)
        case "audio":
            return ai.AudioUrl(part.url, media_type=part.media_type, identifier=part.name)
        case "video":
            return ai.VideoUrl(part.url, media_type=part.media_type, identifier=part.name)
    return ai.DocumentUrl(part.url, media_type=part.media_type, identifier=part.name)
