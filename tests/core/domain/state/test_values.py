from __future__ import annotations

import json
import subprocess
import sys
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Flag
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar
from uuid import UUID, uuid4

import jsonschema
import msgspec
import pydantic
import pytest
from pyrsistent import PMap, PVector, pmap, pvector
from typing_extensions import TypedDict

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.messages import Image, Message, Text
from open_scaffold.domain.state import (
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    check_type,
    field_names,
    from_json,
    json_schema,
    to_json,
)
from tests.core.domain.state.kinds import RECORDS, Color, Item, filled

T = TypeVar("T")


@dataclass
class Box(Generic[T]):
    content: list[T]


@dataclass
class DateBox(Box[date]):
    pass


@dataclass
class Tree:
    """A node and its children."""

    name: Annotated[str, msgspec.Meta(description="What it is called", min_length=1)]
    children: list[Tree] = field(default_factory=list)


class Point(NamedTuple):
    x: int
    when: date | None = None


class Options(TypedDict):
    color: Color
    limit: NotRequired[int]


class Access(Flag):
    READ = 1
    WRITE = 2


@dataclass
class Cat:
    kind: Literal["cat"]
    age: int


@dataclass
class Dog:
    kind: Literal["dog"]
    age: int


@dataclass
class Twin(Item):
    pass


class Profile(pydantic.BaseModel):
    name: str = pydantic.Field(alias="userName", description="Who it is")
    age: int = pydantic.Field(0, ge=0)
    site: pydantic.HttpUrl | None = None
    friends: list[Profile] = []

    @pydantic.field_validator("name", mode="before")
    @classmethod
    def lower(cls, name):
        return str(name).lower()


DAY = date(2030, 1, 31)


@pytest.mark.parametrize(
    ("declared", "value", "stored"),
    [
        (datetime, datetime(2030, 1, 31, tzinfo=UTC), "2030-01-31T00:00:00Z"),
        (time, time(9, 30), "09:30:00"),
        (timedelta, timedelta(seconds=90), "PT90S"),
        (Decimal, Decimal("1.50"), "1.50"),
        (UUID, UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (bytes, b"\xff", "/w=="),
        (Path, Path("a"), "a"),
        (Access, Access.READ | Access.WRITE, 3),
        (frozenset[int], frozenset({10, 9}), [9, 10]),
        (set[tuple[int, str]], {(2, "a"), (1, "b")}, [[1, "b"], [2, "a"]]),
        (dict[int, date], {2: DAY}, {"2": "2030-01-31"}),
        (dict[Color, bool], {Color.RED: True}, {"red": True}),
        (PVector[date], pvector([DAY]), ["2030-01-31"]),
        (PMap[int, int], pmap({1: 2}), {"1": 2}),
        (Point, Point(1, DAY), [1, "2030-01-31"]),
        (Options, {"color": Color.RED}, {"color": "red"}),
        (Box[date], Box([DAY]), {"content": ["2030-01-31"]}),
        (DateBox, DateBox([DAY]), {"content": ["2030-01-31"]}),
        (Tree, Tree("a", [Tree("b")]), {"name": "a", "children": [{"name": "b", "children": []}]}),
        (Cat | Dog, Dog("dog", 1), {"kind": "dog", "age": 1}),
        (Text | Image, Image("u"), {"type": "image", "url": "u"}),
        (list[float | int | bool | None], [1, 1.0, True, None], [1, 1.0, True, None]),
        (Literal[1, "a"], 1, 1),
        (Any, {"a": [2**70, "\0"]}, {"a": [2**70, "\0"]}),
    ],
)
def test_a_declared_type_comes_back_and_fits_its_schema(declared, value, stored):
    assert json.dumps(to_json(value, declared)) == json.dumps(to_json(stored, declared)) == json.dumps(stored)
    back = from_json(stored, declared, strict=True)
    assert (back, type(back)) == (value, type(value))
    jsonschema.validate(stored, json_schema(declared))


@pytest.mark.parametrize("kind", RECORDS)
def test_each_kind_of_record_comes_back(kind):
    stored = to_json(kind(**filled()), kind)
    assert from_json(stored, kind) == kind(**filled())
    assert to_json(filled(), kind) == stored
    assert field_names(kind) == list(filled())
    jsonschema.validate(stored, json_schema(kind))


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        (int, True, "the input: expected int, got bool"),
        (list[float], [1, float("nan")], "the input at /1: JSON cannot hold nan"),
        (Any, {"a": {1, 2}}, "at /a: .*Declare a field of type set"),
        (Any, [Item()], "Declare a field of type Item"),
        (Any, Color.RED, "Declare a field of type Color"),
        (Any, {1: 2}, r"dict\[int, ...\]"),
        (Item, Twin(), "Twin would come back as its base class Item"),
        (Item | Twin, Twin(), "Twin would come back as Item"),
        (str | date, DAY, "date would come back as str"),
        (date, datetime(2030, 1, 1), "expected date"),
        (tuple[int, int], [1], "expected 2 items"),
        (set, {(1, 2)}, "would not come back hashable"),
        (Options, {}, "'color' is missing"),
        (pydantic.SecretStr, pydantic.SecretStr("s"), "would not come back"),
        pytest.param(int, 10**5000, "too long", id="huge"),
    ],
)
def test_what_would_not_come_back_is_refused(declared, value, message):
    with pytest.raises(StateError, match=message):
        to_json(value, declared, where="the input")


