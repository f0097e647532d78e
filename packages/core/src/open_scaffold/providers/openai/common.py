"""What Chat Completions and the Responses API write and read in the same way."""

from __future__ import annotations

import json
import mimetypes
from typing import Any

from open_scaffold.domain.messages import File, ModelRequest, ToolCall
from open_scaffold.providers.hosted import tool_arguments
from open_scaffold.providers.hosts import Host

TOOL_OPTIONS = ("tools", "tool_choice", "parallel_tool_calls")
_REPAIR = "Reply again, with only JSON that fits the schema."
"""How the runtime ends the message that sends a misfit output back."""


def format_gives_way(request: ModelRequest, host: Host) -> bool:
    """Whether to leave the response format out, as it would keep the model from calling a tool."""
    return _has_to_choose(request, host) and not _is_repair(request)


def tools_give_way(request: ModelRequest, host: Host) -> bool:
    """Whether to leave the tools out: the model has answered, and only the form of its answer is still wrong."""
    return _has_to_choose(request, host) and _is_repair(request)


def _has_to_choose(request: ModelRequest, host: Host) -> bool:
    return bool(request.tools) and request.output_schema is not None and not host.format_beside_tools


def _is_repair(request: ModelRequest) -> bool:
    return any(last.role == "user" and last.text.endswith(_REPAIR) for last in request.messages[-1:])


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
