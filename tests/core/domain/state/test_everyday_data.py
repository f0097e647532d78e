"""Values that programs really hold: they are kept, or converted where nothing is lost."""

import copy
import json
from collections import defaultdict, deque
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import numpy as np
import pandas as pd
import pytest
from pydantic_ai import messages as ai

from open_scaffold import StateError, phase, produce, workflow
from open_scaffold.domain.state import dump_state, freeze, load_state, pack, to_json, unpack
from open_scaffold.domain.values import load_value, plain, store_value

FRAME = pd.DataFrame({"city": ["Oslo", None], "heat": [1.5, np.nan], "day": pd.to_datetime(["2030-01-31", None])})


@pytest.mark.parametrize(
    ("value", "declared"),
    [
        (np.int64(1), int),
        (np.uint8(1), int | None),
        (np.int32(1), Literal[1, 2]),
        (np.float32(0.5), float),
        (np.float64(0.5), str | float),
        (np.bool_(True), bool),
        (np.bool_(True), int | bool),
        (np.str_("a"), Literal["a"]),
    ],
)
def test_a_numpy_scalar_becomes_the_builtin_that_equals_it(value, declared):
    written = produce({"x": None}, lambda draft: draft.update(x=value))[0]["x"]
    result = load_value(*store_value(value, declared, (), ""), declared, (), "")
    for stored in (to_json(value, declared), result, unpack(*pack(value, ()), ()), written):
        assert (type(stored), stored) == (type(value.item()), value)


@pytest.mark.parametrize("value", [np.float32("nan"), np.datetime64(1, "ns"), np.timedelta64(1, "ns"), np.complex64(1)])
def test_a_numpy_scalar_that_would_change_is_refused(value):
    with pytest.raises(StateError):
        to_json(value)


@pytest.mark.parametrize("store", [to_json, lambda value: pack(value, ())])
@pytest.mark.parametrize("value", [np.arange(3), pd.Series([1, 2]), FRAME])
def test_the_advice_for_an_array_or_a_table_works(store, value):
    with pytest.raises(StateError) as refused:
        store(value)
    advice = refused.value.message.split("`")[1]
    assert store(eval(f"frame{advice}" if advice.startswith(".") else advice, {"json": json, "frame": value}))


def test_a_refusal_advises_only_a_declaration_that_works():
    with pytest.raises(StateError, match="Declare a field of type datetime"):
        to_json(FRAME.day[0])
    assert to_json(FRAME.day[0], datetime) == "2030-01-31T00:00:00"
    assert unpack(*pack([FRAME.day[0], pd.Timedelta("1h")], ()), ()) == [FRAME.day[0], pd.Timedelta("1h")]
    for lossy in (pd.Timestamp(1), pd.NaT):
        with pytest.raises(StateError):
            to_json(lossy, datetime)
    with pytest.raises(StateError, match=r"deque cannot be stored\. Convert it"):
        to_json(deque())


ROWS = [{"city": "Oslo", "heat": 1.5, "day": "2030-01-31T00:00:00"}, {"city": None, "heat": None, "day": None}]


@pytest.mark.parametrize(
    ("result", "told"),
    [
        (FRAME, ROWS),
        (FRAME.to_dict("records"), ROWS),
        (FRAME.convert_dtypes(), ROWS),
        (FRAME.groupby("city")[["heat"]].sum(), [{"city": "Oslo", "heat": 1.5}]),
        (FRAME.city.value_counts(), {"Oslo": 1}),
        (np.array([[1, np.nan], [np.inf, 2]]), [[1, None], ["inf", 2]]),
        ({"mean": np.float64("nan"), "n": np.int64(0), np.int64(1): 1}, {"mean": None, "n": 0, "1": 1}),
    ],
)
def test_a_table_from_a_tool_keeps_its_gaps(result, told):
    assert plain(result, "the result", gaps=True) == told


@dataclass
class Tally:
    groups: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    nested: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(int)))
    counts: defaultdict[str, int] = field(default_factory=dict)
    ordinary: dict[str, int] = field(default_factory=dict)


def test_a_defaultdict_stays_one_also_after_a_restart():
    def count(draft):
        draft.groups["a"].append(1)
        draft.nested["a"]["b"] += 1
        draft.nested["a"][str(len(draft.groups["a"]))] += 1
        draft.counts["a"] += 1

    live = produce(Tally(), count)[0]
    for state in (live, load_state(dump_state(live), Tally)):
        state = produce(state, count)[0]
        assert state.groups["missing"] == []
        assert state == Tally({"a": [1, 1]}, {"a": {"b": 2, "1": 1, "2": 1}}, {"a": 2})
        assert type(copy.deepcopy(state).groups) is defaultdict
    with pytest.raises(KeyError):
        produce(live, lambda draft: draft.ordinary["a"])


def test_a_defaultdict_in_a_dict_state_is_warned_of():
    with pytest.warns(UserWarning, match="defaultdict at 'groups'.*setdefault") as warned:
        workflow("w", initial_state={"groups": defaultdict(list)}, phases={"end": phase.terminal()})
    assert warned[0].filename == __file__


@dataclass
class Chat:
    messages: list[ai.ModelMessage] = field(default_factory=list)


def conversation():
    picture = ai.BinaryContent(b"\x89PNG\xff", media_type="application/pdf")
    return [
        ai.ModelRequest(
            [ai.SystemPromptPart("Be brief"), ai.UserPromptPart(["Hi", ai.ImageUrl("https://a.test/a.png"), picture])]
        ),
        ai.ModelResponse([ai.ThinkingPart("Hm", signature="s"), ai.ToolCallPart("add", {"a": 1}, "1")], model_name="m"),
        ai.ModelRequest([ai.ToolReturnPart("add", {"sum": [1]}, "1")]),
        ai.ModelResponse([ai.TextPart("One")]),
    ]


@pytest.mark.parametrize("declared", [Any, list[ai.ModelMessage]])
def test_pydantic_ai_messages_as_an_output(declared):
    messages = conversation()
    stored = json.loads(json.dumps(store_value(messages, declared, (), "the output")))
    assert load_value(*stored, declared, (), "the output") == messages


def test_pydantic_ai_messages_in_state():
    messages = conversation()
    state, _ = produce(freeze(Chat()), lambda draft: draft.messages.extend(messages))
    assert copy.deepcopy(load_state(dump_state(state), Chat)).messages == messages
    changed, patches = produce(state, lambda draft: setattr(draft.messages[-1].parts[0], "content", "Two"))
    assert [patch["path"] for patch in patches] == ["/messages/3"]
    assert [each.messages[-1].parts[0].content for each in (state, changed)] == ["One", "Two"]
    assert produce(state, lambda draft: list(draft.messages))[1] == []
