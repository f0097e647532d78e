import json

import msgspec
import pytest

from open_scaffold.domain.messages import Image, Message, Text, ToolCall
from open_scaffold.domain.usage import Usage
from open_scaffold.providers import GLMProvider, OllamaProvider, OpenAIProvider
from open_scaffold.services.results import unwrap
from tests.support.model_calls import WEATHER, Heard, request
from tests.support.model_host import events, recorded


class Weather(msgspec.Struct):
    city: str
    temperature: float
    units: str = "c"


@pytest.fixture
def kind():
    return OpenAIProvider


@pytest.fixture
async def ask(host, kind):
    async def ask(body, prompt="Hello", **fields):
        host.answer(recorded(f"openai/{body}.sse") if isinstance(body, str) else body)
        return await provider.complete(request(prompt, model="openai:gpt-5-mini", **fields), ask.heard)

    ask.heard = Heard()
    async with kind(api_key="test-key-123", base_url=f"{host.url}/v1") as provider:
        yield ask


def deltas(*each):
    """A reply with no finish reason, as some hosts send."""
    return events(*({"choices": [{"delta": delta}]} for delta in each), "[DONE]")


async def test_text(ask, host):
    reply = unwrap(await ask("text", system="Be brief.", options={"max_tokens": 9, "extra_body": {"top_k": 1}}))
    assert reply.output == ask.heard.joined() == "The capital of the UK is London."
    assert reply.usage == Usage(78, 9)
    assert host.sent == {
        "model": "gpt-5-mini",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}],
        "max_tokens": 9,
        "top_k": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    (sent,) = host.requests
    assert (sent.path, sent.headers["authorization"]) == ("/v1/chat/completions", "Bearer test-key-123")


async def test_line_separators_in_the_text_do_not_split_an_event(ask):
    body = 'data: {"choices":[{"delta":{"content":"a\u2028b\x85"}}]}\r\n\r\ndata: [DONE]\r\n\r\n'.encode()
    assert unwrap(await ask(body)).output == "a\u2028b\x85"


async def test_parallel_tool_calls(ask, host):
    calls = unwrap(await ask("parallel_tool_calls", tools=[WEATHER])).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [
        ("GetWeatherArgs", {"city": "Edinburgh", "country": "GB", "units": "c"}),
        ("get_stock_price", {"ticker": "AAPL", "exchange": "NASDAQ"}),
    ]
    assert host.sent["tools"] == [{"type": "function", "function": msgspec.to_builtins(WEATHER)}]


async def test_calls_with_no_index_after_text_and_arguments_that_are_not_json(ask):
    body = deltas(
        {"content": "Looking."},
        {"tool_calls": [{"id": "a", "function": {"name": "one", "arguments": ""}}]},
        {"tool_calls": [{"id": "b", "function": {"name": "two", "arguments": '{"x": '}}]},
    )
    reply = unwrap(await ask(body))
    assert (reply.output, reply.tool_calls) == ("Looking.", [ToolCall("one", {}, "a"), ToolCall("two", '{"x": ', "b")])


async def test_images_and_tool_results(ask, host):
    image = Image.from_bytes(b"png")
    await ask(
        "text",
        [
            Message("user", [Text("See"), image]),
            Message("assistant", "", [ToolCall("look", {"n": 1}, "a"), ToolCall("look", {}, "b")]),
            Message("tool", [Text("Here"), image], tool_call_id="a"),
            Message("tool", "Nothing", tool_call_id="b"),
        ],
    )
    shown = {"type": "image_url", "image_url": {"url": image.url}}
    calls = [
        {"id": id, "type": "function", "function": {"name": "look", "arguments": arguments}}
        for id, arguments in (("a", '{"n": 1}'), ("b", "{}"))
    ]
    assert host.sent["messages"] == [
        {"role": "user", "content": [{"type": "text", "text": "See"}, shown]},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "Here"},
        {"role": "tool", "tool_call_id": "b", "content": "Nothing"},
        {"role": "user", "content": [{"type": "text", "text": "From tool call a:"}, shown]},
    ]


async def test_typed_output(ask, host):
    reply = unwrap(await ask("structured_output", output_schema=msgspec.json.schema(Weather)))
    assert msgspec.json.decode(reply.output, type=Weather).city == "San Francisco"
    sent = host.sent["response_format"]["json_schema"]
    assert sent["strict"] is True
    assert sent["schema"]["required"] == ["city", "temperature", "units"]


