import copy
import heapq
import json
import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated

import attrs
import msgspec
import pydantic
import pytest
from pyrsistent import PMap, PVector

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.messages import Message, Text, ToolCall
from open_scaffold.domain.state import freeze, produce, thaw
from tests.core.domain.state.kinds import RECORDS, Color, Data, Item, change, filled


def add(path, value):
    return {"op": "add", "path": path, "value": value}


def replace(path, value):
    return {"op": "replace", "path": path, "value": value}


def remove(path):
    return {"op": "remove", "path": path}


def item(name, color="red", notes=()):
    return {"name": name, "color": color, "notes": list(notes)}


def recipe(source):
    return lambda draft: exec(source, globals(), {"d": draft})


@pytest.fixture(params=RECORDS)
def state(request):
    return freeze(request.param(**filled()))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("pass", []),
        ("d.count = 0; d.numbers = [3, 1, 2]; d.best = Item('best'); list(d.items); len(d.pairs); d.log[0].name", []),
        ("d.numbers.append(1); d.numbers.pop()", []),
        ("d.count += 2", [replace("/count", 2)]),
        ("d.score = 1", [replace("/score", 1.0)]),
        ("d.when = '2030-01-01T00:00:00+00:00'", [replace("/when", "2030-01-01T00:00:00Z")]),
        ("d.numbers.append(4)", [add("/numbers/3", 4)]),
        ("d.numbers += [4, 5]", [add("/numbers/3", 4), add("/numbers/4", 5)]),
        ("d.numbers[-1] = 9", [replace("/numbers/2", 9)]),
        ("d.numbers.pop()", [remove("/numbers/2")]),
        ("d.numbers.insert(0, 7)", [add("/numbers/0", 7)]),
        ("d.numbers.clear()", [replace("/numbers", [])]),
        ("d.numbers = [7, 8]", [replace("/numbers", [7, 8])]),
        ("d.items = d.items + [Item('d')]", [add("/items/3", item("d"))]),
        ("d.items = [*d.items, {'name': 'd'}]", [add("/items/3", item("d"))]),
        ("d.items = d.items[-2:]", [remove("/items/0")]),
        ("d.items = [*d.items[1:], Item('d')]", [remove("/items/0"), add("/items/2", item("d"))]),
        ("d.items = [*copy.deepcopy(d.items)[1:], Item('d')]", [remove("/items/0"), add("/items/2", item("d"))]),
        ("d.items = [i for i in d.items if i.name != 'b']", [remove("/items/1")]),
        ("d.items[1].note('y')", [add("/items/1/notes/1", "y")]),
        ("d.items[0].title = 'Z'", [replace("/items/0/name", "z")]),
        ("for i in d.items[1:]: i.color = Color.BLUE", [replace("/items/2/color", "blue")]),
        ("d.items.append(Item('d')); d.items[-1].note('n')", [add("/items/3", item("d", notes="n"))]),
        ("i = d.items.pop(0); i.name = 'z'; d.items.append(i)", [remove("/items/0"), add("/items/2", item("z"))]),
        ("d.best.name = 'top'", [replace("/best/name", "top")]),
        ("d.best = None", [replace("/best", None)]),
        ("d.by_id[3] = Item('three')", [add("/by_id/3", item("three"))]),
        ("del d.by_id[1]", [remove("/by_id/1")]),
        ("d.by_id = {**d.by_id, 3: Item()}", [add("/by_id/3", item(""))]),
        ("d.by_id[1] = d.by_id.pop(1)", [remove("/by_id/1"), add("/by_id/1", item("one"))]),
        ("d.pairs.add((2, 'b'))", [add("/pairs/1", [2, "b"])]),
        ("d.pairs -= {(1, 'a')}", [remove("/pairs/0")]),
        ("d.fixed += (Item('g'),)", [add("/fixed/1", item("g"))]),
        ("d.fixed[0].name = 'g'", [replace("/fixed/0/name", "g")]),
        ("d.extra['c/~']['k'] = (1, 2)", [add("/extra/c~1~0/k", [1, 2])]),
        ("d.extra['a'][0] = True", [replace("/extra/a/0", True)]),
        ("d.extra.setdefault('n', []).append(1)", [add("/extra/n", [1])]),
        ("d.log.append(Item('m'))", [add("/log/1", item("m"))]),
        ("d.log = d.log.append(Item('m'))", [add("/log/1", item("m"))]),
        ("d.log[0].note('n')", [add("/log/0/notes/0", "n")]),
        ("d.index['k'].append(2)", [add("/index/k/1", 2)]),
        ("d.index = d.index.set('j', [])", [add("/index/j", [])]),
        ("del d.index['k']", [remove("/index/k")]),
    ],
)
def test_exact_patches(state, source, expected):
    new, patches = change(state, recipe(source))
    assert json.dumps(patches) == json.dumps(expected)
    assert (new is state) == (not expected)


