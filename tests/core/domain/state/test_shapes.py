import json
from dataclasses import make_dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest
from pyrsistent import pmap, pvector

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.state import freeze, known_types, pack, unpack
from tests.core.domain.state import kinds
from tests.core.domain.state.kinds import Color, Data, Item, filled, outline

KNOWN = known_types(Data)


@pytest.mark.parametrize(
    "value",
    [
        (),
        (1, ("a", [2])),
        {1, "a", (2, 3)},
        {1: "a", (2, 3): date(2030, 1, 1)},
        {"when": datetime(2030, 1, 1), "n": 1, "price": Decimal("1.0"), "file": Path("a"), "raw": b"x"},
        [Item("a"), None, Color.RED, Item("b")],
        pmap({"a": pvector([1])}),
        Data(**filled() | {"pairs": set()}),
    ],
)
def test_a_value_comes_back_through_json(value):
    back = unpack(*json.loads(json.dumps(pack(value, KNOWN))), KNOWN)
    assert back == value
    assert isinstance(value, set) or outline(back) == outline(value)


def test_shapes_are_compact():
    assert pack({"a": [1, None]}, {}) == ({"a": [1, None]}, None)
    assert pack([Item()] * 100, KNOWN)[1] == ["list", "@Item"]
    assert pack([Item(), None, Item()], KNOWN)[1] == ["list", "@Item", {"1": None}]


def test_parts_of_read_only_state_come_back_ordinary():
    items = unpack(*pack(freeze(Data(**filled())).items, KNOWN), KNOWN)
    assert outline(items) == outline(filled()["items"])


def test_only_known_classes_are_written_or_read():
    with pytest.raises(StateError, match=r"the items at /0: the class Item is not declared.*`output=`"):
        pack([Item()], {}, where="the items")
    with pytest.raises(StateError, match="does not declare"):
        unpack("ls", "@os.system", KNOWN)


def test_functions_tell_their_classes():
    Local = make_dataclass("Local", [("n", int)])

    def annotated(state) -> "list[Item]":
        return []

    def helper():
        return Local(1)

    assert known_types(functions=[annotated]) == {"Item": Item, "Color": Color}
    assert known_types(functions=[lambda: [Color(text) for text in "ab"]]) == {"Color": Color}
    assert known_types(functions=[lambda: kinds.Color.RED]) == {"Color": Color}
    assert known_types(functions=[partial(lambda n: helper(), 1), None, len]) == {"Local": Local}


def test_namesakes_are_told_apart_in_any_order():
    first, second = make_dataclass("Row", [("a", int)]), make_dataclass("Row", [("b", int)])
    stored = pack([first(1), second(2)], known_types(first, second))
    assert unpack(*stored, known_types(second, first)) == [first(1), second(2)]
