import functools
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Literal

import pytest
from jsonschema import Draft202012Validator

from open_scaffold import DefinitionError, agent, mcp, run, tool
from tests.core.agents.parts import Script, call, using
from tests.support.flows import scripted


class Cabin(Enum):
    ECONOMY = "economy"
    FIRST = "first"


@dataclass
class Traveller:
    name: str
    born: date


def book(who: Traveller, cabin: Cabin = Cabin.ECONOMY, meal: Literal["veg", "fish"] | None = None, bags: int = 1):
    """Book a seat.

    It cannot be undone.

    Args:
        who: The person who flies.
        bags: Checked bags.
    """
    return repr((who, cabin, meal, bags))


def test_the_schema_comes_from_the_signature_and_the_docstring():
    spec = tool(book).spec
    assert (spec.name, spec.description) == ("book", "Book a seat.\n\nIt cannot be undone.")
    assert spec.parameters["required"] == ["who"]
    assert spec.parameters["properties"]["bags"] == {"type": "integer", "default": 1, "description": "Checked bags."}
    fits = Draft202012Validator(spec.parameters).is_valid
    who = {"name": "A", "born": "2000-01-02"}
    assert fits({"who": who, "cabin": "first", "meal": None})
    for wrong in ({}, {"who": {}}, {"who": who, "cabin": "deck"}, {"who": who, "meal": "x"}, {"who": who, "seat": 1}):
        assert not fits(wrong)


@pytest.mark.parametrize(
    "docstring", ["Look up.\n\n:param city: A city.", "Look up.\n\nParameters\n----------\ncity : str\n    A city."]
)
def test_other_docstring_styles(docstring):
    def look(city: str): ...

    look.__doc__ = docstring
    spec = tool(look).spec
    assert (spec.description, spec.parameters["properties"]["city"]["description"]) == ("Look up.", "A city.")


async def test_arguments_arrive_as_their_declared_types():
    model = Script(call("book", who={"name": "A", "born": "2000-01-02"}, cabin="first"))
    async with scripted(model) as runtime:
        await run(using(book), runtime=runtime)
    assert model.told == [repr((Traveller("A", date(2000, 1, 2)), Cabin.FIRST, None, 1))]


async def test_methods_callable_objects_and_loose_defaults():
    class Shop:
        def find(self, word: str = None, seen: list[str] = []):  # noqa: B006, RUF013
            seen.append(word)
            return seen

        async def __call__(self, count: int):
            return count + 1

    model = Script(call("find", word=None), call("find", word="a"), call("shop", count=1))
    async with scripted(model) as runtime:
        await run(using(Shop().find, tool(Shop(), name="shop")), runtime=runtime)
    assert model.told == ["[null]", '["a"]', "2"]


async def test_what_a_partial_has_bound_is_hidden_from_the_model():
    def orders(customer: str, limit: int = 5):
        return customer

    model = Script([call("orders"), call("orders", customer="someone else")])
    async with scripted(model) as runtime:
        await run(using(tools=lambda state: [functools.partial(orders, customer="mine")]), runtime=runtime)
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["limit"]
    assert [(each.is_error, each.content == "mine") for each in model.results] == [(False, True), (True, False)]


def test_a_decorated_tool_is_still_callable_and_can_be_given_other_settings():
    @tool(name="plus", description="Add.")
    def add(a: int, b: int):
        return a + b

    assert (add(1, 2), add.spec.name, add.spec.description) == (3, "plus", "Add.")
    assert tool(add, approval=True).approval is True


def variadic(*names): ...
def unstorable(lock: functools.partial): ...
def yielding():
    yield 1


@pytest.mark.parametrize(
    ("define", "fault"),
    [
        (lambda: tool(lambda: 1), "Pass name="),
        (lambda: tool(variadic), "by name"),
        (lambda: tool(unstorable), "'lock'"),
        (lambda: tool(yielding), "not yield"),
        (lambda: tool(book, aproval=True), "Did you mean 'approval'"),
        (lambda: tool(book, approval=lambda bgs: True), "Did you mean 'bags'"),
        (lambda: tool(book, approval="yes"), "bool or a function"),
        (lambda: tool(book, retry=3), "must be a Retry"),
        (lambda: tool(book, timeout=-1), "timeout"),
        (lambda: using(book, book), "two tools named 'book'"),
        (lambda: using(None), "takes functions"),
        (lambda: agent("a", model="m:m", prompt="?", tools=tool(book)), "must be a list"),
        (lambda: agent("a", model="m:m", prompt="?", tools=mcp(["x"])), "must be a list"),
        (lambda: mcp("python server.py"), "command as a list"),
        (lambda: mcp([]), "command as a list"),
        (lambda: mcp(["x"], headers={"a": "b"}), "headers are for a URL"),
        (lambda: mcp("http://127.0.0.1/mcp", env={"a": "b"}), "are for a command"),
        (lambda: mcp(["x"], env={"KEY": None}), r"env\['KEY'\] must be text"),
        (lambda: mcp("http://127.0.0.1/mcp", headers={"Key": "secret\n"}), "printable ASCII"),
        (lambda: mcp(["x"], tools="add"), "list of names"),
        (lambda: mcp(["x"], approval=["add"]), "a dict such as"),
    ],
)
def test_a_wrong_definition_names_its_fault(define, fault):
    with pytest.raises(DefinitionError, match=fault):
        define()
