"""A model request as text for people."""

from collections.abc import Iterator
from typing import Any

from open_scaffold.domain.messages import Message, ModelRequest, Text
from open_scaffold.domain.text import storable

CUT = "…"


def prompt_excerpt(request: ModelRequest, limit: int) -> str:
    """The last `limit` characters of the request. It reads backwards, so a long history costs nothing."""
    kept: list[str] = []
    room = limit
    for piece in _pieces_backwards(request):
        if len(piece) > room:
            kept += [piece[len(piece) - room :], CUT]
            break
        kept.append(piece)
        room -= len(piece)
    return storable("".join(reversed(kept))).strip("\n")


def _pieces_backwards(request: ModelRequest) -> Iterator[str]:
    for message in reversed(request.messages):
        yield from _message_backwards(message)
    if request.system:
        yield request.system
        yield "[system]\n"


def _message_backwards(message: Message) -> Iterator[str]:
    for call in reversed(message.tool_calls):
        yield ")"
        yield from _value_backwards(call.arguments)
        yield f"\n-> {call.name}("
    parts = [Text(message.content)] if isinstance(message.content, str) else message.content
    for part in reversed(parts):
        text = part.text if isinstance(part, Text) else f"<{part.__struct_config__.tag}>"
        if text:
            yield text
            yield "\n"
    yield f"\n[{message.role}]"


def _value_backwards(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield "}"
        for index, name in enumerate(reversed(value)):
            yield ", " if index else ""
            yield from _value_backwards(value[name])
            yield f"{name}: "
        yield "{"
    elif isinstance(value, list):
        yield "]"
        for index, element in enumerate(reversed(value)):
            yield ", " if index else ""
            yield from _value_backwards(element)
        yield "["
    else:
        yield str(value)
