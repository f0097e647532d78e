import json
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest
from pyrsistent import pmap, pvector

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
    item = pack(Item(), KNOWN)[1]
    assert item.startswith(f"@{kinds.__name__}:Item#")
    assert pack([Item()] * 100, KNOWN)[1] == ["list", item]
    assert pack([Item(), None, Item()], KNOWN)[1] == ["list", item, {"1": None}]


def test_parts_of_read_only_state_come_back_ordinary():
    items = unpack(*pack(freeze(Data(**filled())).items, KNOWN), KNOWN)
    assert outline(items) == outline(filled()["items"])


def test_functions_tell_the_classes_that_they_annotate():
    def annotated(state: "Missing") -> "list[Item]":  # noqa: F821
        return []

    assert set(known_types(functions=[partial(annotated), len])) == {Item, Color}
    assert known_types(functions=[lambda: Color("a")]) == ()
