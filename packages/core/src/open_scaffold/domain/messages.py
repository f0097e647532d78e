"""What goes to a model and what comes back."""

from __future__ import annotations

import base64
from typing import Any, Literal

import msgspec

from open_scaffold.domain.usage import Usage


class Text(msgspec.Struct, frozen=True, tag="text"):
    """A text part of a message."""

    text: str


class Image(msgspec.Struct, frozen=True, tag="image"):
    """An image part of a message: an http(s) or `data:` URL."""

    url: str

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str = "image/png") -> Image:
        """Make an image part that carries the bytes in a `data:` URL."""
        return cls(_data_url(data, media_type))


class File(msgspec.Struct, frozen=True, tag="file", omit_defaults=True):
    """A PDF, text or audio part of a message: an http(s) or `data:` URL. Some hosts show the model its `name`."""

    url: str
    media_type: str
    name: str | None = None

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str, name: str | None = None) -> File:
        """Make a file part that carries the bytes in a `data:` URL."""
        return cls(_data_url(data, media_type), media_type, name)


Part = Text | Image | File


def _data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


class ToolCall(msgspec.Struct, frozen=True, omit_defaults=True):
    """A model's request for a tool. `arguments` is the raw text where the model sent no JSON object."""

    name: str
    arguments: dict[str, Any] | str = {}
    id: str = ""


class Message(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One message of a conversation. State may hold these, so their keys are not renamed."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[Part]
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None
    is_error: bool = False
    provider_data: dict[str, Any] | None = None
    """What a provider must be sent back unchanged, such as signed thinking blocks, under the provider's name."""

    @property
    def text(self) -> str:
        """The message's text, without its images and files."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if isinstance(part, Text))


class Prompt(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an agent's `system` and `prompt` gave."""

    messages: list[Message]
    system: str | None = None


class ToolSpec(msgspec.Struct, frozen=True):
    """A tool as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class ModelRequest(msgspec.Struct, frozen=True, kw_only=True):
    """One model turn. `model` is the whole model string, prefix included. No message has the role `system`."""

    agent: str
    model: str
    messages: list[Message]
    system: str | None = None
    tools: list[ToolSpec] = []
    output_schema: dict[str, Any] | None = None
    options: dict[str, Any] = {}

    @property
    def prompt(self) -> str:
        """The last user text."""
        return next((message.text for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def model_name(self) -> str:
        """The model string without its prefix."""
        return self.model.split(":", 1)[-1]


class Reply(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A model's answer to one turn. A string `output` is the model's raw text; anything else is sent on as JSON."""

    output: Any = ""
    tool_calls: list[ToolCall] = []
    usage: Usage | None = None
    provider_data: dict[str, Any] | None = None
    turns: int = 1
    """More than 1 where the provider runs a loop of its own, as Claude Code does."""
    model: str | None = None
    """The model string of the model that answered, where that is not the one asked. The log and the price use it."""


class StreamChunk(msgspec.Struct, frozen=True, tag_field="kind", tag="chunk", omit_defaults=True):
    """A piece of a reply. A provider gives `type` and `delta`; the runtime adds the rest for observers."""

    type: Literal["text", "thinking"]
    delta: str
    agent: str = ""
    call: str = ""
    item: int | None = None
    attempt: int = 1
    turn: int = 1


class ToolActivity(msgspec.Struct, frozen=True, tag_field="kind", tag="tool", omit_defaults=True, rename="camel"):
    """A tool that the provider runs by itself. It is reported twice: when called, and with its `result`."""

    call: ToolCall
    result: str | None = None
    is_error: bool = False
