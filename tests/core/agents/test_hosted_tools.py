"""Whole workflows through the real providers: on recorded replies, and on a live local model."""

from datetime import timedelta

import anyio
import pytest

from open_scaffold import AgentError, Image, Message, Price, Text, open_runtime, resume, run, tool
from open_scaffold.providers import AnthropicProvider, OpenAIProvider
from open_scaffold_testing import ManualClock
from tests.core.agents.parts import using
from tests.support.flows import payloads
from tests.support.local_model import ALIAS, local_model
from tests.support.model_host import model_host, recorded

CLAUDE, GPT = "anthropic:claude-haiku-4-5", "openai:gpt-4o"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def host():
    with model_host() as host:
        yield host


@pytest.fixture(scope="module")
def local_url():
    with local_model() as url:
        yield url


def runtime_on(url, database=":memory:", **settings):
    providers = {
        "anthropic": AnthropicProvider(base_url=url, api_key="local"),
        "openai": OpenAIProvider(base_url=f"{url}/v1", api_key="local"),
    }
    return open_runtime(database, providers=providers, **settings)


async def test_anthropic_arguments_that_came_in_pieces(host):
    async def get_weather(location: str, units: str):
        host.answer(recorded("anthropic/text.sse"))
        return [f"68 {units} in {location}", Image.from_bytes(b"map")]

    host.answer(recorded("anthropic/tool_use.sse"))
    question = Message("user", [Text("And here?"), Image.from_bytes(b"photo")])
    async with runtime_on(host.url) as runtime:
        result = await run(using(get_weather, model=CLAUDE, prompt=lambda state: [question]), runtime=runtime)
    shown, asked, answered = host.sent["messages"]
    (told,) = answered["content"]
    assert (told["tool_use_id"], told["content"][0]["text"]) == (asked["content"][0]["id"], "68 f in San Francisco, CA")
    assert [shown["content"][1]["type"], told["content"][1]["type"]] == ["image", "image"]
    assert (result.state["out"], result.usage.usd > 0) == (["Hello"], True)


async def test_the_users_own_price_wins_over_the_hosts_list(host):
    host.answer(recorded("anthropic/text.sse"))
    async with runtime_on(host.url, prices={"anthropic": Price(input=1000, output=0)}) as runtime:
        assert (await run(using(model=CLAUDE), runtime=runtime)).usage.usd == pytest.approx(0.01)


async def test_a_minute_of_overload_is_waited_out(host):
    class Hurried(ManualClock):
        async def sleep_until(self, when):
            self.move_to(max(when, self.now()))
            await anyio.lowlevel.checkpoint()

    clock = Hurried()
    over = clock.now() + timedelta(minutes=1)
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    host.script = lambda _: (overloaded, 529) if clock.now() < over else recorded("anthropic/text.sse")
    async with runtime_on(host.url, clock=clock) as runtime:
        assert (await run(using(model=CLAUDE), runtime=runtime)).state["out"] == ["Hello"]
    assert 4 < len(host.requests) <= 9


async def test_anthropic_parallel_calls_with_no_arguments(host):
    names = iter(["Charles", "Sammy"])

    async def pelican_name_generator():
        host.answer(recorded("anthropic/text.sse"))
        return next(names)

    host.answer(recorded("anthropic/parallel_tool_use.sse"))
    async with runtime_on(host.url) as runtime:
        await run(using(pelican_name_generator, model=CLAUDE), runtime=runtime)
    _, asked, answered = host.sent["messages"]
    assert [block["tool_use_id"] for block in answered["content"]] == [block["id"] for block in asked["content"]]
    assert list(names) == []


async def test_signed_thinking_goes_back_unchanged_after_an_approval_in_a_new_runtime(host, tmp_path):
    flow = using(tool(lambda: "0.32a0", name="fixed_version", approval=True), model=CLAUDE)
    host.answer(stream := recorded("anthropic/thinking_then_tool_use.sse"))
    async with runtime_on(host.url, tmp_path / "db") as runtime:
        await run(flow, runtime=runtime, session_id="s")
        thought = "".join(each.delta for each in await payloads(runtime, "s", "thinking:delta"))
    host.answer(recorded("anthropic/text.sse"))
    async with runtime_on(host.url, tmp_path / "db") as runtime:
        await runtime.sessions.respond("s", True)
        assert (await resume(flow, "s", runtime=runtime)).state["out"] == ["Hello"]
    block = host.sent["messages"][1]["content"][0]
    assert (block["type"], block["thinking"], len(host.requests)) == ("thinking", thought, 2)
    assert f'"signature":"{block["signature"]}"'.encode() in stream


async def test_arguments_cut_off_at_the_token_limit_never_reach_the_tool(host):
    made = []

    def make_file(filename: str, lines_of_text: list[str]):
        made.append(filename)

    flow = using(make_file, model=CLAUDE)
    host.answer(recorded("anthropic/max_tokens_in_tool_input.sse") + b"\n\n")
    async with runtime_on(host.url) as runtime:
        with pytest.raises(AgentError) as failure:
            await run(flow, runtime=runtime, session_id="s")
        assert (failure.value.code, len(host.requests)) == ("TRUNCATED", 1)
        assert (await runtime.sessions.get("s")).usage.output_tokens > 0
        host.answer(recorded("anthropic/text.sse"))
        assert (await resume(flow, "s", runtime=runtime)).state["out"] == ["Hello"]
    assert made == []


async def test_openai_parallel_calls_of_which_one_fails(host):
    async def weather(city: str, country: str, units: str):
        host.answer(recorded("openai/text.sse"))
        return {"city": city, "degrees": 9}

    async def get_stock_price(ticker: str, exchange: str):
        raise LookupError(f"{exchange} is closed")

    host.answer(recorded("openai/parallel_tool_calls.sse"))
    async with runtime_on(host.url) as runtime:
        result = await run(using(tool(weather, name="GetWeatherArgs"), get_stock_price, model=GPT), runtime=runtime)
    _, asked, first, second = host.sent["messages"]
    assert [first["tool_call_id"], second["tool_call_id"]] == [each["id"] for each in asked["tool_calls"]]
    assert first["content"] == '{"city":"Edinburgh","degrees":9}'
    assert "NASDAQ is closed" in second["content"]
    assert result.state["out"] == ["The capital of the UK is London."]


@pytest.mark.xdist_group("model")
@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
async def test_a_live_tool_round_trip(local_url, protocol):
    cities = []

    def get_weather(city: str):
        """Get the current weather in a city."""
        cities.append(city)
        return "17 degrees"

    settings = {"prompt": "Use get_weather to find the weather in Paris."}
    settings["options"] = {"temperature": 0, "max_tokens": 60}
    async with runtime_on(local_url) as runtime:
        result = await run(using(get_weather, model=f"{protocol}:{ALIAS}", max_turns=2, **settings), runtime=runtime)
    assert (cities, "17" in result.state["out"][0], result.usage.tokens > 0) == (["Paris"], True, True)
