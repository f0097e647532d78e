import json

import msgspec
import pytest

from open_scaffold.domain.messages import Image, Message, Text, ToolCall
from open_scaffold.domain.usage import Usage
from open_scaffold.providers import AnthropicProvider
from open_scaffold.services.results import unwrap
from tests.support.model_calls import WEATHER, Heard, request
from tests.support.model_host import events, recorded


class Dog(msgspec.Struct):
    name: str
    age: int
    bio: str = ""


@pytest.fixture
async def ask(host):
    async def ask(body, prompt="Hello", **fields):
        host.answer(recorded(f"anthropic/{body}.sse") if isinstance(body, str) else body)
        return await provider.complete(request(prompt, model="anthropic:claude-haiku-4-5", **fields), ask.heard)

    ask.heard = Heard()
    async with AnthropicProvider(api_key="test-key-123", base_url=host.url) as provider:
        yield ask


def reply_of(*blocks, stop="end_turn", usage=None):
    return events(
        {"type": "message_start", "message": {"usage": usage}},
        *({"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)),
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    )


async def test_text(ask, host):
    options = {"temperature": 0, "extra_headers": {"anthropic-version": "2023-06-01"}}
    reply = unwrap(await ask("text", system="Be brief.", options=options))
    assert (reply.output, ask.heard.joined(), reply.usage) == ("Hello", "Hello", Usage(10, 4))
    assert host.sent == {
        "model": "claude-haiku-4-5",
        "max_tokens": 16384,
        "system": "Be brief.",
        "messages": [{"role": "user", "content": "Hello"}],
        "temperature": 0,
        "stream": True,
    }
    (sent,) = host.requests
    assert (sent.path, sent.headers.get_all("anthropic-version")) == ("/v1/messages", ["2023-06-01"])
    assert "test-key-123" in (sent.headers["x-api-key"] or sent.headers["authorization"])


async def test_tool_arguments_are_joined(ask, host):
    (call,) = unwrap(await ask("tool_use", tools=[WEATHER])).tool_calls
    assert (call.name, call.arguments["location"]) == ("get_weather", "San Francisco, CA")
    assert host.sent["tools"] == [
        {"name": WEATHER.name, "description": WEATHER.description, "input_schema": WEATHER.parameters}
    ]


async def test_parallel_calls_without_arguments(ask):
    assert unwrap(await ask("parallel_tool_use")).tool_calls == [
        ToolCall("pelican_name_generator", {}, "toolu_01LtHJmixrs9NcWQkK8hu8hj"),
        ToolCall("pelican_name_generator", {}, "toolu_01N8a4jWyf116qKTMqKKmjyt"),
    ]


async def test_signed_thinking_is_sent_back_unchanged(ask, host):
    reply = unwrap(await ask("thinking_then_tool_use"))
    thinking = ask.heard.joined("thinking")
    assert thinking.startswith("The user wants me to:\n1. Use")
    (call,) = reply.tool_calls
    stored = msgspec.json.encode(Message("assistant", reply.output, [call], provider_data=reply.provider_data))
    history = [Message("user", "Hi"), msgspec.json.decode(stored, type=Message), Message("tool", "1", [], call.id)]
    await ask("text", history)
    line = next(line for line in recorded("anthropic/thinking_then_tool_use.sse").split(b"\n") if b"ure_delta" in line)
    assert host.sent["messages"][1]["content"] == [
        {"type": "thinking", "thinking": thinking, "signature": json.loads(line[5:])["delta"]["signature"]},
        {"type": "tool_use", "id": call.id, "name": "fixed_version", "input": {}},
    ]


async def test_interleaved_blocks_keep_their_order(ask, host):
    blocks = [
        {"type": "text", "text": "First."},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "tool_use", "id": "t1", "name": "look", "input": {"far": True}},
        {"type": "text", "text": "Second."},
    ]
    reply = unwrap(await ask(reply_of(*blocks)))
    await ask("text", [Message("assistant", reply.output, reply.tool_calls, provider_data=reply.provider_data)])
    assert host.sent["messages"][0]["content"] == blocks


async def test_images_and_the_results_of_one_turn(ask, host):
    calls = [ToolCall("look", {}, "a"), ToolCall("look", '{"cut', "b")]
    await ask(
        "text",
        [
            Message("user", [Text("See"), Image("https://example.com/a.png")]),
            Message("assistant", "", calls),
            Message("tool", [Image.from_bytes(b"png")], tool_call_id="a"),
            Message("tool", "Not JSON", tool_call_id="b", is_error=True),
        ],
    )
    user, assistant, results = host.sent["messages"]
    assert user["content"][1] == {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    assert [block["input"] for block in assistant["content"]] == [{}, {"INVALID_JSON": '{"cut'}]
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}}
    assert results["content"] == [
        {"type": "tool_result", "tool_use_id": "a", "content": [image]},
        {"type": "tool_result", "tool_use_id": "b", "content": "Not JSON", "is_error": True},
    ]


