"""What an agent's `prompt` gave, as messages."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from open_scaffold.domain.errors import DefinitionError, InvalidInput, StateError
from open_scaffold.domain.messages import File, Image, Message, Part, Text
from open_scaffold.domain.text import storable
from open_scaffold.domain.values import plain

MAX_MESSAGE_CHARACTERS = 20_000_000
"""Of a message sent to a chat, with its images and files as URLs."""
_OPENAI_ONLY = ("name", "refusal", "annotations", "audio", "function_call", "reasoning_content", "reasoning")
"""Keys of a message in OpenAI's form that say nothing that a later turn needs."""


def as_messages(given: Any) -> list[Message]:
    """Text or parts are one user message. A dict may have our own keys, or those of OpenAI's Chat Completions."""
    if isinstance(given, str):
        return [Message("user", storable(given))]
    if isinstance(given, Message | Mapping | Text | Image | File):
        given = [given]
    try:
        given = list(given)
        if any(isinstance(each, Image | File) for each in given) or (given and isinstance(given[0], Text)):
            given = [{"role": "user", "content": given}]
        try:
            return msgspec.convert(given, list[Message], from_attributes=True)
        except msgspec.ValidationError:
            return msgspec.convert([*map(_in_our_form, given)], list[Message], from_attributes=True)
    except (TypeError, KeyError, msgspec.ValidationError) as error:
        raise not_messages(error) from None


def input_as_prompt(input: Any) -> Any:
    """Text, parts and messages stand as they are. Any other value is shown to the model as JSON."""
    given = input if isinstance(input, list | tuple) else [input]
    is_message = (isinstance(each, Message | Part) or (isinstance(each, Mapping) and "role" in each) for each in given)
    return (
        input if isinstance(input, str) or any(is_message) else msgspec.json.encode(plain(input, "the input")).decode()
    )


def user_content(given: Any) -> str | list[Part]:
    """One message of a user, as text, parts, a `Message` or such a dict. It can be nothing that only we may write."""
    try:
        messages = msgspec.convert(plain(as_messages(given), "the message"), list[Message])
    except (DefinitionError, StateError, msgspec.ValidationError):
        messages = []
    if len(messages) != 1 or messages[0] != Message("user", messages[0].content):
        raise InvalidInput(
            f"A message is text, or a list of text, Image and File parts, from the user; not {given!r:.80}."
        )
    content = messages[0].content
    parts = [Text(content)] if isinstance(content, str) else content
    if not any(not isinstance(part, Text) or part.text.strip() for part in parts):
        raise InvalidInput("The message is empty. Send some text, an image or a file.")
    if (size := sum(len(part.text if isinstance(part, Text) else part.url) for part in parts)) > MAX_MESSAGE_CHARACTERS:
        raise InvalidInput(
            f"The message has {size:,} characters, and the limit is {MAX_MESSAGE_CHARACTERS:,}. Send less."
        )
    return content


def not_messages(error: Exception) -> DefinitionError:
    return DefinitionError(f"prompt must give text, or a list of Message(role, content) or such dicts: {error}")


def _in_our_form(message: Any) -> Any:
    if not isinstance(message, Mapping):
        return message
    fields = {name: value for name, value in message.items() if name not in _OPENAI_ONLY and value is not None}
    if fields.get("role") == "developer":
        fields["role"] = "system"
    if fields.get("role") == "assistant":
        fields.setdefault("content", message.get("refusal") or "")
    if isinstance(fields.get("content"), list):
        fields["content"] = [*map(_part, fields["content"])]
    if "tool_calls" in fields:
        fields["tool_calls"] = [*map(_tool_call, fields["tool_calls"])]
    return fields


def _part(part: Any) -> Any:
    match part:
        case str():
            return Text(part)
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return Image(url)
        case {"type": "file", "file": {"file_data": str(url)}} if url.startswith("data:"):
            return File(url, url.removeprefix("data:").partition(";")[0], part["file"].get("filename"))
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": str(kind)}}:
            media_type = "audio/mpeg" if kind == "mp3" else f"audio/{kind}"
            return File(f"data:{media_type};base64,{data}", media_type)
    return part


def _tool_call(call: Any) -> Any:
    if not (isinstance(call, Mapping) and "function" in call):
        return call
    arguments = call["function"].get("arguments") or {}
    if isinstance(arguments, str):
        with suppress(msgspec.DecodeError):  # what is no JSON object stays text, as it does from a model
            arguments = msgspec.json.decode(arguments, type=dict[str, Any])
    return {"name": call["function"]["name"], "arguments": arguments, "id": call.get("id") or ""}
