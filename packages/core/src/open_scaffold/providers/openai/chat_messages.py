"""A history, as Chat Completions takes it."""

from __future__ import annotations

from typing import Any

import attrs

from open_scaffold.domain.messages import Image, Message, ModelRequest, Part, Text
from open_scaffold.providers.openai.common import file_name, sent_arguments

_AUDIO_FORMATS = {"mpeg": "mp3"}


@attrs.frozen
class Keeper:
    """Keeps what a host wants back in `provider_data`. One `name` may stand for many hosts, which `hostname` parts."""

    name: str
    hostname: str | None = None

    def provider_data(self, fields: dict[str, Any]) -> dict[str, Any] | None:
        kept = {name: value for name, value in fields.items() if value}
        return {self.name: kept | ({"host": self.hostname} if self.hostname else {})} if kept else None

    def fields(self, message: Message) -> dict[str, Any]:
        """Nothing of another host's, as some refuse a field that they do not know."""
        kept = dict((message.provider_data or {}).get(self.name, {}))
        return kept if kept.pop("host", self.hostname) == self.hostname else {}


def chat_messages(request: ModelRequest, keeper: Keeper) -> list[dict[str, Any]]:
    sent: list[dict[str, Any]] = []
    media: list[Part] = []
    for message, following in zip(request.messages, [*request.messages[1:], None], strict=False):
        if message.role == "assistant":
            kept = keeper.fields(message)
            if not (request.tools or message.tool_calls):
                # DeepSeek wants every turn's reasoning where there are tools. Elsewhere it is unread or refused.
                kept.pop("reasoning_content", None)
            sent.append(_assistant(message, kept))
        elif message.role == "tool":
            sent.append({"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text})
            # A tool's message can hold only text, so its images and files follow the turn's last result.
            if not isinstance(message.content, str):
                shown = [part for part in message.content if not isinstance(part, Text)]
                media += [Text(f"From tool call {message.tool_call_id}:"), *shown] if shown else []
            if media and (following is None or following.role != "tool"):
                sent.append({"role": "user", "content": _content(media)})
                media = []
        else:
            sent.append({"role": message.role, "content": _content(message.content)})
    return sent


def _assistant(message: Message, kept: dict[str, Any]) -> dict[str, Any]:
    signatures = kept.pop("extra_content", ())
    if not message.tool_calls:
        return {"role": "assistant", "content": message.text, **kept}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": sent_arguments(call)}}
        for call in message.tool_calls
    ]
    for call, extra in zip(calls, signatures, strict=False):
        if extra:
            call["extra_content"] = extra
    return {"role": "assistant", "content": message.text or None, "tool_calls": calls, **kept}


def _content(content: str | list[Part]) -> str | list[dict[str, Any]]:
    return content if isinstance(content, str) else [_part(part) for part in content]


def _part(part: Part) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": part.url}}
    kind, _, subtype = part.media_type.partition("/")
    if kind == "audio":
        audio = {"data": part.url.partition(",")[2], "format": _AUDIO_FORMATS.get(subtype, subtype)}
        return {"type": "input_audio", "input_audio": audio}
    return {"type": "file", "file": {"filename": file_name(part), "file_data": part.url}}
