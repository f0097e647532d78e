"""What Chat Completions and the Responses API write and read in the same way."""

from __future__ import annotations

import json
import mimetypes
from typing import Any

import attrs

from open_scaffold.domain.messages import File, ModelRequest, ToolCall
from open_scaffold.domain.outputs import REPAIR_REQUEST
from open_scaffold.providers.hosted import tool_arguments
from open_scaffold.providers.hosts import Host

TOOL_OPTIONS = ("tools", "tool_choice", "parallel_tool_calls")


@attrs.frozen
class Asking:
    """How one turn asks for a typed output. On some hosts a response format leaves no way to call a tool."""

    offers_tools: bool = True
    sends_format: bool = True
    tells_schema: bool = False
    """Whether the system prompt gives the schema even where it would otherwise not."""

    @classmethod
    def of(cls, request: ModelRequest, host: Host) -> Asking:
        if host.format_beside_tools or not request.tools or request.output_schema is None:
            return cls()
        if any(last.role == "user" and last.text.endswith(REPAIR_REQUEST) for last in request.messages[-1:]):
            # The model has answered, and only the form of its answer is still wrong.
            return cls(offers_tools=False, tells_schema=True)
        # A small model that sees the schema before any tool's result invents an answer to fit it.
        return cls(sends_format=False, tells_schema=any(message.role == "tool" for message in request.messages))


def read_call(name: str, arguments: str, id: str) -> ToolCall:
    """Some models write `null` for no arguments."""
    return ToolCall(name, {} if arguments.strip() == "null" else tool_arguments(arguments), id)


def sent_arguments(call: ToolCall) -> str:
    """Some hosts refuse a history whose arguments are not a JSON object."""
    return json_text(call.arguments if isinstance(call.arguments, dict) else {"INVALID_JSON": call.arguments})


def file_name(file: File) -> str:
    """OpenAI wants a name for a file's bytes, and tells the file's kind by its ending."""
    name, ending = file.name or "file", mimetypes.guess_extension(file.media_type) or ""
    return name if name.lower().endswith(ending) else name + ending


def json_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