async def test_an_empty_reply_is_left_out_of_the_history_and_an_empty_error_gets_words(ask, host):
    empty = unwrap(await ask(reply_of()))
    history = [Message("user", "Hi"), Message("assistant", empty.output), Message("user", "Well?")]
    history += [Message("assistant", "", [ToolCall("look", {}, "a")]), Message("tool", "", [], "a", is_error=True)]
    await ask("text", history)
    assert [message["role"] for message in host.sent["messages"]] == ["user", "assistant", "user"]
    assert host.sent["messages"][2]["content"][0]["content"] == "The tool failed."


@pytest.mark.parametrize(("unions", "enforced"), [(16, True), (17, False)])
async def test_a_schema_with_too_many_unions_is_only_told(ask, host, unions, enforced):
    record = msgspec.defstruct("Form", [(f"field{number}", str | None) for number in range(unions)])
    await ask("text", output_schema=msgspec.json.schema(record))
    assert ("output_config" in host.sent, "field0" in host.sent["system"]) == (enforced, True)


async def test_typed_output(ask, host):
    options = {"output_config": {"effort": "low"}}
    reply = unwrap(await ask("structured_output", output_schema=msgspec.json.schema(Dog), options=options))
    assert msgspec.json.decode(reply.output, type=Dog).name == "Biscuit"
    schema = {
        "type": "object",
        "title": "Dog",
        "properties": {"name": {"type": "string"}, "age": {"type": "integer"}, "bio": {"type": "string"}},
        "required": ["name", "age", "bio"],
        "additionalProperties": False,
    }
    assert host.sent["output_config"] == {"effort": "low", "format": {"type": "json_schema", "schema": schema}}


async def test_a_list_is_wrapped_and_unwrapped(ask):
    body = reply_of({"type": "text", "text": '{"value": [1, 2]}'})
    assert unwrap(await ask(body, output_schema=msgspec.json.schema(list[int]))).output == "[1, 2]"


async def test_a_schema_that_cannot_be_enforced_is_told(ask, host):
    schema = msgspec.json.schema(dict[str, int])
    await ask("text", output_schema=schema)
    assert "output_config" not in host.sent
    assert json.dumps(schema) in host.sent["system"]


async def test_cached_input_counts_as_input(ask):
    counts = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    assert unwrap(await ask(reply_of(usage=counts))).usage == Usage(321, 7, None, 20, 300)


@pytest.mark.parametrize(
    ("body", "code", "words", "tokens"),
    [
        ("max_tokens_in_tool_input", "TRUNCATED", "max_tokens", 124),
        ("refusal_handwritten", "REFUSED", "due to policy", 0),
        (reply_of(stop="model_context_window_exceeded"), "CONTEXT_EXCEEDED", "Shorten", 7),
        (reply_of(stop="schema_enforcement_failed"), "INVALID_OUTPUT", "output type", 7),
    ],
    ids=["cut", "refused", "context", "schema"],
)
async def test_a_reply_that_is_not_whole_fails_with_its_usage(ask, body, code, words, tokens):
    error = (await ask(body)).failure()
    assert (error.code, error.retryable, error.details["usage"]["outputTokens"]) == (code, False, tokens)
    assert words in error.message


@pytest.mark.parametrize(("type", "code"), [("overloaded_error", "NETWORK"), ("rate_limit_error", "RATE_LIMITED")])
async def test_an_error_inside_the_stream(ask, type, code):
    start = recorded("anthropic/text.sse").partition(b"event: content_block_stop")[0]
    error = (await ask(start + events({"type": "error", "error": {"type": type, "message": "Busy"}}))).failure()
    assert (error.code, error.retryable) == (code, True)
