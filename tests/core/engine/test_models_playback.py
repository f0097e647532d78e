import itertools

import pytest

from open_scaffold.domain.errors import BudgetExceeded, RecordingNotFound
from open_scaffold.domain.messages import Image, Message, Reply, StreamChunk, Text, ToolActivity, ToolCall
from open_scaffold.domain.transcripts import prompt_excerpt
from tests.support.model_caller import Caller, models_on
from tests.support.model_calls import WEATHER, request


@pytest.fixture
def session(tmp_path):
    """Its model counts. In playback there is none."""
    numbers = itertools.count(1)
    return lambda mode: Caller(models_on(tmp_path, None if mode == "playback" else lambda _: next(numbers), mode=mode))


async def outputs(call, times):
    return [(await call()).output for _ in range(times)]


async def test_one_prompt_sent_three_times_plays_the_latest_take_in_order(session):
    await outputs(session("live"), 4)
    await outputs(session("live"), 3)
    playback = session("playback")
    assert await outputs(playback, 3) == ["5", "6", "7"]
    with pytest.raises(RecordingNotFound, match="recorded 3 time"):
        await playback()


async def test_auto_adds_what_it_lacks_to_the_same_take(session):
    first = session("auto")
    first.calls = 100
    assert await outputs(first, 2) == ["1", "2"]
    assert await outputs(session("auto"), 4) == ["1", "2", "3", "4"]
    assert await outputs(session("playback"), 4) == ["1", "2", "3", "4"]


@pytest.mark.parametrize("ending", [[], [ToolActivity(ToolCall("Read"), "ok"), "Done", Reply("Done")]])
async def test_playback_streams_the_same(tmp_path, ending):
    live = Caller(models_on(tmp_path, lambda _: iter([StreamChunk("thinking", "Hm"), "Hel", "lo", *ending])))
    playback = Caller(models_on(tmp_path, mode="playback"))
    assert await live() == await playback()
    assert playback.heard == [live.heard[0], StreamChunk("text", "Hello"), *live.heard[3:]]


async def test_playback_checks_the_budget(session):
    async def admit():
        raise BudgetExceeded("Spent")

    await session("live")()
    with pytest.raises(BudgetExceeded):
        await session("playback")(admit=admit)


@pytest.mark.parametrize("before", ["", "long " * 5000], ids=["short", "long"])
async def test_a_miss_shows_the_nearest_prompt_as_a_diff(session, before):
    await session("live")("Something else altogether")
    await session("live")(f"{before}Write about otters.")
    with pytest.raises(RecordingNotFound, match=r"\n-.*Write about otters.\n\+.*Write about beavers.") as raised:
        await session("playback")(f"{before}Write about beavers.")
    assert len(raised.value.message) < 1000


async def test_a_miss_with_the_same_text_names_what_else_may_differ(session):
    await session("live")()
    with pytest.raises(RecordingNotFound, match="options"):
        await session("playback")(options={"temperature": 1})


async def test_the_key_follows_what_decides_a_reply_and_no_secret(session, tmp_path):
    async def key(**fields):
        call = session("live")
        await call(**fields)
        return call.key

    changes = [{}, {"model": "test:b"}, {"system": "S"}, {"tools": [WEATHER]}, {"output_schema": {}}, {"prompt": "B"}]
    changes.append({"options": {"max_tokens": 1}})
    assert len({await key(**change) for change in changes}) == len(changes)
    assert await key(options={"a": 1, "b": 2}) == await key(options={"b": 2, "a": 1}, agent="renamed")
    assert await key(options={"extra_headers": {"x": "hidden"}, "api_key": "hidden"}) == await key()
    assert not any("hidden" in file.read_text() for file in tmp_path.rglob("*.json"))


async def test_keys_do_not_change_between_releases(session):
    call = session("live")
    await call(system="Be brief.", options={"temperature": 0}, tools=[WEATHER])
    assert call.key == "f5e2cd5db3670d01"


def test_an_excerpt_keeps_the_end():
    messages = [
        Message("user", [Text("See"), Image("data:image/png;base64,AAAA")]),
        Message("assistant", "", [ToolCall("look", {"at": ["a", 1]})]),
    ]
    sent = request(messages, system="Be brief.")
    assert prompt_excerpt(sent, 500) == "[system]\nBe brief.\n[user]\nSee\n<image>\n[assistant]\n-> look({at: [a, 1]})"
    assert prompt_excerpt(sent, 8) == "…[a, 1]})"
