"""A chat's stored history, for a person to read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from open_scaffold import Message
from open_scaffold_cli.live.story import Line, Quote, content_text, tool_line, user_line
from open_scaffold_cli.output import styled
from open_scaffold_cli.text import count

LISTED_MESSAGES = 30


def history_lines(messages: Sequence[Mapping[str, Any]]) -> Iterator[Line]:
    """The latest messages of a state in JSON form. A tool's call and its result share a line."""
    if earlier := max(len(messages) - LISTED_MESSAGES, 0):
        yield styled((f"  {count(earlier, 'earlier message')}", "dim"))
    calls = {call.get("id"): call for message in messages for call in message.get("tool_calls") or ()}
    for message in msgspec.convert(messages[earlier:], list[Message]):
        if message.role == "user":
            yield user_line(message.content)
        elif message.role == "tool":
            call = calls.get(message.tool_call_id, {})
            yield tool_line(call.get("name", "tool"), call.get("arguments", {}), message.content, message.is_error)
        elif text := content_text(message.content).strip():
            yield Quote(text)
