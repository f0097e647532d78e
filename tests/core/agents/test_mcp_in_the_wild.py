"""What real MCP servers and their networks do."""

import re
import shutil
import threading
from pathlib import Path

import pytest

from open_scaffold import AgentError, File, Image, RecordingNotFound, Retry, Text, mcp, run
from tests.core.agents.parts import Script, SkippingClock, call, using
from tests.core.agents.planned_mcp_server import RICH_RESULTS, listed, planned, rich, text
from tests.support.flows import scripted

pytestmark = pytest.mark.filterwarnings("ignore:Async generator '(httpcore2|httpx2):ResourceWarning")
FORMAT_1_RECORDINGS = Path(__file__).with_name("mcp_recordings")
"""Made by the first release, of `rich(instructions="Be kind.")` and a model that calls each tool."""


async def after(server, *turns, **settings):
    async with scripted(model := Script(*turns), clock=SkippingClock()) as runtime:
        await run(using(server, **settings), runtime=runtime)
    return model


def offered(request):
    return [each.name for each in request.tools]


async def test_110_calls_are_in_flight_at_once():
    together = threading.Barrier(110, timeout=25)

    def slow(name):
        together.wait()
        return {"content": [text("done")]}

    with planned({None: listed("slow")}, slow, changes=True) as (url, seen):
        model = await after(mcp(url), [call("slow")] * 110)
    assert (model.told, seen["tools/list"]) == (["done"] * 110, 2)


async def test_a_socket_that_drops_fails_only_its_own_call():
    slow_began, retried = threading.Event(), threading.Event()
    drops = ["drop"]

    def before(method, name):
        if name == "slow":
            slow_began.set()
            retried.wait(30)
        elif name == "flaky":
            slow_began.wait(30)
            return drops.pop() if drops else retried.set()
        return None

    with planned({None: listed("slow", "flaky")}, before=before) as (url, seen):
        model = await after(mcp(url, retry=Retry()), [call("slow"), call("flaky")])
    assert (model.told, seen["tools/call"], seen["initialize"]) == (["ran slow", "ran flaky"], 3, 1)


async def test_a_call_that_was_cut_off_is_not_repeated_unasked():
    with planned({None: listed("pay", "look")}, before=lambda _, name: name == "pay" and "drop") as (url, seen):
        model = await after(mcp(url), call("pay"), call("look"))
    assert "may or may not have taken effect" in model.told[0]
    assert (model.told[1], seen["tools/call"], seen["initialize"]) == ("ran look", 2, 1)


@pytest.mark.parametrize("limited", ["initialize", "tools/list", "tools/call"])
async def test_a_429_is_waited_out(limited):
    refusals = [(429, {"retry-after": "0"})] * 2
    with planned({None: listed("a")}, before=lambda m, _: m == limited and refusals and refusals.pop()) as (url, seen):
        assert ((await after(mcp(url), call("a"))).told, seen[limited]) == (["ran a"], 3)


@pytest.mark.parametrize(
    ("status", "wait", "retry", "sent"),
    [(429, "0", None, 6), (429, "3600", None, 1), (503, "0", None, 1), (503, "0", Retry(), 3), (401, "0", Retry(), 1)],
)
async def test_a_lasting_refusal_is_told_with_its_status(status, wait, retry, sent):
    with planned({None: listed("a")}, before=lambda _, name: name and (status, {"retry-after": wait})) as (url, seen):
        (told,) = (await after(mcp(url, retry=retry), call("a"))).told
    assert (f"HTTP status {status}" in told, seen["tools/call"]) == (True, sent)


@pytest.mark.parametrize(
    "pages",
    [
        {None: listed("a", nextCursor=""), "": listed("b")},
        dict.fromkeys([None, ""], listed("a", "b", nextCursor="")),
        {None: listed("a", "b", nextCursor="")},
    ],
    ids=["leads on", "starts over", "is refused"],
)
async def test_an_empty_cursor(pages):
    with planned(pages) as (url, _):
        assert offered((await after(mcp(url))).requests[0]) == ["a", "b"]


@pytest.mark.parametrize("prefix", ["", "p" * 70])
async def test_names_that_become_alike_can_each_be_called(prefix):
    names = ["a.b", "a/b", "a_b", "x" * 64 + "1", "x" * 64 + "2", "c.d"]
    with planned(pages := {None: listed(*names)}) as (url, _):
        shown = offered((await after(mcp(url, prefix=prefix))).requests[0])
        pages[None] = listed(*reversed(names))
        model = await after(mcp(url, prefix=prefix), [call(name) for name in shown])
    assert model.told == [f"ran {name}" for name in names]
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in shown)
    assert prefix or (shown[2], shown[5]) == ("a_b", "c_d")


