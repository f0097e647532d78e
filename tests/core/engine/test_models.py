"""A live call: the reply's stored form, failures and prices."""

import enum
from dataclasses import dataclass
from datetime import date

import anyio
import pydantic
import pytest
from pyrsistent import pmap, pvector

from open_scaffold.domain.errors import ConfigError, ProviderError
from open_scaffold.domain.messages import Reply, ToolCall
from open_scaffold.domain.usage import Usage
from open_scaffold.engine.models.prices import Price
from open_scaffold.providers import OpenAIProvider
from tests.support.model_caller import Caller, models_on
from tests.support.model_host import model_host


@dataclass
class Note:
    text: str


class Day(pydantic.BaseModel):
    on: date


class Mood(enum.StrEnum):
    GLAD = "glad"


@pytest.fixture
def answering(tmp_path):
    return lambda value, **settings: Caller(models_on(tmp_path, lambda request: value, **settings))


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("a\0\ud800", "a\0\ufffd"),
        (Note("\ud800"), '{"text":"\ufffd"}'),
        (Day(on=date(2030, 1, 2)), '{"on":"2030-01-02"}'),
        (pmap({"a": pvector([1])}), '{"a":[1]}'),
        (Mood.GLAD, '"glad"'),
        (False, "false"),
    ],
    ids=["text", "dataclass", "pydantic", "pyrsistent", "enum", "bool"],
)
async def test_the_output_is_storable_text_streamed_once(answering, output, text):
    call = answering(output)
    assert (await call()).output == text
    assert [piece.delta for piece in call.heard] == [text]


async def test_an_output_with_no_json_form(answering):
    with pytest.raises(ProviderError, match="object has no JSON form") as raised:
        await answering(object())()
    assert raised.value.code == "INVALID_OUTPUT"


async def test_tool_calls_get_distinct_ids_that_are_the_same_on_every_run(answering):
    reply = Reply(tool_calls=[ToolCall("a", {"n": (1, 2)}), ToolCall("b", id="own"), ToolCall("c", id="own")])
    calls = (await answering(reply)()).tool_calls
    assert (calls[0].arguments, calls[1].id, len({call.id for call in calls})) == ({"n": [1, 2]}, "own", 3)
    assert (await answering(reply)()).tool_calls == calls
    assert (await answering(reply)("Another turn")).tool_calls[0].id != calls[0].id


async def test_a_provider_that_raises_gives_a_typed_error(tmp_path):
    class Broken:
        async def complete(self, request, stream):
            raise ExceptionGroup("tasks", [KeyError("x")])

    with pytest.raises(ProviderError, match="KeyError") as raised:
        await Caller(models_on(tmp_path, providers={"test": Broken()}))()
    assert isinstance(raised.value.__cause__, KeyError)


async def test_a_timeout_is_retryable(tmp_path):
    with pytest.raises(ProviderError) as raised:
        await Caller(models_on(tmp_path, lambda request: anyio.sleep_forever()))(timeout=0.01)
    assert (raised.value.code, raised.value.retryable) == ("TIMEOUT", True)


async def test_a_failing_recorder_loses_no_reply(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert (await Caller(models_on(tmp_path / "file", lambda request: "Hi"))()).output == "Hi"
    assert "was not recorded" in caplog.text


async def test_listed_prices(answering):
    call = answering(Reply("Hi", usage=Usage(1_000_000, 1_000_000)))
    assert (await call(model="openai:gpt-5-mini")).usage.usd == pytest.approx(2.25)
    assert (await call(model="glm:glm-4.7")).usage.usd > 0
    assert (await call(model="openai:smollm2-360m")).usage.usd is None


async def test_own_prices_by_whole_model_then_prefix(answering):
    prices = {"openai": Price(input=1, output=0), "openai:big": Price(input=1, output=10, cache_read=0.5)}
    call = answering(Reply("Hi", usage=Usage(4_000_000, 1_000_000, None, 2_000_000, 1_000_000)), prices=prices)
    assert (await call(model="openai:gpt-5-mini")).usage.usd == 4
    assert (await call(model="openai:big")).usage.usd == 13


async def test_a_failed_turn_is_priced(tmp_path):
    def cut(request):
        raise ProviderError("TRUNCATED", details={"usage": {"outputTokens": 1_000_000}})

    with pytest.raises(ProviderError) as raised:
        await Caller(models_on(tmp_path, cut, prices={"test": Price(input=0, output=3)}))()
    assert raised.value.details["usage"]["usd"] == 3


async def test_a_dollar_budget_needs_a_price_or_a_reported_cost(answering):
    assert (await answering(Reply("Hi", usage=Usage(usd=0.5)))(needs_price=True)).usage.usd == 0.5
    with pytest.raises(ConfigError) as raised:
        await answering(Reply("Hi", usage=Usage(1, 1)))(needs_price=True)
    assert raised.value.code == "UNPRICED_MODEL"


async def test_an_unpriced_hosted_model_is_refused_before_the_call(tmp_path):
    with model_host() as host, pytest.raises(ConfigError, match="prices="):
        provider = OpenAIProvider(api_key="test", base_url=host.url)
        await Caller(models_on(tmp_path, providers={"test": provider}))(needs_price=True)
    assert host.requests == []


def test_wrong_settings_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'playback'"):
        models_on(tmp_path, mode="play")
    with pytest.raises(ConfigError, match="must be a Limit"):
        models_on(tmp_path, limits={"test": 3})
    with pytest.raises(ConfigError, match="output must be 0 or more"):
        Price(input=1, output=-1)