def test_untouched_parts_are_shared(state):
    new, _ = produce(state, recipe("d.items[0].name = 'z'; d.items.append(Item()); list(d.by_id.values())"))
    assert new.items[1] is state.items[1]
    assert new.items[0].notes is state.items[0].notes
    assert new.by_id is state.by_id


def test_ordinary_state_is_left_alone():
    state = {"xs": [1]}
    new, patches = change(state, lambda d: d["xs"].append(2))
    assert (state, new, patches) == ({"xs": [1]}, {"xs": [1, 2]}, [add("/xs/1", 2)])


def test_a_value_takes_its_stored_form(state):
    new, _ = change(state, recipe("d.when = '2030-01-01T00:00:00Z'; d.items.append({'color': 'blue'})"))
    assert new.when == datetime(2030, 1, 1, tzinfo=UTC)
    assert new.items[-1] == Item(color=Color.BLUE)
    assert isinstance(new.log, PVector)
    assert isinstance(new.index, PMap)


def test_a_written_value_and_its_patch_are_copies():
    value = {"xs": [1]}
    new, patches = produce({}, lambda d: d.update(v=value))
    value["xs"].append(2)
    patches[0]["value"]["xs"].append(3)
    assert new == {"v": {"xs": [1]}}


def test_an_alias_lasts_for_its_recipe_alone(state):
    new, _ = change(state, recipe("d.best = d.items[0]; d.best.note('both')"))
    assert new.best.notes == new.items[0].notes == ["both"]
    new, _ = change(new, recipe("d.best.note('one')"))
    assert (new.best.notes, new.items[0].notes) == (["both", "one"], ["both"])


@pytest.mark.parametrize(
    "source", ["heapq.heapify(d.numbers)", "heapq.heappush(d.numbers, 0)", "heapq.heapreplace(d.numbers, 9)"]
)
def test_heapq_on_a_draft_is_logged(state, source):
    expected = Data(**filled())
    recipe(source)(expected)
    assert change(state, recipe(source))[0].numbers == expected.numbers


def test_a_draft_feels_real(state):
    def look(d):
        assert isinstance(d, state.__class__)
        assert d == state
        assert repr(d.items) == repr(state.items)
        assert d.items[0].title == "A"
        assert json.dumps(d.extra) == json.dumps(state.extra)
        assert json.dumps(d.numbers) == "[3, 1, 2]"
        assert copy.deepcopy(d) == thaw(state)

    assert produce(state, look)[1] == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("d.score = math.nan", "at /score: JSON cannot hold nan"),
        ("d.extra['a'][1]['b'] = [math.inf]", "at /extra/a/1/b/0: JSON cannot hold inf"),
        ("d.count = '1'", "at /count: expected int, got str '1'"),
        ("d.items.append({'nmae': 'x'})", "Did you mean 'name'"),
        ("d.items[0].color = 'green'", "at /items/0/color: expected one of 'red', 'blue'"),
        ("d.extra['t'] = datetime.now()", "at /extra/t: .*Declare a field of type datetime"),
        ("d.extra[1] = 1", r"at /extra: .*dict\[int, ...\]"),
        ("d.extra['self'] = d.extra", "contains itself"),
        ("d.best.name = 'x' * (2**26 + 1)", "at /best/name: it is larger than 64 MiB"),
        ("d.numbers.append(d.numbers)", "at /numbers/4: expected int"),
        ("d.cuont = 1", "Did you mean 'count'"),
        ("del d.count", "cannot be deleted"),
    ],
)
def test_a_refused_write_changes_nothing(state, source, message):
    with pytest.raises(StateError, match=message):
        produce(state, recipe(f"d.numbers.append(1); {source}"))
    assert state == state.__class__(**filled())


def test_a_recipe_that_raises_changes_nothing(state):
    with pytest.raises(ZeroDivisionError):
        produce(state, recipe("d.items[0].note('x'); d.log.append(Item()); 1 / 0"))
    assert state == state.__class__(**filled())


def test_an_async_recipe_is_refused():
    async def update(draft):
        draft["n"] = 1

    with pytest.raises(StateError, match="cannot be async"):
        produce({}, update)


def test_a_draft_is_useless_after_its_recipe(state):
    kept = {}

    def keep(d):
        d.numbers.append(4)
        kept.update(d=d, numbers=d.numbers, items=d.items, by_id=d.by_id, pairs=d.pairs, log=d.log, index=d.index)

    new, _ = produce(state, keep)
    for use in [
        "d.count",
        "d.count = 1",
        "numbers.append(5)",
        "items[0]",
        "by_id[3] = 1",
        "pairs.add(1)",
        "log.append(1)",
        "index['a'] = 1",
    ]:
        with pytest.raises(StateError):
            exec(use, kept)
    assert new.numbers == [3, 1, 2, 4]


