"""Falling back between Anthropic and OpenAI, on loopback hosts, in the middle of a tool loop."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest

from open_scaffold import Budget, BudgetExceeded, Price, open_runtime, run
from open_scaffold.providers import AnthropicProvider, OpenAIResponsesProvider
from open_scaffold_testing import check_every_prefix
from tests.core.agents.parts import using
from tests.support.anthropic_host import is_valid_request, reply_of
from tests.support.flows import names, payloads, scripted
from tests.support.model_host import events, model_host
from tests.support.openai_host import assert_fits_the_sdk, response, said

CLAUDE, GPT = "anthropic:claude-haiku-4-5", "openai:gpt-5"
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
PRICES = {CLAUDE: Price(input=0, output=1e6), GPT: Price(input=0, output=1e8)}


def claude(body):
    """It breaks off in the second turn."""
    turn = json.dumps(body).count('"tool_result"')
    if turn == 1:
        return events(
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Half a"}},
            {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
        )
    if turn == 3:
        return reply_of({"type": "text", "text": "Done"})
    thought = {"type": "thinking", "thinking": "Hm.", "signature": f"signed-{turn}"}
    return reply_of(
        thought, {"type": "tool_use", "id": f"toolu_{turn}", "name": "pay", "input": {"n": turn}}, stop="tool_use"
    )


def gpt(body):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    paying = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "pay", "arguments": '{"n":1}'}
    return response(thought, said("Paying."), paying)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def other():
    with model_host() as other:
        yield other


@asynccontextmanager
async def both(host, other, **settings):
    host.script, other.script = claude, gpt
    async with (
        AnthropicProvider(api_key="test-key-123", base_url=host.url) as anthropic,
        OpenAIResponsesProvider(api_key="test-key-123", base_url=other.url) as openai,
        open_runtime(
            ":memory:", providers={"anthropic": anthropic, "openai": openai}, prices=PRICES, **settings
        ) as runtime,
    ):
        yield runtime


def paying(paid):
    async def pay(n: int):
        paid.append(n)

    return using(pay, model=[CLAUDE, GPT], options={CLAUDE: THINKING})


async def test_there_and_back_with_signed_thinking_and_then_from_recordings(host, other, tmp_path):
    async with both(host, other, recordings=tmp_path) as runtime:
        result = await run(paying(paid := []), runtime=runtime, session_id="s")
        deltas = await payloads(runtime, "s", "text:delta")
    assert (paid, result.state["out"], result.usage.usd) == ([0, 1, 2], ["Done"], pytest.approx(3 * 7 + 500))
    assert [(each.turn, each.attempt, each.delta) for each in deltas] == [
        (2, 1, "Half a"),
        (2, 2, "Paying."),
        (4, 1, "Done"),
    ]
    (second,) = other.requests
    assert_fits_the_sdk(second)
    assert "signed" not in str(second.json) and "Half" not in str(second.json)
    assert [item["call_id"] for item in second.json["input"] if "call_id" in item] == ["toolu_0"] * 2
    assert all(is_valid_request(sent.json) and sent.json["thinking"] for sent in host.requests)
    assert "signed-0" in str(host.sent) and "signed-2" in str(host.sent) and "sealed" not in str(host.sent)

    async with both(host, other, recordings=tmp_path, mode="playback") as runtime:
        assert (await run(paying([]), runtime=runtime)).state == result.state
    assert (len(host.requests), len(other.requests)) == (4, 1)


async def test_from_every_prefix(host, other):
    async with both(host, other) as runtime:
        for fork in await check_every_prefix(paying([]), runtime=runtime):
            assert fork.usage.usd == pytest.approx(521)


async def test_a_spent_budget_does_not_fall_back(host, other):
    async with both(host, other) as runtime:
        with pytest.raises(BudgetExceeded):
            await run(paying([]), runtime=runtime, session_id="s", budget=Budget(usd=1))
        assert "agent:retried" not in await names(runtime, "s")
    assert (len(host.requests), other.requests) == (1, [])


async def test_an_abort_does_not_fall_back():
    asked = []

    async def model(request):
        asked.append(request.model)
        await runtime.sessions.abort("s", "Enough.")
        await anyio.sleep_forever()

    async with scripted(model) as runtime:
        result = await run(using(model=["fake:a", "fake:b"]), runtime=runtime, session_id="s")
    assert (result.status, asked) == ("aborted", ["fake:a"])
