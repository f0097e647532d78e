"""What the hosts that copy Chat Completions really send, and what they want back."""

import json
from typing import TypedDict

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from open_scaffold import Budget, open_runtime, run
from open_scaffold.domain.messages import File, Message, Text, ToolCall
from open_scaffold.providers import (
    GLMProvider,
    OllamaProvider,
    OpenAIProvider,
    OpenAIResponsesProvider,
    OpenRouterProvider,
)
from open_scaffold.providers.openai.think_tags import ThinkTags
from open_scaffold.services.results import unwrap
from tests.core.agents.parts import using
from tests.support.model_calls import WEATHER, Heard, request
from tests.support.model_host import events, recorded
from tests.support.needs import shared_data
from tests.support.openai_host import assert_fits_the_sdk, response, said


class Score(TypedDict):
    score: int


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def ask(host):
    async def ask(body, prompt="Hello", **fields):
        host.answer(body)
        ask.heard = Heard()
        return await provider.complete(request(prompt, **fields), ask.heard)

    async with OpenAIProvider(api_key="test-key-123", base_url=host.url) as provider:
        yield ask


def real(name):
    (path,) = shared_data("streams/hosts").glob(f"openai__*{name}.sse")
    return path.read_bytes()


def deltas(*each, **last):
    return events(*({"choices": [{"delta": delta}]} for delta in each), last, "[DONE]")


def piece(arguments, name="look", id=None):
    return {"tool_calls": [{"index": 0, "id": id, "function": {"name": name, "arguments": arguments}}]}


def turn_of(reply):
    return Message("assistant", reply.output, reply.tool_calls, provider_data=reply.provider_data)


async def run_on(host, kind, flow, **more):
    async with (
        kind(api_key="test-key-123", base_url=host.url) as provider,
        open_runtime(":memory:", providers={"host": provider}) as runtime,
    ):
        return await run(flow, runtime=runtime, **more)


RECORDED = {
    # Each has how its text or its call begins, whether it thinks aloud, its tokens in and out, and its cost.
    "cache_streaming_e2e__0": ("Hello!", False, 254, 5, 0.000837),
    "crusoe_model_streaming__0": ("1, 2, 3", False, 46, 14, None),
    "deepseek_model_thinking_stream__0": ("Hello there!", True, 6, 212, None),
    "groq_model_thinking_part_iter__0": ("To make", True, 21, 988, None),
    "groq_model_thinking_part_iter__1": ("To cook", True, 573, 1509, None),
    "groq_model_web_search_tool_stream__0": ("The weather", True, 5003, 359, None),
    "tool_use_failed_error_streaming__1": ("get_something_by_name", True, 304, 49, None),
    "tool_use_failed_error_streaming__2": ("The tool returned", True, 339, 58, None),
    "streaming_with_text__1": ("final_result", True, 343, 180, None),
    "hf_model_thinking_part_iter__0": ("Crossing", True, 10, 955, None),
    "mistral_model_thinking_part_iter__0": ("To cross", True, 10, 232, None),
    "moderation_stream__0": ("Paris.", False, 13, 11, None),
    "streams_real_model__0": ("get_capital", False, 53, 15, None),
    "advisor_tool_stream__0": ("I recommend", False, 888, 74, 0.0145476),
    "stream_with_native_options__0": ("I'm Grok", False, 687, 187, 0.00333825),
    "stream_with_reasoning__0": ("I", False, 9, 104, 0.00085),
    "openrouter_streaming_reasoning__0": ("2 + 2 = 4", True, 43, 36, 0.000669),
    "web_search_annotations_stream__0": ("The URL", False, 2317, 53, 0.0076509169000000005),
    "web_search_tool_usage_stream__0": ("https://", False, 8174, 30, 0.0133176),
    "snowflake_model_streaming__0": ("4", False, 22, 5, None),
    "snowflake_thinking_streaming__0": ("15 ", True, 45, 73, None),
}


