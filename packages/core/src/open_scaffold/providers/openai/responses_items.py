"""A history as the Responses API's items, and what is kept of a reply so that it can go back."""

from __future__ import annotations

import zlib
from typing import Any

from open_scaffold.domain.messages import Image, Message, Part, Text, ToolCall
from open_scaffold.domain.text import storable
from open_scaffold.providers.openai.common import file_name, sent_arguments

Item = dict[str, Any]

_KEPT_UNDER = "openai-responses"


def input_items(messages: list[Message], *, with_reasoning: bool) -> list[Item]:
    items: list[Item] = []
    for message in messages:
        if message.role == "assistant":
            items += _assistant(message, with_reasoning)
        elif message.role == "tool":
            output = _content(message.content)
            items.append({"type": "function_call_output", "call_id": message.tool_call_id, "output": output})
        else:
            items.append({"role": message.role, "content": _content(message.content)})
    return items


def provider_data(output: list[Item], text: str) -> dict[str, Any] | None:
    """The host stores nothing, so reasoning and `phase` live here. A reply with neither needs nothing kept."""
    if all(item["type"] in ("message", "function_call") and not item.get("phase") for item in output):
        return None
    return {_KEPT_UNDER: {"items": [_kept(item) for item in output], "text_crc": _checksum(text)}}


def _kept(item: Item) -> Item:
    if item["type"] == "function_call":
        # The message itself has the name and the arguments.
        return {name: value for name, value in item.items() if name not in ("name", "arguments", "status")}
    if item["type"] == "message":
        parts = [{name: value for name, value in part.items() if name != "logprobs"} for part in item["content"]]
        return item | {"content": [{"annotations": [], **part} for part in parts]}
    return {name: value for name, value in item.items() if value is not None and (value or name != "content")}


def _assistant(message: Message, with_reasoning: bool) -> list[Item]:
    kept = (message.provider_data or {}).get(_KEPT_UNDER, {})
    items: list[Item] = list(kept.get("items", ()))
    calls = [_call(call) for call in message.tool_calls]
    if with_reasoning and _can_go_back(items, len(calls)) and kept.get("text_crc") == _checksum(message.text):
        # The host refuses reasoning that nothing follows.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        return [{**item, **calls.pop(0)} if item["type"] == "function_call" else item for item in items]
    # The message is from elsewhere, or was edited. Without their reasoning, the host refuses the items' ids too.
    phase = next(({"phase": item["phase"]} for item in reversed(items) if item.get("phase")), {})
    said = {"type": "message", "role": "assistant", "content": message.text, **phase}
    return [said, *calls] if message.text else calls


def _can_go_back(items: list[Item], calls: int) -> bool:
    """Reasoning that is only an id points at something that the host did not store."""
    whole = all(item.get("encrypted_content") or item.get("content") for item in items if item["type"] == "reasoning")
    return whole and calls == sum(item["type"] == "function_call" for item in items)


def _checksum(text: str) -> int:
    return zlib.crc32(storable(text).encode())


def _call(call: ToolCall) -> Item:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": sent_arguments(call)}


def _content(content: str | list[Part]) -> str | list[Item]:
    return content if isinstance(content, str) else [_part(part) for part in content]


def _part(part: Part) -> Item:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": part.url, "detail": "auto"}
    if part.url.startswith("data:"):
        return {"type": "input_file", "filename": file_name(part), "file_data": part.url}
    return {"type": "input_file", "file_url": part.url}
