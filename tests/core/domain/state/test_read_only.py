import copy
import dataclasses
import heapq
import json
from dataclasses import dataclass, field
from functools import cached_property

import attrs
import msgspec
import pydantic
import pytest

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.state import dump_state, freeze, load_state, produce, state_type, thaw
from open_scaffold.domain.state.stored.values import rebuild
from tests.core.domain.state.kinds import RECORDS, Attrs, Item, Struct, filled, outline


@pytest.mark.parametrize("kind", RECORDS)
@pytest.mark.parametrize(
    "write",
    [
        "s.count = 1", "del s.count", "s.numbers.append(1)", "s.numbers.sort()", "s.items[0].name = 'z'",
        "s.items[0].note('z')", "s.by_id.pop(1)", "s.pairs.add((0, ''))", "s.fixed[0].notes.append('z')",
        "s.extra['a'][1]['b'] = 0", "s.log[0].name = 'z'", "s.index['k'].clear()",
    ],
)  # fmt: skip
def test_a_write_at_any_depth_is_refused(kind, write):
    state = freeze(kind(**filled()))
    with pytest.raises(StateError, match="read-only"):
        exec(write, {"s": state})
    assert state == kind(**filled())


@pytest.mark.parametrize(
    "write", ["heappush(h, 9)", "heappop(h)", "heapify(h)", "heapreplace(h, 9)", "heappushpop(h, 9)"]
)
def test_heapq_on_read_only_state_is_reported(write):
    state, _ = produce({"heap": [3, 1]}, lambda d: d["heap"].append(2))
    exec(write, {**vars(heapq), "h": state["heap"]})
    with pytest.raises(StateError, match="heapq"):
        produce(state, lambda d: d["heap"].append(2))


@pytest.mark.parametrize("kind", RECORDS)
def test_it_passes_for_the_ordinary_value(kind):
    ordinary = kind(**filled() | {"pairs": {(1, "a")}})
    state = freeze(ordinary)
    assert isinstance(state, kind)
    assert state_type(state) is kind
    assert state == ordinary
    assert ordinary == state
    assert state != kind()
    assert repr(state) == repr(ordinary)
    assert json.dumps(state.extra, indent=1) == json.dumps(ordinary.extra, indent=1)
    assert outline(thaw(state)) == outline(copy.deepcopy(state)) == outline(ordinary)
    assert type(copy.copy(state)) is kind


def test_copies_of_containers_are_ordinary():
    state = freeze({"xs": [{"a": 1}]})
    copies = [copy.copy(state["xs"]), state["xs"].copy(), state["xs"][:], state["xs"] + []]
    assert {type(made) for made in copies} == {list}
    assert {type(made) for made in (copy.copy(state), state.copy(), state | {}, copy.deepcopy(state)["xs"][0])} == {
        dict
    }


def test_each_library_works_on_its_own_records():
    item = freeze(Item("a", notes=["n"]))
    assert type(dataclasses.asdict(item)["notes"]) is list
    assert type(dataclasses.replace(item, name="b")) is Item
    assert attrs.evolve(freeze(Attrs()), count=2) == Attrs(count=2)
    assert msgspec.structs.replace(freeze(Struct()), count=2) == Struct(count=2)

    class Inner(pydantic.BaseModel):
        tags: set[str] = {"t"}

    class Outer(pydantic.BaseModel):
        inner: list[Inner] = [Inner()]
        _cache: dict = pydantic.PrivateAttr(default_factory=dict)

    model = freeze(Outer())
    assert model == Outer()
    assert model.model_dump() == Outer().model_dump()
    assert model.model_dump_json() == Outer().model_dump_json()
    assert model.model_copy(update={"inner": []}) == Outer(inner=[])
    assert type(model.model_copy(deep=True).inner[0]) is Inner


@dataclass
class Doubling:
    n: int = 1
    log: list[str] = field(default_factory=list)
    size: int = field(init=False)

    def __post_init__(self):
        self.n *= 2
        self.log.append("made")
        self.size = len(self.log)
        self.label = "derived"

    @cached_property
    def square(self):
        return self.n**2


class DoublingStruct(msgspec.Struct, kw_only=True):
    n: int = 1
    name: str

    def __post_init__(self):
        self.n *= 2


def test_post_init_does_not_change_a_resumed_value():
    state, _ = produce(Doubling(), lambda d: setattr(d, "size", 7))
    stored = {"n": 2, "log": ["made"], "size": 7}
    for resumed in (state, load_state(stored, Doubling), thaw(state), rebuild(stored, Doubling)):
        assert dump_state(resumed) == stored
        assert (resumed.label, resumed.square) == ("derived", 4)
    struct = DoublingStruct(name="a")
    assert freeze(struct) == thaw(freeze(struct)) == rebuild({"n": 2, "name": "a"}, DoublingStruct) == struct


def test_a_new_field_takes_its_default_and_a_renamed_one_is_refused():
    assert load_state({"name": "a"}, Item) == Item("a")
    assert load_state({"n": 2}, Doubling).size == 1
    with pytest.raises(StateError, match=r"Item has no field 'names'\. Did you mean 'name'"):
        load_state({"names": "a"}, Item)
