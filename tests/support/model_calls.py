"""Requests for providers, and what they stream."""

from open_scaffold.domain.messages import Message, ModelRequest, StreamChunk, ToolSpec

WEATHER = ToolSpec(
    "get_weather",
    "Get the current weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


def request(prompt="Hello", *, model="test:model", agent="writer", **fields):
    messages = [Message("user", prompt)] if isinstance(prompt, str) else prompt
    return ModelRequest(agent=agent, model=model, messages=messages, **fields)


class Heard(list):
    """A stream that keeps its pieces."""

    __call__ = list.append

    def joined(self, type="text"):
        return "".join(piece.delta for piece in self if isinstance(piece, StreamChunk) and piece.type == type)
