"""The one place where a request is mended for a host.

It happens inside the provider, so the log and a recording's key hold the request as the agent made it. The same
history is always mended the same way, which keeps a host's prompt cache warm.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from open_scaffold.domain.errors import ProviderError
from open_scaffold.domain.messages import Message, ModelRequest, Part, Text
from open_scaffold.providers.hosts import Host
from open_scaffold.providers.media import Load, Unfit, fitted
from open_scaffold.providers.schemas import tool_schema

_NO_RESULT = "This call has no result. It may or may not have taken effect."
_NO_ROOM = Text("[Left out: an image or file that this request has no room for.]")
_NO_TEXT = Message("user", "(no text)")


def mended(request: ModelRequest, host: Host) -> ModelRequest:
    """Raises `ProviderError` for a prompt that holds a part that the host cannot take.

    `provider_data` is left as it is: a provider reads only what is under its own name, so no other host sees it.
    """
    messages = [_with_fitting_parts(message, request.model, host) for message in request.messages]
    messages = _without_empty_turns(list(_paired(_within_totals(messages, host), host)), host)
    return replace(
        request,
        messages=messages,
        tools=[replace(tool, parameters=tool_schema(tool.parameters, host)) for tool in request.tools],
        options=_unforced(request.options) if _has_used_a_tool(request.messages) else request.options,
    )


def _with_fitting_parts(message: Message, model: str, host: Host) -> Message:
    if isinstance(message.content, str):
        return message
    parts: list[Part] = []
    for part in message.content:
        try:
            parts.append(fitted(part, host))
        except Unfit as unfit:
            if message.role == "user":
                said = f"The prompt cannot be sent to {model!r}: {unfit}. {unfit.fix}"
                raise ProviderError("INVALID_REQUEST", said) from None
            # A tool's result is in the log for good, so a refusal would stop the session on every resume.
            parts.append(Text(f"[Left out: {unfit}.]"))
    return replace(message, content=parts)


def _within_totals(messages: list[Message], host: Host) -> list[Message]:
    """A long run of screenshots outgrows any request, so the oldest of the tools' images and files give way."""
    load = Load(host)
    for message in messages:
        if message.role == "user" and not isinstance(message.content, str):
            for part in message.content:
                if not isinstance(part, Text):
                    load.add(part, always=True)
    kept = []
    for message in reversed(messages):
        if message.role == "tool" and not isinstance(message.content, str):
            parts = [part if isinstance(part, Text) or load.add(part) else _NO_ROOM for part in message.content]
            kept.append(replace(message, content=parts))
        else:
            kept.append(message)
    return kept[::-1]


def _paired(messages: list[Message], host: Host) -> Iterator[Message]:
    """Each call is followed at once by one result, under an id that the host takes."""
    waiting: dict[str, list[tuple[int, int]]] = {}
    results: dict[tuple[int, int], Message] = {}
    orphans: set[int] = set()
    for at, message in enumerate(messages):
        # Some hosts number each turn's calls from 0, so a result belongs to the latest turn that has its id.
        waiting |= {call.id: [] for call in message.tool_calls}
        for place, call in enumerate(message.tool_calls):
            waiting[call.id].append((at, place))
        if message.role == "tool":
            if calls := waiting.get(message.tool_call_id or ""):
                results[calls.pop(0)] = message
            else:
                orphans.add(at)
    taken: set[str] = set()
    for at, message in enumerate(messages):
        if at in orphans:
            yield _quoted(message)
        elif message.tool_calls:
            sent = [replace(call, id=_call_id(call.id, taken, host)) for call in message.tool_calls]
            yield replace(message, tool_calls=sent)
            for place, call in enumerate(sent):
                result = results.get((at, place), Message("tool", _NO_RESULT, is_error=True))
                yield replace(result, tool_call_id=call.id)
        elif message.role != "tool":
            yield message


def _quoted(result: Message) -> Message:
    """A result whose call is gone may still be what the conversation is about."""
    heading = f"An earlier tool call {'failed' if result.is_error else 'gave'}:"
    if isinstance(result.content, str):
        return Message("user", f"{heading}\n{result.content}")
    return Message("user", [Text(heading), *result.content])


def _call_id(given: str, taken: set[str], host: Host) -> str:
    if not given or (host.call_id and (given in taken or not re.fullmatch(host.call_id, given))):
        # Nine letters and digits are what the strictest host, Mistral, takes.
        given = hashlib.sha256(f"{len(taken)} {given!a}".encode()).hexdigest()[:9]
    taken.add(given)
    return given


def _without_empty_turns(messages: list[Message], host: Host) -> list[Message]:
    if host.takes_empty_turns:
        return messages
    kept = [message for message in messages if not _is_empty(message)]
    if not kept or (kept[-1].role == "assistant" and messages[-1].role == "user"):
        kept.append(_NO_TEXT)
    return [_NO_TEXT, *kept] if host.user_speaks_first and kept[0].role != "user" else kept


def _is_empty(message: Message) -> bool:
    has_media = not isinstance(message.content, str) and any(not isinstance(part, Text) for part in message.content)
    return not (message.role == "tool" or message.tool_calls or has_media or message.text.strip())


def _has_used_a_tool(messages: list[Message]) -> bool:
    return bool(messages) and messages[-1].role == "tool"


def _unforced(options: dict[str, Any]) -> dict[str, Any]:
    """A model that must call a tool on every turn can never answer, so it is forced on the first turn only."""
    options = dict(options)
    if isinstance(extra := options.get("extra_body"), dict):
        options["extra_body"] = _unforced(extra)
    match options.get("tool_choice"):
        case None | "auto" | "none" | {"type": "auto" | "none"}:
            pass
        case {"type": "allowed_tools", "allowed_tools": dict(allowed)} as choice:
            options["tool_choice"] = {**choice, "allowed_tools": allowed | {"mode": "auto"}}
        case {"type": "allowed_tools"} as choice:
            options["tool_choice"] = {**choice, "mode": "auto"}
        case {"disable_parallel_tool_use": one_at_a_time}:
            options["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": one_at_a_time}
        case _:
            del options["tool_choice"]
    return options
