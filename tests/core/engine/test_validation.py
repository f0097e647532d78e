"""A value is validated once, where it enters, and pydantic itself is the judge of what should come out."""

import dataclasses
import enum
import json
from datetime import date
from decimal import Decimal
from typing import Annotated, Generic, Literal, TypeVar

import attrs
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from open_scaffold import StateError, agent, assign, human, phase, produce, resume, run, step, subflow, tool, workflow
from open_scaffold.domain.outputs import read_output
from open_scaffold.domain.values import load_input, load_value, store_value
from open_scaffold.providers import Reply, ToolCall
from tests.support.flows import one_phase, scripted

T = TypeVar("T")
RUNS = []


def to_cents(dollars):
    RUNS.append(dollars)
    return dollars * 100


Cents = Annotated[int, Field(le=9), AfterValidator(to_cents)]
Words = Annotated[list[str], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)]


class Invoice(BaseModel):
    amount: int = Field(le=9)
    note: str | None = None

    _cents = pydantic.field_validator("amount")(to_cents)


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")
    net_amount: Cents
    note: Words = []

    @pydantic.computed_field
    def gross(self) -> int:
        return self.net_amount * 2


class Box(BaseModel, Generic[T]):
    amount: T


class Exact(BaseModel, strict=True):
    amount: int = 0
    note: date | None = None


class Parsed(BaseModel):
    amount: Decimal

    @pydantic.model_validator(mode="before")
    @classmethod
    def from_number(cls, given):
        return {"amount": to_cents(given)} if type(given) is int else given


class Total(BaseModel):
    amount: int

    @pydantic.model_validator(mode="after")
    def in_cents(self):
        self.amount = to_cents(self.amount)
        return self


class Sender(enum.Enum):
    AGENT = "A"

    @classmethod
    def _missing_(cls, value):
        return cls.AGENT if value == "a" else None


class Row(TypedDict):
    amount: Cents


@pydantic.dataclasses.dataclass
class Line:
    amount: Cents
    note: Words = Field(default_factory=list)


@dataclasses.dataclass
class Plain:
    amount: int

    def __post_init__(self):
        self.amount = to_cents(self.amount)


@attrs.define
class Converted:
    amount: int = attrs.field(converter=to_cents)


RECORDS = [Invoice, Camel, Box[Cents], Box[Sender], Exact, Parsed, Total, Line, pydantic.RootModel[Cents]]
TYPES = [*RECORDS, Cents, Words, Cents | None, Invoice | Camel, list[Invoice], dict[str, Line], Box[Invoice]]
scalars = st.sampled_from([0, 5, 50, -1, 2.0, 2.5, "5", "a", "a,b", "2030-01-31", True, None, ["a"]])
objects = st.dictionaries(st.sampled_from(["amount", "netAmount", "note", "other"]), scalars, max_size=3)
objects |= st.builds(lambda amount: {"amount": amount}, scalars | objects)
documents = scalars | objects | st.lists(objects, max_size=2) | st.dictionaries(st.just("k"), objects)
REFUSED = "refused"


def outcome(declared, enter):
    """What came out, with the fields that were set, and what the validators were given."""
    RUNS.clear()
    try:
        value = enter()
    except (StateError, pydantic.ValidationError):
        return REFUSED
    return value, TypeAdapter(declared).dump_python(value, exclude_unset=True), list(RUNS)


def through_the_log(stored, declared):
    return load_value(*json.loads(json.dumps(stored)), declared, (), "it")


@pytest.mark.parametrize(
    "declared", TYPES, ids=lambda declared: getattr(declared, "__name__", "union").partition("[")[0]
)
@settings(max_examples=60, derandomize=True, deadline=None)
@given(data=documents)
def test_every_door_agrees_with_pydantic(declared, data):
    def take(value): ...

    take.__annotations__ = {"value": declared}
    adapter, text = TypeAdapter(declared), json.dumps(data)
    expected = outcome(declared, lambda: adapter.validate_json(text))
    assert outcome(declared, lambda: through_the_log(read_output(text, declared), declared)) == expected
    assert outcome(declared, lambda: tool(take).parse({"value": data})["value"]) == expected
    assert outcome(declared, lambda: load_input(data, None, declared, ())) == expected
    from_code = outcome(declared, lambda: through_the_log(store_value(data, declared, (), "it"), declared))
    assert from_code == outcome(declared, lambda: adapter.validate_python(data))


@pytest.mark.parametrize("declared", [Invoice, Box[Cents], Line, Row, Plain, Converted])
async def test_each_door_of_a_workflow_converts_once_across_a_resume(declared, tmp_path):
    sent, seen = {"amount": 5}, []

    def keep(value, draft=None):
        seen.append(value["amount"] if isinstance(value, dict) else value.amount)

    def pay(value):
        keep(value)

    def model(request):
        return json.dumps(sent) if request.messages[-1].role == "tool" else Reply(tool_calls=[call])

    pay.__annotations__, call = {"value": declared}, ToolCall("pay", {"value": sent})
    child = one_phase(name="child", run=step("s", run=lambda s: 0), flow={"input": declared, "start": keep})
    payer = agent("a", model="fake:m", prompt="Go.", tools=[tool(pay, approval=True)], output=declared, update=keep)
    phases = {
        "step": phase(run=step("s", run=lambda s: sent, output=declared, update=keep), next="child"),
        "child": phase(run=subflow(child, input=lambda s: sent), next="agent"),
        "agent": phase(run=payer, next="form"),
        "form": phase(human=human.form("Which?", output=declared), on_response=keep, next="done"),
        "done": phase.terminal(),
    }
    flow = workflow("w", initial_state={}, input=declared, start=keep, phases=phases)
    async with scripted(model, tmp_path / "s.db") as runtime:
        await run(flow, input=sent, runtime=runtime, session_id="s")
    for answer in (True, sent):
        async with scripted(model, tmp_path / "s.db") as runtime:
            await runtime.sessions.respond("s", answer)
            result = await resume(flow, "s", runtime=runtime)
    assert (result.status, seen) == ("completed", [500] * 6)


