"""One state in each kind of record, and the check that every patch test makes."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Any, TypedDict

import attrs
import msgspec
import pydantic
from pyrsistent import PMap, PVector, pmap, pvector

from open_scaffold.domain.state import apply_patches, dump_state, freeze, load_state, produce, state_type, thaw


class Color(Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Item:
    name: str = ""
    color: Color = Color.RED
    notes: list[str] = field(default_factory=list)

    def note(self, text):
        self.notes.append(text)

    @property
    def title(self):
        return self.name.title()

    @title.setter
    def title(self, text):
        self.name = text.lower()


FIELDS = {
    "count": (int, int),
    "score": (float, float),
    "numbers": (list[int], list),
    "items": (list[Item], list),
    "best": (Item | None, lambda: None),
    "by_id": (dict[int, Item], dict),
    "pairs": (set[tuple[int, str]], set),
    "fixed": (tuple[Item, ...], tuple),
    "when": (datetime | None, lambda: None),
    "extra": (dict[str, Any], dict),
    "log": (PVector[Item], pvector),
    "index": (PMap[str, list[int]], pmap),
}


def _declare(name, bases, make_field, **namespace):
    namespace |= {key: make_field(factory) for key, (_, factory) in FIELDS.items()}
    annotations = {key: declared for key, (declared, _) in FIELDS.items()}
    return type(bases[0])(name, bases, {"__annotations__": annotations, "__module__": __name__, **namespace})


def _dataclass(name, **options):
    return dataclass(**options)(_declare(name, (object,), lambda factory: field(default_factory=factory)))


Data = _dataclass("Data")
Frozen = _dataclass("Frozen", frozen=True, slots=True)
Attrs = attrs.define(_declare("Attrs", (object,), attrs.Factory))
Struct = _declare("Struct", (msgspec.Struct,), lambda factory: msgspec.field(default_factory=factory))
RECORDS = [Data, Frozen, Attrs, Struct]


class Model(pydantic.BaseModel, arbitrary_types_allowed=True):
    count: int = 0
    score: float = 0.0
    numbers: list[int] = []
    items: list[Item] = []
    best: Item | None = None
    by_id: dict[int, Item] = {}
    pairs: set[tuple[int, str]] = set()
    fixed: tuple[Item, ...] = ()
    when: datetime | None = None
    extra: dict[str, Any] = {}
    log: PVector[Item] = pydantic.Field(default_factory=pvector)
    index: PMap[str, list[int]] = pydantic.Field(default_factory=pmap)


RECORDS.append(Model)
Typed = TypedDict("Typed", {key: declared for key, (declared, _) in FIELDS.items()})


def filled():
    return {
        "count": 0,
        "score": 0.0,
        "numbers": [3, 1, 2],
        "items": [Item("a"), Item("b", Color.BLUE, ["x"]), Item("c")],
        "best": Item("best"),
        "by_id": {1: Item("one"), 2: Item("two")},
        "pairs": {(1, "a"), (3, "c")},
        "fixed": (Item("f"),),
        "when": None,
        "extra": {"a": [1, {"b": True}], "c/~": {}},
        "log": pvector([Item("l")]),
        "index": pmap({"k": [1]}),
    }


def change(state, recipe, declared=None):
    """Produce, and check that the patches replay to the new state, which equals a resumed one."""
    before = json.dumps(dump_state(state))
    new, patches = produce(state, recipe)
    assert json.dumps(dump_state(state)) == before
    replayed = apply_patches(json.loads(before), json.loads(json.dumps(patches, allow_nan=False)))
    resumed = load_state(replayed, declared or state_type(state))
    assert json.dumps(dump_state(new)) == json.dumps(dump_state(resumed))
    assert new == resumed == thaw(new) == freeze(new)
    assert outline(new) == outline(resumed)
    return new, patches


def outline(value):
    """Every type and every order within a value."""
    if isinstance(value, PMap):
        return {key: outline(part) for key, part in value.items()}
    if isinstance(value, dict):
        return type(value), [(outline(key), outline(part)) for key, part in value.items()]
    if isinstance(value, list | tuple | set | PVector):
        return type(value), [outline(part) for part in value]
    names = [name for name in (*FIELDS, "name", "color", "notes") if hasattr(value, name)]
    if isinstance(value, (*RECORDS, Item)):
        return type(value), [outline(getattr(value, name)) for name in names]
    return type(value), repr(value)
