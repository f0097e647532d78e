"""`PydanticAIProvider`, on pydantic-ai's own models for tests."""

import json
import sys
from dataclasses import dataclass

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_ai import messages as ai
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models import test as pydantic_test
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from open_scaffold import agent, open_runtime, run, tool, workflow
from open_scaffold.domain.errors import ConfigError
from open_scaffold.domain.messages import File, Image, Message, Text, ToolCall, ToolSpec
from open_scaffold.providers import PydanticAIProvider
from open_scaffold.providers.bridge.history import history, provider_data
from tests.support.model_calls import WEATHER, Heard, request


async def ask(model, prompt="Hello", heard=None, **fields):
    async with PydanticAIProvider(model) as provider:
        return await provider.complete(request(prompt, **fields), Heard() if heard is None else heard)


def answering(*parts, seen=None):
    def answer(messages, info):
        if seen is not None:
            seen.append((messages, info))
        return ai.ModelResponse(list(parts))

    return FunctionModel(answer)


@dataclass
class Trip:
    city: str
    days: int


@pytest.mark.parametrize(("output", "expected"), [(Trip, Trip("a", 0)), (list[int], [0]), (bool, False)])
async def test_a_tool_runs_and_the_output_has_its_type(output, expected):
    got = []

    @tool
    def look_up(city: str) -> str:
        """Look a city up."""
        got.append(city)
        return "Sunny"

    planner = agent(
        "planner",
        model="any:model",
        prompt="Plan.",
        tools=[look_up],
        output=output,
        update=lambda answer, state: state.update(answer=repr(answer)),
    )
    providers = {"any": PydanticAIProvider(pydantic_test.TestModel())}
    async with open_runtime(database=":memory:", providers=providers) as runtime:
        result = await run(workflow("plan", initial_state={"answer": ""}, agent=planner), runtime=runtime)
    assert got == ["a"]
    assert result.state["answer"] == repr(expected)
    assert result.usage.tokens > 0


async def test_a_model_may_be_given_by_name():
    assert (await ask("test")).unwrap().output == "success (no tool calls)"
    error = (await ask("nowhere:model")).failure()
    assert isinstance(error, ConfigError)
    assert "nowhere" in error.message


async def test_thinking_text_and_tool_calls_stream():
    async def answer(messages, info):
        yield {0: DeltaThinkingPart(content="Hm, ")}
        yield {0: DeltaThinkingPart(content="rain?", signature="signed")}
        yield "Let me "
        yield "look."
        yield {2: DeltaToolCall("get_weather", '{"city": ', tool_call_id="c1")}
        yield {2: DeltaToolCall(json_args='"Oslo"}')}
        yield {3: DeltaToolCall("get_weather", '{"city": "Os')}

    heard = Heard()
    reply = (await ask(FunctionModel(stream_function=answer), heard=heard, tools=[WEATHER])).unwrap()
    assert [piece.delta for piece in heard] == ["Hm, ", "rain?", "Let me ", "look."]
    assert (heard.joined("thinking"), reply.output) == ("Hm, rain?", "Let me look.")
    assert reply.tool_calls == [
        ToolCall("get_weather", {"city": "Oslo"}, "c1"),
        ToolCall("get_weather", '{"city": "Os'),
    ]


async def test_the_model_gets_the_system_prompt_options_parts_and_failed_results():
    seen = []
    prompt = [Text("See"), Image("http://127.0.0.1/a.png"), File.from_bytes(b"%PDF-1", "application/pdf", "a.pdf")]
    messages = [
        Message("user", prompt),
        Message("assistant", "", [ToolCall("get_weather", {}, "c1"), ToolCall("get_weather", {}, "c2")]),
        Message("tool", "No city.", tool_call_id="c1", is_error=True),
    ]
    model = answering(ai.TextPart("Fine."), seen=seen)
    assert (await ask(model, messages, system="Be brief.", options={"seed": 7})).unwrap().output == "Fine."
    [((asked, _, results), info)] = seen
    assert (info.instructions, info.model_settings["seed"]) == ("Be brief.", 7)
    text, image, file = asked.parts[0].content
    assert (text, image.url) == ("See", "http://127.0.0.1/a.png")
    assert (file.data, file.media_type, file.identifier) == (b"%PDF-1", "application/pdf", "a.pdf")
    assert [(part.tool_call_id, part.outcome) for part in results.parts] == [("c1", "failed"), ("c2", "failed")]


async def test_an_agents_own_tool_may_have_the_answer_tools_name():
    own = ToolSpec("final_result", "File the result.", WEATHER.parameters)
    model = answering(ai.ToolCallPart("final_result_", {"city": "Rome"}), ai.ToolCallPart("final_result", {}, "c1"))
    reply = (await ask(model, tools=[own], output_schema=WEATHER.parameters)).unwrap()
    assert (reply.output, reply.tool_calls) == ("", [ToolCall("final_result", {}, "c1")])


def failing(status):
    def answer(messages, info):
        raise ModelHTTPError(status, "m", {"message": "Not now"}, headers={"retry-after": "3"})

    return FunctionModel(answer)


async def test_a_fallback_model_answers_or_gives_its_last_error():
    assert (await ask(FallbackModel(failing(500), answering(ai.TextPart("Here."))))).unwrap().output == "Here."
    error = (await ask(FallbackModel(failing(500), failing(429)))).failure()
    assert (error.code, error.retry_after) == ("RATE_LIMITED", 3)


async def test_a_model_that_falls_silent_times_out():
    async def answer(messages, info):
        yield "Well"
        await anyio.sleep_forever()

    error = (await ask(FunctionModel(stream_function=answer), options={"timeout": 0.05})).failure()
    assert (error.code, error.retryable) == ("NETWORK", True)


def test_what_is_no_model_is_refused():
    with pytest.raises(ConfigError, match="needs a pydantic-ai model"):
        PydanticAIProvider(lambda request: "Hi")


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    assert "open-scaffold[pydantic-ai]" in (await ask("test")).failure().message


words = st.text(min_size=1)
signed = st.none() | st.fixed_dictionaries({"thought_signature": words})
parts = st.one_of(
    st.builds(ai.TextPart, words, provider_name=st.just("host"), provider_details=signed, citations=st.none()),
    st.builds(lambda text, mark: ai.ThinkingPart(text, signature=mark, provider_name="host"), st.text(), words),
    st.builds(
        lambda name, id, details: ai.ToolCallPart(name, {"a": 1}, id, provider_name="host", provider_details=details),
        words,
        words,
        signed,
    ),
)


@given(st.lists(parts, max_size=5))
def test_a_signed_response_comes_back_from_the_log_part_for_part(parts):
    response = ai.ModelResponse([ai.ThinkingPart("", signature="s"), *parts], provider_name="host")
    text = "".join(part.content for part in parts if isinstance(part, ai.TextPart))
    calls = [ToolCall(call.tool_name, call.args, call.tool_call_id) for call in response.tool_calls]
    logged = json.loads(json.dumps(provider_data(response, None)))
    [back] = history([Message("assistant", text, calls, provider_data=logged)])
    assert (back.parts, back.provider_name) == (response.parts, "host")