async def test_recorded_replies_read_right(ask):
    for name, (start, *expected) in RECORDED.items():
        reply = unwrap(await ask(real(name)))
        usage, thinks = reply.usage, bool(ask.heard.joined("thinking"))
        assert (reply.output or reply.tool_calls[0].name)[: len(start)] == start, name
        assert [thinks, usage.input_tokens, usage.output_tokens, usage.usd] == expected, name
        assert ask.heard.joined() == reply.output and "think>" not in reply.output, name


@given(st.sampled_from(["", " \n"]), st.text("a <>/think", max_size=12), st.text("a<>/think", max_size=12), st.data())
def test_think_tags_are_found_however_the_stream_is_cut(space, thought, answer, data):
    def parted(whole):
        thinking, text = [], []
        tags = ThinkTags(thinking.append, text.append)
        cuts = sorted(data.draw(st.sets(st.integers(0, len(whole)))))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            tags.feed(whole[start:end])
        tags.finish()
        return "".join(thinking), "".join(text)

    thought = thought.replace("</think>", "?")
    assert parted(f"{space}<think>{thought}</think>\n\n{answer}") == (thought, answer)
    for plain in (f"{space}<thin", f"{space}Write <think>{thought}</think>"):
        assert parted(plain) == ("", plain)


async def test_a_call_that_groq_turns_down_is_answered_so_that_the_model_can_mend_it(host):
    names = []

    def get_something_by_name(name: str):
        names.append(name)

    host.script = lambda _: real(f"tool_use_failed_error_streaming__{len(host.requests) - 1}")
    result = await run_on(host, OpenAIProvider, using(get_something_by_name, model="host:m"))
    assert (names, result.state["out"][0][:8]) == (["example"], "The tool")
    _, asked, told = host.requests[1].json["messages"]
    assert "invalid_param" in asked["tool_calls"][0]["function"]["arguments"] and "name" in told["content"]
    assert_fits_the_sdk(host.requests[2])


async def test_a_call_that_groq_misses_is_worth_another_try(ask):
    error = (await ask(real("streaming_with_text__0"))).failure()
    assert (error.retryable, "did not call a tool" in error.message) == (True, True)


@pytest.mark.parametrize(
    "pieces",
    [
        [piece('{"n": 1}', id="a"), piece('{"n": 2}', id="b")],
        [piece('{"n": 1}'), piece('{"n": 2}')],
        [piece({"n": 1}), piece({"n": 2})],
        [piece(""), piece('{"n": 1}', None), piece(""), piece('{"n"', None), piece(": 2}", None)],
        [piece('{"n"'), piece(": 1}"), piece('{"n": 2}'), piece("")],
    ],
    ids=["ids", "no ids", "objects", "in pieces", "name repeated"],
)
async def test_calls_at_one_index_are_told_apart(ask, pieces):
    calls = unwrap(await ask(deltas(*pieces))).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("look", {"n": 1}), ("look", {"n": 2})]


async def test_an_inner_object_begins_no_call(ask):
    (call,) = unwrap(await ask(deltas(piece('{"a": "}'), piece('{", "b": '), piece("{}}")))).tool_calls
    assert call.arguments == {"a": "}{", "b": {}}


@pytest.mark.parametrize("arguments", ["", None, "null", " null\n", {}])
async def test_each_way_to_give_no_arguments(ask, arguments):
    assert unwrap(await ask(deltas(piece(arguments, id="a")))).tool_calls == [ToolCall("look", {}, "a")]


async def test_reasoning_goes_back_on_every_turn_of_a_chat_with_tools(ask, host):
    answer = deltas({"reasoning_content": "Hm."}, {"content": "Yes."})
    history = [Message("user", "Well?"), turn_of(unwrap(await ask(answer))), Message("user", "Sure?")]
    await ask(answer, history, tools=[WEATHER])
    assert host.sent["messages"][1] == {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}
    await ask(answer, history)
    assert host.sent["messages"][1] == {"role": "assistant", "content": "Yes."}


