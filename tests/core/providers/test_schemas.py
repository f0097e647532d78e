import json
from datetime import date
from typing import Annotated, Any, Literal

import msgspec
import pydantic
import pytest
from anthropic import transform_schema
from jsonschema import Draft202012Validator

from open_scaffold.providers.schemas import OutputFormat


class Cat(msgspec.Struct, tag=True):
    lives: Annotated[int, msgspec.Meta(le=9)] = 9


class Dog(msgspec.Struct, tag=True):
    born: date | None = None


class Tree(msgspec.Struct):
    children: list["Tree"] = []


class Keywords(pydantic.BaseModel):
    """Its fields are named like a schema's own keywords."""

    properties: Literal["a"]
    default: int | None = None


@pytest.mark.parametrize(
    ("schema", "value", "strict"),
    [
        (msgspec.json.schema(Cat), {"type": "Cat", "lives": 1}, True),
        (msgspec.json.schema(list[Cat | Dog]), [{"type": "Dog", "born": None}], True),
        (msgspec.json.schema(Literal["a", "b"]), "a", True),
        (msgspec.json.schema(int | None), None, True),
        (msgspec.json.schema(Tree), {"children": [{"children": []}]}, True),
        (Keywords.model_json_schema(), {"properties": "a", "default": 1}, True),
        (msgspec.json.schema(dict[str, Cat]), {"value": {"type": "Cat"}}, False),
        (msgspec.json.schema(tuple[int, str]), [1, "a"], False),
        (msgspec.json.schema(list[Any]), [1, {}], False),
    ],
)
def test_what_fits_the_sent_schema_fits_the_original(schema, value, strict):
    before = json.dumps(schema)
    output = OutputFormat.of(schema)
    assert (output.strict, output.schema["type"]) == (strict, "object")
    answer = {"value": value} if output.wrapped else value
    for sent in [output.schema, transform_schema(output.schema)] if strict else [output.schema]:
        Draft202012Validator(sent).validate(answer)
    assert json.loads(output.restore(json.dumps(answer))) == value
    Draft202012Validator(schema).validate(value)
    assert json.dumps(schema) == before


def test_only_a_type_that_holds_itself_is_recursive():
    assert OutputFormat.of(msgspec.json.schema(Tree)).recursive
    assert not OutputFormat.of(msgspec.json.schema(list[Cat | Dog])).recursive


@pytest.mark.parametrize(
    ("text", "restored"), [('```json\n{"value": [1]}\n```', "[1]"), ("[1]", "[1]"), ("No idea", "No idea")]
)
def test_restoring_forgives_a_fence_or_a_missing_wrapper(text, restored):
    assert OutputFormat.of(msgspec.json.schema(list[int])).restore(text) == restored
