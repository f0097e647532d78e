"""Each protocol against a real model. It is tiny, so these prove the wire and not the answers."""

import json
from typing import Literal, TypedDict

import msgspec
import pytest
from jsonschema import Draft202012Validator

from open_scaffold import open_runtime, run
from open_scaffold.domain.messages import Message
from open_scaffold.providers import AnthropicProvider, OpenAIProvider, OpenAIResponsesProvider
from open_scaffold.services.results import unwrap
from tests.core.agents.parts import using
from tests.support.local_model import ALIAS, local_model
from tests.support.model_calls import WEATHER, Heard, request

pytestmark = pytest.mark.xdist_group("model")  # two models at once would fight over the cores


class Verdict(msgspec.Struct):
    mood: Literal["happy", "sad"]
    sure: bool = False


@pytest.fixture
def anyio_backend():
    """Real inference is slow, and the recorded streams already run on both loops."""
    return "asyncio"


@pytest.fixture(scope="module")
def url():
    with local_model() as url:
        yield url


@pytest.fixture(params=["openai", "responses", "anthropic"])
async def provider(request, url):
    kind = {"openai": OpenAIProvider, "responses": OpenAIResponsesProvider, "anthropic": AnthropicProvider}[
        request.param
    ]
    path = "" if kind is AnthropicProvider else "/v1"
    async with kind(base_url=url + path, api_key="local-model") as provider:
        yield provider


async def ask(provider, prompt, stream=None, max_tokens=60, **fields):
    options = {"temperature": 0, "max_tokens": max_tokens}
    sent = request(prompt, model=f"local:{ALIAS}", options=options, **fields)
    for _ in range(3):
        result = await provider.complete(sent, Heard() if stream is None else stream)
        # llama.cpp may close a kept connection just as it is used again. The runtime retries that too.
        if result.swap().map(lambda error: error.code).value_or(None) != "NETWORK":
            break
    return result


async def test_text_is_streamed_and_counted(provider):
    heard = Heard()
    reply = unwrap(await ask(provider, "What is the capital of France?", heard))
    assert "Paris" in reply.output
    assert len(heard) > 1
    assert heard.joined() == reply.output
    assert reply.usage.input_tokens > reply.usage.output_tokens > 0


async def test_a_reply_at_the_token_limit_is_truncated(provider):
    assert (await ask(provider, "Tell a long story.", max_tokens=2)).failure().code == "TRUNCATED"


async def test_a_tool_round_trip(provider):
    question = Message("user", "What is the weather in Paris?")
    asked = unwrap(await ask(provider, [question], tools=[WEATHER]))
    (call,) = asked.tool_calls
    assert (call.name, call.arguments) == ("get_weather", {"city": "Paris"})
    history = [
        question,
        Message("assistant", asked.output, tool_calls=[call]),
        Message("tool", "17 degrees", tool_call_id=call.id),
    ]
    assert "17" in unwrap(await ask(provider, history, tools=[WEATHER])).output


@pytest.mark.parametrize("output", [Verdict, Literal["happy", "sad"], tuple[bool, bool]])
async def test_typed_output_is_enforced_on_the_openai_protocol(url, output):
    async with OpenAIProvider(base_url=f"{url}/v1", api_key="local-model") as provider:
        reply = unwrap(await ask(provider, "I won! What is my mood?", output_schema=msgspec.json.schema(output)))
    assert Draft202012Validator(msgspec.json.schema(output)).is_valid(json.loads(reply.output))


async def test_typed_output_is_asked_for_on_the_anthropic_protocol(url):
    """llama.cpp does not enforce the schema here, and the model is too small to follow it unaided."""
    history = [
        Message("user", "I lost. What is my mood?"),
        Message("assistant", '{"mood": "sad", "sure": true}'),
        Message("user", "I won! What is my mood?"),
    ]
    async with AnthropicProvider(base_url=url, api_key="local-model") as provider:
        reply = unwrap(await ask(provider, history, output_schema=msgspec.json.schema(Verdict)))
    assert msgspec.json.decode(reply.output, type=Verdict).mood in ("happy", "sad")


class Forecast(TypedDict):
    degrees: int


@pytest.mark.timeout(600)  # real inference, perhaps on a shared core
async def test_a_tool_runs_before_a_typed_output(url):
    cities = []

    def get_weather(city: str):
        """Get the current weather in a city."""
        cities.append(city)
        return "17 degrees"

    settings = {"prompt": "Use get_weather to find the weather in Paris.", "output": Forecast}
    flow = using(get_weather, model=f"local:{ALIAS}", options={"temperature": 0, "max_tokens": 80}, **settings)
    async with (
        OpenAIProvider(base_url=f"{url}/v1", api_key="local-model") as provider,
        open_runtime(":memory:", providers={"local": provider}) as runtime,
    ):
        result = await run(flow, runtime=runtime)
    assert (cities, result.state["out"]) == (["Paris"], [{"degrees": 17}])