async def test_a_schema_outside_strict_mode_is_sent_loose_and_told(ask, host):
    schema = msgspec.json.schema(list[dict[str, int]])
    reply = unwrap(await ask(deltas({"content": '{"value": [{"a": 1}]}'}), output_schema=schema))
    assert reply.output == '[{"a": 1}]'
    assert host.sent["response_format"]["json_schema"]["strict"] is False
    assert json.dumps(schema) in host.sent["messages"][0]["content"]


@pytest.mark.parametrize(
    ("name", "code", "words", "tokens"),
    [
        ("length", "TRUNCATED", "max_tokens", 1),
        ("refusal", "REFUSED", "I'm sorry", 11),
        ("openrouter_mid_stream_error", "TRUNCATED", "max_tokens", 10),
    ],
)
async def test_a_reply_that_is_not_whole_fails_with_its_usage(ask, name, code, words, tokens):
    error = (await ask(name)).failure()
    assert (error.code, error.retryable, error.details["usage"]["outputTokens"]) == (code, False, tokens)
    assert words in error.message


@pytest.mark.parametrize(
    ("reason", "code"),
    [("model_context_window_exceeded", "CONTEXT_EXCEEDED"), ("insufficient_system_resource", "NETWORK")],
)
async def test_another_hosts_word_for_a_broken_off_reply(ask, reason, code):
    body = events({"choices": [{"delta": {"content": "Half of"}, "finish_reason": reason}]}, "[DONE]")
    assert (await ask(body)).failure().code == code


async def test_a_calls_signature_goes_back_with_it(ask, host):
    signed = {"google": {"thought_signature": "opaque"}}
    calls = [
        {"id": "a", "function": {"name": "look"}, "extra_content": signed},
        {"id": "b", "function": {"name": "go"}},
    ]
    reply = unwrap(await ask(deltas({"tool_calls": calls})))
    for _ in range(2):
        await ask("text", [Message("assistant", "", reply.tool_calls, provider_data=reply.provider_data)])
        sent = host.sent["messages"][0]
        assert [each.get("extra_content") for each in [sent, *sent["tool_calls"]]] == [None, signed, None]


async def test_an_error_after_the_finish_reason_still_counts(ask):
    body = events({"choices": [{"finish_reason": "stop"}]}, {"error": {"code": 502, "message": "Upstream"}}, "[DONE]")
    assert (await ask(body)).failure().code == "NETWORK"


@pytest.mark.parametrize("kind", [GLMProvider])
class TestGLM:
    async def test_reasoning_is_thinking(self, ask):
        reply = unwrap(await ask("glm_reasoning_content"))
        assert ask.heard.joined("thinking").startswith("\n1.  **Analyze")
        assert (reply.output, reply.usage.input_tokens, reply.usage.output_tokens) == ("4", 13, 564)

    async def test_reasoning_goes_back_with_its_tool_calls(self, ask, host):
        body = deltas({"reasoning_content": "Hm."}, {"tool_calls": [{"id": "a", "function": {"name": "look"}}]})
        reply = unwrap(await ask(body))
        await ask("text", [Message("assistant", "", reply.tool_calls, provider_data=reply.provider_data)])
        assert host.sent["messages"][0]["reasoning_content"] == "Hm."

    async def test_typed_output_uses_json_mode(self, ask, host):
        await ask("structured_output", output_schema=msgspec.json.schema(Weather))
        assert host.sent["response_format"] == {"type": "json_object"}
        assert '"temperature"' in host.sent["messages"][0]["content"]


async def test_a_preset_sends_nothing_of_openai(host, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host.url.removeprefix("http://"))
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    monkeypatch.setenv("OPENAI_ORG_ID", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: private\nX-Gateway: private")
    host.answer(deltas({"content": "Hi"}))
    async with OllamaProvider() as provider:
        assert unwrap(await provider.complete(request(model="ollama:qwen3:8b"), Heard())).output == "Hi"
    assert (host.requests[0].path, host.sent["model"]) == ("/v1/chat/completions", "qwen3:8b")
    assert "private" not in str(host.requests[0].headers)
