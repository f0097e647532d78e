"""Recordings play although a new id or date is in each run's requests."""

import json
import re
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from open_scaffold import ConfigError, RecordingNotFound, agent, assign, open_runtime, run, workflow
from open_scaffold.domain.messages import Image, Message, ModelRequest, Text
from open_scaffold.engine.machine.histories import ChangedMessages
from open_scaffold.engine.models.ignored_text import IgnoredText
from open_scaffold.providers import FunctionProvider, Reply, ToolCall

UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
PATTERNS = [UUID, re.compile(r"\d{4}-\d\d-\d\d")]


def desk(today="2030-05-01", status="open"):
    def open_ticket() -> dict:
        """Open a ticket."""
        return {"id": str(uuid.uuid4()), "status": status}

    clerk = agent(
        "clerk", model="test:m", system=f"It is {today}.", prompt="Help.", tools=[open_ticket], update=assign("reply")
    )
    return workflow("desk", initial_state={"reply": ""}, agent=clerk)


def model(request):
    if request.messages[-1].role != "tool":
        return Reply(tool_calls=[ToolCall("open_ticket")])
    return f"{request.system} Ticket {json.loads(request.messages[-1].text)['id']}"


async def reply_of(flow, database=":memory:", **options):
    async with open_runtime(database, providers={"test": FunctionProvider(model)}, **options) as runtime:
        return (await run(flow, runtime=runtime)).state["reply"]


def files(folder):
    return {path.name: json.loads(path.read_bytes()) for path in folder.glob("*.json")}


@pytest.mark.parametrize("place", ["database", "recordings"])
async def test_a_run_with_other_ids_and_dates_plays_and_the_model_saw_the_real_ones(place, tmp_path):
    options = {place: tmp_path / "kept", "ignore_in_recordings": PATTERNS}
    recorded = await reply_of(desk(), **options)
    assert re.fullmatch(f"It is 2030-05-01. Ticket {UUID}", recorded)
    for mode in ("playback", "auto"):
        assert await reply_of(desk("2031-01-01"), mode=mode, **options) == recorded

    with pytest.raises(RecordingNotFound) as missed:
        await reply_of(desk(status="closed"), mode="playback", **options)
    changed = [line for line in missed.value.message.splitlines() if re.match(r"[-+][^-+]", line)]
    assert [json.loads(line[1:]) for line in changed] == [
        {"id": "<ignored>", "status": "open"},
        {"id": "<ignored>", "status": "closed"},
    ]


async def test_without_the_setting_a_new_id_misses(tmp_path):
    await reply_of(desk(), recordings=tmp_path)
    with pytest.raises(RecordingNotFound):
        await reply_of(desk(), recordings=tmp_path, mode="playback")


async def test_recording_again_keeps_each_files_name_and_prompt(tmp_path):
    for name, today in {"one": "2030-05-01", "two": "2031-01-01"}.items():
        await reply_of(desk(today), recordings=tmp_path / name, ignore_in_recordings=PATTERNS)
    one, two = ({key: file["prompt"] for key, file in files(tmp_path / name).items()} for name in ("one", "two"))
    assert len(one) == 2
    assert one == two


async def test_a_request_that_matches_no_pattern_keeps_its_key(tmp_path):
    await reply_of(desk(), recordings=tmp_path / "unset")
    await reply_of(desk(), recordings=tmp_path / "set", ignore_in_recordings=[UUID])
    assert len(files(tmp_path / "unset").keys() & files(tmp_path / "set").keys()) == 1


def masked(content, patterns):
    request = ModelRequest(agent="a", model="test:m", messages=[Message("user", content)])
    return IgnoredText(patterns).masked(request, ChangedMessages()).messages[0].content


def test_text_parts_are_masked_and_images_are_not():
    image = Image("https://example.com/7.png")
    assert masked([Text("7 of 12"), image], [r"\d+"]) == [Text("<ignored> of <ignored>"), image]


@given(st.uuids(), st.permutations([UUID, r"\d+", "ignored"]))
def test_patterns_that_overlap_give_one_placeholder_in_any_order(id, patterns):
    assert masked(f"{id} is new", patterns) == "<ignored> is new"


@pytest.mark.parametrize(
    ("patterns", "words"),
    [
        (r"\d+", "takes a list"),
        (re.compile(r"\d+"), "takes a list"),
        (["order-("], r"'order-\(', which is no regular expression: missing \)"),
        ([r"\d*"], "matches empty text"),
        ([""], "matches empty text"),
        ([7], "not text"),
        ([re.compile(b"x")], "not text"),
    ],
)
async def test_a_bad_pattern_is_refused_before_a_database_is_made(patterns, words, tmp_path):
    with pytest.raises(ConfigError, match=f"ignore_in_recordings.*{words}"):
        await reply_of(desk(), tmp_path / "a.db", ignore_in_recordings=patterns)
    assert list(tmp_path.iterdir()) == []