def test_messages_work_inside_state():
    @dataclass
    class Chat:
        messages: list[Message] = field(default_factory=list)

    said = [Message("user", [Text("hi")]), Message("assistant", "", [ToolCall("f", {"x": [1]}, "id")])]
    new, _ = change(Chat(), lambda d: d.messages.extend(said))
    assert new.messages == said
    assert type(new.messages[0]) is Message
    new, patches = change(new, lambda d: d.messages[1].tool_calls[0].arguments["x"].append(2))
    assert patches == [add("/messages/1/tool_calls/0/arguments/x/1", 2)]


class Account(pydantic.BaseModel):
    name: str = pydantic.Field("", alias="userName")
    age: int = pydantic.Field(0, ge=0)
    low: int = 0
    high: int = 0
    tags: list[str] = []

    @pydantic.field_validator("name")
    @classmethod
    def exclaim(cls, name):
        return name + "!"

    @pydantic.model_validator(mode="after")
    def ordered(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        return self


def test_pydantic_validators_run_once_on_the_finished_draft():
    new, patches = change(Account(), recipe("d.name = 'a'; d.low = 1; d.high = 2; d.tags.append('t')"))
    assert patches == [replace("/name", "a!"), replace("/low", 1), replace("/high", 2), add("/tags/0", "t")]
    assert change(new, recipe("d.age = 1"))[0].name == "a!"
    with pytest.raises(StateError, match="low is above high"):
        produce(new, recipe("d.low = 5"))
    with pytest.raises(StateError, match="at /age: Input should be greater than or equal to 0"):
        produce(new, recipe("d.age = -1"))


def test_pydantic_extras_and_root_models():
    class Open(pydantic.BaseModel, extra="allow"):
        tags: pydantic.RootModel[list[str]]

    new, patches = change(Open(tags=["a"], seen=[1]), recipe("d.tags.root.append('b'); d.seen.append(2); d.more = 3"))
    assert patches == [add("/tags/1", "b"), add("/seen/1", 2), add("/more", 3)]
    with pytest.raises(StateError):
        new.model_extra["more"] = 4


def test_attrs_validators_and_msgspec_limits_apply():
    @attrs.define
    class Limited:
        n: int = attrs.field(default=0, validator=attrs.validators.lt(3))
        xs: Annotated[list[int], msgspec.Meta(max_length=1)] = attrs.Factory(list)

    with pytest.raises(StateError, match="must be < 3"):
        produce(Limited(), recipe("d.n = 3"))
    with pytest.raises(StateError, match="at /xs: expected a length of at most 1"):
        produce(Limited(), recipe("d.xs += [1, 2]"))


def test_an_append_visits_no_other_item():
    reads = []

    @dataclass
    class Watched:
        n: int

        def __eq__(self, other):
            reads.append(self)
            return NotImplemented

        def __post_init__(self):
            reads.append(self)

    @dataclass
    class Holder:
        items: list[Watched]

    state, extra = freeze(Holder([Watched(n) for n in range(50)])), Watched(50)
    reads.clear()
    assert produce(state, lambda d: d.items.append(extra))[1] == [add("/items/50", {"n": 50})]
    assert reads == []


def appended(state, *values):
    return produce(state, lambda d: d["xs"].extend(values))[0]


class Counted(pydantic.BaseModel):
    xs: list[int]
    n: Annotated[int, pydantic.AfterValidator(abs)] = 0


@pytest.mark.parametrize("hold", [lambda s: s, lambda s: s["xs"], lambda s: iter(s["xs"])])
def test_an_earlier_list_stays_as_it_was_while_anything_holds_it(hold):
    state = appended({"xs": []}, 0)
    held = hold(state)
    for n in range(1, 5):
        state = appended(state, n)
    assert list(held["xs"] if isinstance(held, dict) else held) == [0]
    assert state["xs"] == [0, 1, 2, 3, 4]


def test_one_state_can_grow_in_several_ways():
    state = appended(appended({"xs": [0]}, 1), 2)
    with pytest.raises(StateError):
        appended(state, 3, math.nan)
    left, right = appended(appended(state, 4), 5), appended(appended(state, 6), 7)
    edited = appended(produce(appended(left, 8), recipe("d['xs'][1] = 9"))[0], 10)
    assert [each["xs"] for each in (state, left, right, edited)] == [
        [0, 1, 2],
        [0, 1, 2, 4, 5],
        [0, 1, 2, 6, 7],
        [0, 9, 2, 4, 5, 8, 10],
    ]


def test_heapq_on_an_earlier_list_does_not_reach_a_later_one():
    earlier = freeze({"xs": [3, 1]})
    state = appended(earlier, 2)
    heapq.heapify(earlier["xs"])
    del earlier
    assert appended(state, 4)["xs"] == [3, 1, 2, 4]


def test_a_long_slice_shares_its_items_with_its_source():
    def update(d):
        d["copy"] = d["xs"][1:] + [{"n": 0}]  # noqa: RUF005
        d["xs"][1]["n"] = "through the source"
        d["xs"][2:][0]["n"] = "through a slice"

    expected = {"xs": [{"n": n} for n in range(20)]}
    new, _ = change(expected, update)
    update(expected)
    assert new == expected
