from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from open_scaffold import DefinitionError, run, tool
from open_scaffold.providers import ToolCall
from tests.core.agents.parts import Script, using
from tests.support.flows import scripted

if TYPE_CHECKING:
    from sqlite3 import Connection, Row


def test_a_tool_may_take_a_class_that_is_defined_beside_it():
    @dataclass
    class Order:
        id: int

    def ship(order: Order): ...

    assert tool(ship).parse({"order": {"id": 1}}) == {"order": Order(1)}


def test_only_the_arguments_that_the_model_fills_need_their_types_at_run_time():
    def find(name: str, db: Connection) -> Row: ...

    assert list(tool(functools.partial(find, db=None)).spec.parameters["properties"]) == ["name"]
    with pytest.raises(DefinitionError, match="Connection"):
        tool(find)


def test_a_method_is_a_tool_only_with_its_object():
    class Desk:
        def refund(self, amount: int): ...

    assert list(tool(Desk().refund).spec.parameters["properties"]) == ["amount"]
    with pytest.raises(DefinitionError, match="Pass it bound"):
        tool(Desk.refund)


async def test_arguments_may_come_as_json_text():
    def double(number: int):
        return number * 2

    model = Script([ToolCall("double", '{"number": 2}'), ToolCall("double", '{"number": 2')])
    async with scripted(model) as runtime:
        await run(using(double), runtime=runtime)
    assert model.told == ["4", 'The arguments are not a JSON object: {"number": 2']