@pytest.mark.parametrize("kind", [Invoice, Total, Line, Plain, Converted])
def test_a_record_that_a_step_made_is_not_validated_again(kind):
    RUNS.clear()
    made = kind(amount=5)
    for declared, value in [(kind, made), (kind | Camel | None, made), (list[kind], [made])]:
        assert through_the_log(store_value(value, declared, (), "it"), declared) == value
    assert made.amount == 500
    assert RUNS == [5] or kind is Plain  # `__post_init__` runs again, for the attributes that it derives.


async def test_an_output_keeps_its_unset_fields_and_is_not_validated_again_in_state():
    class State(BaseModel):
        invoice: Invoice = Invoice(amount=1)

    def update(invoice, draft):
        assert invoice.model_fields_set == {"amount"}
        assign("invoice")(invoice, draft)

    flow = one_phase(State(), run=agent("a", model="fake:m", prompt="Go.", output=Invoice, update=update))
    RUNS.clear()
    async with scripted(lambda request: '{"amount": "5"}') as runtime:
        state = (await run(flow, runtime=runtime)).state
    assert (state.invoice.amount, RUNS) == (500, [5])
    assert produce(state, lambda draft: setattr(draft.invoice, "amount", 2))[0].invoice.amount == 200


@pytest.mark.parametrize(
    ("declared", "sent", "expected"),
    [
        (int, "5", 5),
        (float | None, "2.5", 2.5),
        (bool, "True", True),
        (bool, 0, False),
        (str, 12345, "12345"),
        (int | str, "5", "5"),
        (Literal[1, 2], "2", 2),
        (Sender, "a", Sender.AGENT),
        (list[int], '["1", 2]', [1, 2]),
        (tuple[int, bool], ["1", "false"], (1, False)),
        (dict[str, int], '{"a": "1"}', {"a": 1}),
        (Box[list[int]], '{"amount": "[1]"}', Box[list[int]](amount=[1])),
        (int, "2.5", REFUSED),
        (int, True, REFUSED),
        (bool, 2, REFUSED),
        (list[str], "a", REFUSED),
    ],
)
def test_a_wrong_json_type_with_one_meaning_is_converted(declared, sent, expected):
    def take(value): ...

    take.__annotations__ = {"value": declared}
    try:
        got = tool(take).parse({"value": sent})["value"]
    except StateError:
        got = REFUSED
    assert (got, type(got)) == (expected, type(expected))


def test_a_pydantic_field_as_a_default():
    @tool
    def refund(amount: int = Field(gt=0, description="Cents"), tags: list[str] = Field(default_factory=list)): ...  # noqa: B008

    assert refund.parse({"amount": 5}) == {"amount": 5, "tags": []}
    assert refund.spec.parameters["required"] == ["amount"]
    assert refund.spec.parameters["properties"]["amount"]["description"] == "Cents"
    with pytest.raises(StateError, match="greater than 0"):
        refund.parse({"amount": -5})


def test_a_schema_keeps_its_own_order():
    def first(a: Literal["high", "low"], b: list[int | str], c: Literal["x", "y"] = None): ...  # noqa: RUF013
    def second(a: Literal["low", "high"], b: list[str | int], c: Literal["y", "x"] = None): ...  # noqa: RUF013

    tool(first)
    a, b, c = tool(second).spec.parameters["properties"].values()
    assert (a["enum"], b["items"]["anyOf"][0], c["anyOf"][0]["enum"]) == (
        ["low", "high"],
        {"type": "string"},
        ["y", "x"],
    )


def test_an_approval_rule_that_returns_none_asks_nobody_and_warns_once(caplog):
    @tool(approval=lambda amount: None)
    def wire(amount: int): ...

    assert [wire.needs_approval({"amount": 1}) for _ in range(2)] == [False, False]
    assert ["returned None" in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize("as_record", [True, False])
async def test_what_is_sent_without_the_workflows_code_is_validated_once(as_record):
    class Price(BaseModel):
        cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]

    def note(price, draft):
        draft["out"].append(price.cents)

    flow = one_phase(human=human.form("Price?", output=Price), on_response=note, flow={"input": Price, "start": note})
    sent = Price(cents=5) if as_record else {"cents": 5}
    async with scripted() as runtime:
        await runtime.sessions.start("flow", sent, session_id="s")
        await resume(flow, "s", runtime=runtime)
        await runtime.sessions.respond("s", sent)
        assert (await resume(flow, "s", runtime=runtime)).state["out"] == [500, 500]
