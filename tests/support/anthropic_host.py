"""Claude on a loopback host, where every request is checked against the SDK's own types."""

import functools
from collections.abc import Iterable, Mapping
from contextlib import asynccontextmanager
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from open_scaffold.providers import AnthropicProvider
from tests.support.model_calls import Heard, request
from tests.support.model_host import events, recorded


def reply_of(*blocks, stop="end_turn", usage=None):
    return events(
        {"type": "message_start", "message": {"usage": usage}},
        *({"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)),
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    )


@asynccontextmanager
async def asking(host):
    """Yields `ask(body, prompt, **fields)`. A `body` that is a string names a recorded reply."""

    async def ask(body, prompt="Hello", model="anthropic:claude-haiku-4-5", **fields):
        host.answer(recorded(f"anthropic/{body}.sse") if isinstance(body, str) else body)
        return await provider.complete(request(prompt, model=model, **fields), ask.heard)

    ask.heard = Heard()
    async with AnthropicProvider(api_key="test-key-123", base_url=host.url) as provider:
        yield ask
    assert [sent.json for sent in host.requests if not is_valid_request(sent.json)] == []


def is_valid_request(body):
    from anthropic.types import message_create_params
    from anthropic.types.beta import message_create_params as beta

    return any(_fits(body, module.MessageCreateParamsStreaming) for module in (message_create_params, beta))


def _fits(value, hint):
    """Unlike pydantic, this refuses unknown keys and looks inside every `Iterable` at once."""
    origin, arguments = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        required, hints = _fields(hint)
        if not (isinstance(value, dict) and required <= value.keys()):
            return False
        is_open = getattr(hint, "__extra_items__", None) is object
        return all(_fits(inner, hints[name]) if name in hints else is_open for name, inner in value.items())
    if origin in (Union, UnionType):
        return any(_fits(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(_fits(inner, arguments[1]) for inner in value.values())
    if isinstance(origin, type) and issubclass(origin, Iterable):
        return isinstance(value, list) and all(_fits(inner, arguments[0]) for inner in value)
    return hint is Any or isinstance(value, int | float if hint is float else origin or hint)


@functools.cache
def _fields(record):
    marked = get_type_hints(record, include_extras=True)
    return {name for name, hint in marked.items() if "Required[" in str(hint)[:30]}, get_type_hints(record)