@pytest.mark.parametrize(
    ("declared", "data", "message"),
    [
        (Tree, {}, "the required field 'name' is missing"),
        (Tree, {"name": "a", "children": [{"name": ""}]}, "at /children/0/name: expected a length of at least 1"),
        (Tree, [], r"expected Tree \(an object\), got list"),
        (Cat | Dog, {"kind": "dog", "age": "old"}, "at /age: expected int"),
        (int | None, "1", "expected int or None, got str '1'"),
        (Message, {"role": "user", "content": "", "x": 1}, "Message has no field 'x'"),
        (Profile, {"userName": "a", "age": -1}, "at /age: Input should be greater than or equal to 0"),
        (Profile, {}, "at /userName: Field required"),
    ],
)
def test_outside_data_gets_a_clear_message(declared, data, message):
    with pytest.raises(StateError, match=message):
        from_json(data, declared)


def test_unknown_fields_are_dropped_unless_strict():
    assert from_json({"name": "a", "x": 1}, Item) == Item("a")
    with pytest.raises(StateError, match="no field 'x'"):
        from_json({"name": "a", "x": 1}, Item, strict=True)


def test_pydantic_aliases_validators_and_own_types():
    profile = from_json({"userName": 7, "site": "https://example.com", "friends": [{"name": "BO"}]}, Profile)
    assert profile == Profile(userName="7", site="https://example.com", friends=[Profile(userName="bo")])
    assert from_json(to_json(profile, Profile), Profile) == profile
    schema = json_schema(Profile)
    assert schema["properties"]["userName"]["description"] == "Who it is"
    assert not jsonschema.Draft202012Validator(schema).is_valid({"userName": "a", "friends": [{}]})


def test_text_is_never_refused():
    assert to_json({"k\ud800": ["a\0\udfff"]}) == {"k\ufffd": ["a\0\ufffd"]}


def test_limits():
    deep = []
    for _ in range(MAX_DEPTH - 1):
        deep = [deep]
    assert to_json(deep) == deep
    cycle = []
    cycle += [cycle, cycle]
    for value, message in [
        ([deep], "nested over"),
        (cycle, "contains itself"),
        (["x" * (MAX_VALUE_BYTES // 64)] * 65, "larger than"),
    ]:
        with pytest.raises(StateError, match=message):
            to_json(value)


def test_a_schema_has_its_root_in_place_with_descriptions_and_defaults():
    schema = json_schema(Tree)
    assert (schema["type"], schema["description"], schema["required"]) == (
        "object",
        "A node and its children.",
        ["name"],
    )
    assert schema["properties"] == {
        "name": {"type": "string", "minLength": 1, "description": "What it is called"},
        "children": {"type": "array", "items": {"$ref": "#/$defs/Tree"}, "default": []},
    }
    assert "$defs" not in json_schema(Cat)


def test_a_schema_is_the_same_on_every_run():
    @dataclass
    class Ticket:
        id: UUID = field(default_factory=uuid4)

    assert json_schema(Ticket) == json_schema(Ticket)


def test_local_classes_resolve():
    @dataclass
    class Leaf:
        n: int

    class Branch(msgspec.Struct):
        leaves: list[Leaf]
        next: Branch | None = None

    assert from_json({"leaves": [], "next": {"leaves": [{"n": 1}]}}, Branch) == Branch([], Branch([Leaf(1)]))


def test_a_type_that_cannot_be_stored_is_named():
    @dataclass
    class Queue:
        waiting: deque[int]

    @dataclass
    class Lost:
        part: Missing  # noqa: F821

    with pytest.raises(StateError, match=r"the type Queue at /waiting: .*deque\[int\] cannot be stored"):
        check_type(Queue)
    with pytest.raises(StateError, match="'Missing' is not defined"):
        check_type(Lost)
    assert field_names(dict) is None


def test_pydantic_is_not_imported():
    code = "import sys; from open_scaffold.domain.state import *; freeze({'a': 1}); print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
