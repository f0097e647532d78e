import json

import msgspec
import pytest

from open_scaffold.domain.messages import File, Image, Message, Text, ToolCall
from open_scaffold.domain.usage import Usage
from open_scaffold.services.results import unwrap
from tests.support.anthropic_host import asking, is_valid_request, reply_of
from tests.support.model_calls import WEATHER
from tests.support.model_host import events, recorded


class Dog(msgspec.Struct):
    name: str
    age: int
    bio: str = ""


@pytest.fixture
async def ask(host):
    async with asking(host) as ask:
        yield ask


def test_the_check_of_requests_can_fail():
    good = {"model": "m", "max_tokens": 1, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    no_source = [{"role": "user", "content": [{"type": "document"}]}]
    bodies = [good, good | {"colour": 1}, good | {"messages": no_source}, good | {"cache_control": {"type": "x"}}]
    assert [is_valid_request(body) for body in bodies] == [True, False, False, False]


async def test_text(ask, host):
    options = {"stop_sequences": ["END"], "extra_headers": {"anthropic-version": "2023-06-01"}}
    reply = unwrap(await ask("text", system="Be brief.", options=options))
    assert (reply.output, ask.heard.joined(), reply.usage) == ("Hello", "Hello", Usage(10, 4, 0.00003))
    assert host.sent == {
        "model": "claude-haiku-4-5",
        "max_tokens": 16384,
        "system": "Be brief.",
        "messages": [{"role": "user", "content": "Hello"}],
        "stop_sequences": ["END"],
        "cache_control": {"type": "ephemeral"},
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
    history = [Message("user", "Hello"), msgspec.json.decode(stored, type=Message), Message("tool", "1", [], call.id)]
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
    said = Message("assistant", reply.output, reply.tool_calls, provider_data=reply.provider_data)
    await ask("text", [Message("user", "Hello"), said])
    assert host.sent["messages"][1]["content"] == blocks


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
    assert unwrap(await ask(reply_of(usage=counts))).usage == Usage(321, 7, 0.000413, 20, 300)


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


async def test_files_in_a_prompt_and_in_a_result(ask, host):
    parts = [
        File.from_bytes(b"%PDF-1.7", "application/pdf", "bill.pdf"),
        File("https://example.com/terms", "application/pdf"),
        File.from_bytes(b"a,b", "text/csv", "rows.csv"),
    ]
    called = Message("assistant", "", [ToolCall("look", {}, "a")])
    await ask("text", [Message("user", parts), called, Message("tool", parts, tool_call_id="a")])
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0xLjc="}
    blocks = [
        {"type": "document", "source": pdf, "title": "bill.pdf"},
        {"type": "document", "source": {"type": "url", "url": "https://example.com/terms"}},
        {"type": "text", "text": '<file name="rows.csv">\na,b\n</file>'},
    ]
    prompt, _, results = host.sent["messages"]
    assert prompt["content"] == results["content"][0]["content"] == blocks


async def test_a_prompt_with_audio_is_refused_before_it_is_sent(ask, host):
    error = (await ask("text", [Message("user", [File.from_bytes(b"RIFF", "audio/wav", "call.wav")])])).failure()
    assert (error.code, "'call.wav' is audio/wav" in error.message, host.requests) == ("INVALID_REQUEST", True, [])


async def test_the_system_option_stands_beside_the_agents_own(ask, host):
    block = {"type": "text", "text": "House rules.", "cache_control": {"type": "ephemeral"}}
    await ask("text", system="Be brief.", options={"system": [block]})
    assert host.sent["system"] == [block, {"type": "text", "text": "Be brief."}]
    await ask("text", output_schema=msgspec.json.schema(dict[str, int]), options={"system": "House rules."})
    assert host.sent["system"].startswith("House rules.\n\nGive your final answer")


async def test_caching_can_be_changed_or_turned_off(ask, host):
    system, hour = "Be brief. " * 300, {"type": "ephemeral", "ttl": "1h"}
    await ask("text", system=system, options={"cache_control": hour})
    assert host.sent["cache_control"] == host.sent["system"][0]["cache_control"] == hour
    await ask("text", system=system, options={"cache_control": None})
    assert "cache_control" not in json.dumps(host.sent)


async def test_a_gateway_that_knows_no_caching_is_asked_without(ask, host):
    refusal = {"error": {"message": "cache_control: Extra inputs are not permitted"}}
    host.script = lambda body: (refusal, 400) if "cache_control" in body else recorded("anthropic/text.sse")
    assert unwrap(await ask("text")).output == "Hello"
    assert (await ask("text", options={"cache_control": {"type": "ephemeral"}})).failure().code == "INVALID_REQUEST"
    assert len(host.requests) == 3


async def test_a_format_does_not_bar_the_tools_of_a_local_model(ask, host):
    await ask("text", model="anthropic:qwen3", tools=[WEATHER], output_schema=msgspec.json.schema(Dog))
    assert ("output_config" in host.sent, "bio" in host.sent["system"]) == (False, True)


def from_anthropic(name):
    return recorded(f"hosts/anthropic__test_anthropic__test_{name}.sse")


async def test_a_paused_turn_goes_on(ask, host):
    host.script = lambda body: from_anthropic(f"pause_turn_web_search_streaming_vcr__{len(body['messages']) - 1}")
    reply = unwrap(await ask("text"))
    _, begun = host.sent["messages"]
    assert (begun["content"][-1]["type"], bool(begun["content"][-1]["input"])) == ("server_tool_use", True)
    assert reply.output == ask.heard.joined()
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (404_500 + 482_529, 943 + 1310)


async def test_a_turn_that_never_stops_pausing_fails_with_all_its_usage(ask, host):
    error = (await ask(reply_of({"type": "text", "text": "Hm."}, stop="pause_turn"))).failure()
    assert (error.code, len(host.requests), error.details["usage"]["outputTokens"]) == ("TRUNCATED", 11, 77)


@pytest.mark.parametrize(
    ("counts", "usd"),
    [
        ({"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_5m_input_tokens": 1000}}, 0.00125),
        ({"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}, 0.002),
        ({"server_tool_use": {"web_search_requests": 3}}, 0.03),
    ],
    ids=["five_minutes", "one_hour", "searches"],
)
async def test_the_cost_is_what_the_host_bills(ask, counts, usd):
    reply = unwrap(await ask(reply_of(usage={"input_tokens": 0, **counts})))
    assert reply.usage.usd == pytest.approx(usd + 7 * 5e-6)


async def test_fast_mode_costs_more(ask):
    replies = [reply_of(usage={"input_tokens": 100, "speed": speed}) for speed in ("standard", "fast")]
    standard, fast = [unwrap(await ask(body, model="anthropic:claude-opus-5")).usage.usd for body in replies]
    assert fast > standard


async def test_a_compaction_is_paid_for_and_sent_back(ask, host):
    reply = unwrap(await ask(from_anthropic("anthropic_compaction_usage_with_cache_streaming__0")))
    assert reply.usage == Usage(55_377, 91, pytest.approx((281 * 3 + 55_096 * 0.3 + 91 * 15) / 1e6), 55_096)
    said = Message("assistant", reply.output, provider_data=reply.provider_data)
    await ask("text", [Message("user", "Hello"), said, Message("user", "Again")])
    assert host.sent["messages"][1]["content"][0]["content"].startswith("The user provided")


async def test_an_advisor_is_paid_for_at_its_own_price(ask):
    usage = unwrap(await ask(from_anthropic("anthropic_advisor_tool_stream__0"))).usage
    alone = unwrap(await ask(reply_of(usage={"input_tokens": 2411}), model="anthropic:claude-sonnet-5")).usage
    assert (usage.input_tokens, usage.output_tokens) == (2411 + 2543, 145 + 18)
    assert usage.usd > alone.usd + (2543 * 5 + 18 * 25) / 1e6
