"""Rough token counts, for where a host gives none."""

from collections.abc import Iterable

import msgspec

from open_scaffold.domain.messages import Image, Message, ModelRequest, Part, Reply, Text
from open_scaffold.domain.usage import Usage

BYTES_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
_TOKENS_PER_IMAGE = 1_500
"""Hosts scale an image down, so the size of its data says little."""
_FILE_BYTES_PER_TOKEN = 40
"""Most of a PDF or a sound is not words."""


def estimated_usage(request: ModelRequest, reply: Reply) -> Usage:
    """`reply.output` is the model's raw text."""
    return Usage(request_tokens(request), message_tokens([Message("assistant", reply.output, reply.tool_calls)]))


def request_tokens(request: ModelRequest) -> int:
    schemas = msgspec.json.encode([request.tools, request.output_schema])
    return _text_tokens(request.system or "") + len(schemas) // BYTES_PER_TOKEN + message_tokens(request.messages)


def message_tokens(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        content = message.content
        total += _text_tokens(content) if isinstance(content, str) else sum(map(_part_tokens, content))
        total += _TOKENS_PER_MESSAGE + sum(_text_tokens(f"{call.name}{call.arguments}") for call in message.tool_calls)
    return total


def _part_tokens(part: Part) -> int:
    if isinstance(part, Text):
        return _text_tokens(part.text)
    if isinstance(part, Image):
        return _TOKENS_PER_IMAGE
    is_text = part.media_type.startswith("text/")
    return max(_TOKENS_PER_IMAGE, len(part.url) // (BYTES_PER_TOKEN if is_text else _FILE_BYTES_PER_TOKEN))


def _text_tokens(text: str) -> int:
    return len(text.encode()) // BYTES_PER_TOKEN