@pytest.mark.parametrize(("origin", "sent"), [({"host": "other.example"}, None), ({}, "Hm.")], ids=["other", "unnamed"])
async def test_reasoning_from_another_host_stays_behind(ask, host, origin, sent):
    """Logs of format 1 name no host."""
    turn = Message("assistant", "Yes.", provider_data={"openai": {"reasoning_content": "Hm.", **origin}})
    await ask(deltas(), [turn], tools=[WEATHER])
    assert host.sent["messages"][0].get("reasoning_content") == sent


async def test_reasoning_details_go_back_whole_with_their_signature(ask, host):
    reply = unwrap(await ask(stream := real("openrouter_streaming_reasoning__0")))
    thought = ask.heard.joined("thinking")
    await ask(stream, [turn_of(reply), Message("user", "Sure?")])
    (block,) = host.sent["messages"][0]["reasoning_details"]
    assert (block["text"], len(block["signature"]) > 100) == (thought, True)
    assert f'"signature":"{block["signature"]}"'.encode() in stream


async def test_openrouter_needs_no_price_list_for_a_budget(host):
    sealed = [{"type": "reasoning.encrypted", "data": data, "index": 0} for data in ("one", "two")]
    usage = {"prompt_tokens": 1, "cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}
    replies = [deltas(piece("{}", id="a") | {"reasoning_details": sealed}, usage=usage), real("streaming_e2e__0")]
    host.script = lambda _: replies.pop(0)

    def look():
        return "seen"

    result = await run_on(host, OpenRouterProvider, using(look, model="host:new/model"), budget=Budget(usd=2))
    assert (result.usage.usd, host.sent["messages"][1]["reasoning_details"]) == (pytest.approx(1.250837), sealed)


async def test_thinking_that_only_the_total_counts_is_output(ask):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    assert unwrap(await ask(deltas(usage=usage))).usage.output_tokens == 105


async def test_a_tools_file_follows_its_result(ask, host):
    pdf = File.from_bytes(b"%PDF-1.7", "application/pdf")
    history = [Message("assistant", "", [ToolCall("look", {}, "a")]), Message("tool", [Text("Here"), pdf], [], "a")]
    await ask(recorded("openai/text.sse"), history, output_schema=msgspec.json.schema(Score))
    *_, result, shown = host.sent["messages"]
    assert result["content"] == "Here"
    assert shown["content"][1] == {"type": "file", "file": {"filename": "file.pdf", "file_data": pdf.url}}
    assert_fits_the_sdk(host.requests[0])


@pytest.mark.parametrize("kind", [OpenAIProvider, OllamaProvider, GLMProvider, OpenAIResponsesProvider])
async def test_tools_run_beside_a_typed_output_and_the_format_is_enforced_only_to_mend_the_answer(host, kind):
    """As on llama.cpp, a response format leaves the model no way to call a tool."""
    looks = []

    def look():
        looks.append(1)

    def model(body):
        enforced = "response_format" in body or "text" in body
        text = json.dumps({"score": len(looks)}) if enforced else "It is two." if len(looks) == 2 else None
        if "input" in body:
            return response(said(text) if text else {"type": "function_call", "name": "look", "call_id": "a"})
        return deltas({"content": text} if text else piece("{}"))

    host.script = model
    flow = using(look, model="host:m", output=Score, options={"parallel_tool_calls": False})
    assert (await run_on(host, kind, flow)).state["out"] == [{"score": 2}]
    assert ["JSON Schema" in json.dumps(sent.json) for sent in host.requests] == [False, True, True, True]
    assert [("tools" in sent.json, "parallel_tool_calls" in sent.json) for sent in host.requests[2:]] == [
        (True, True),
        (False, False),
    ]
    for sent in host.requests:
        assert_fits_the_sdk(sent)