async def test_a_name_that_two_servers_have_asks_for_a_prefix():
    with planned({None: listed("a")}) as (url, _), planned({None: listed("a")}) as (other, _):
        async with scripted(Script()) as runtime:
            with pytest.raises(AgentError, match=r"two tools named 'a'.*prefix="):
                await run(using(mcp(url), mcp(other)), runtime=runtime)


async def test_a_changed_list_reaches_the_next_turn_though_no_word_of_it_has_come():
    pages = {None: listed("enable")}

    def enable(name):
        pages[None] = listed("metrics")
        return {"content": [text(f"ran {name}")]}

    with planned(pages, enable, changes=True) as (url, _):
        model = await after(mcp(url, approval={"enable": False}), call("enable"), call("metrics"))
    assert [offered(each) for each in model.requests] == [["enable"], ["metrics"], ["metrics"]]
    assert model.told == ["ran enable", "ran metrics"]


async def test_the_last_list_serves_when_a_newer_one_is_refused(caplog):
    pages = {None: listed("a")}
    with planned(pages, lambda _: pages.clear() or {"content": [text("ran")]}, changes=True) as (url, _):
        assert (await after(mcp(url), call("a"), call("a"))).told == ["ran", "ran"]
    assert "the last list is used" in caplog.text


async def test_a_servers_instructions_follow_the_system_prompt_once():
    with rich(instructions="Be kind.") as (url, _):
        told = await after(mcp(url, prefix="shop_"), system="Sell.")
        declined = await after(mcp(url, instructions=False), system="Sell.")
        unused = await after(mcp(url, tools=[]), system="Sell.")
    assert re.fullmatch(r"Sell\.\n\n.*'shop_'.*:\nBe kind\.", told.requests[0].system)
    assert declined.requests[0].system == unused.requests[0].system == "Sell."


async def test_data_and_attachments_reach_the_model():
    with rich() as (url, _):
        summary, picture, report, sound, archive, chart = (await after(mcp(url), list(map(call, RICH_RESULTS)))).told
    image = Image("data:image/png;base64,AAAA")
    assert summary == '1 row\n[Structured content: {"rows":[{"title":"kettle"}]}]'
    assert picture == [Text("Here."), Text("[Embedded resource: file:///a.png]"), image]
    assert report[1] == File("data:application/pdf;base64,AAAA", "application/pdf", "Q3 report.pdf")
    assert [part.media_type for part in sound if isinstance(part, File)] == ["audio/wav", "audio/mpeg"]
    assert archive.startswith("[Left out: resource")
    assert chart == [image, Text('[Structured content: {"n":2}]')]


async def test_data_that_the_text_already_holds_is_not_sent_twice():
    cases = {
        "object": (['{\n  "b": 2,\n  "a": 1\n}'], {"a": 1, "b": 2}),
        "number": (["3"], {"result": 3}),
        "words": (["No JSON."], {"content": "No JSON."}),
        "items": (["a", '{"n": 1}'], {"result": ["a", {"n": 1}]}),
    }
    results = {name: {"content": [*map(text, said)], "structuredContent": data} for name, (said, data) in cases.items()}
    with planned({None: listed(*results)}, results.get) as (url, _):
        model = await after(mcp(url), list(map(call, results)))
    assert model.told == ["\n".join(said) for said, _ in cases.values()]


@pytest.mark.parametrize("mode", ["playback", "auto"])
async def test_recordings_of_format_1_still_play(mode, tmp_path):
    recordings = shutil.copytree(FORMAT_1_RECORDINGS, tmp_path / "recordings")
    with rich(instructions="Be kind.") as (url, seen):
        async with scripted(model := Script(), mode=mode, recordings=recordings) as runtime:
            result = await run(using(mcp(url)), runtime=runtime)
    assert (result.state["out"], model.requests, seen["tools/call"]) == (["Done"], [], len(RICH_RESULTS))


async def test_a_new_recording_plays_until_the_instructions_change(tmp_path):
    async def once(mode, instructions):
        with rich(instructions=instructions) as (url, _):
            async with scripted(model := Script(call("summary")), mode=mode, recordings=tmp_path) as runtime:
                await run(using(mcp(url)), runtime=runtime)
        return len(model.requests)

    assert [await once("auto", "Be kind."), await once("playback", "Be kind.")] == [2, 0]
    with pytest.raises((AgentError, RecordingNotFound), match="No recorded reply"):
        await once("playback", "Be brief.")
