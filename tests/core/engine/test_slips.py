"""Easy slips in user code get an error or a warning, and never a silent wrong run or an endless one."""

import copy
import dataclasses
from datetime import date
from decimal import Decimal
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest

from open_scaffold import DefinitionError, InvalidAnswer, StateError, StepError, append, human, produce, run, step
from tests.support.flows import Post, blog, collect, names, one_phase, scripted


class Model(pydantic.BaseModel):
    text: str = ""


class Struct(msgspec.Struct):
    text: str = ""


@attrs.frozen
class Frozen:
    text: str = ""


@pytest.mark.parametrize(
    ("state", "update"),
    [
        (Post(), lambda text, draft: dataclasses.replace(draft, text=text)),
        (Post(), lambda text, draft: {"text": text}),
        ({"text": ""}, lambda text, draft: {**draft, "text": text}),
        (Model(), lambda text, draft: draft.model_copy(update={"text": text})),
        (Struct(), lambda text, draft: msgspec.structs.replace(draft, text=text)),
        (Frozen(), lambda text, draft: attrs.evolve(draft, text=text)),
    ],
)
async def test_an_update_that_returns_new_state_is_refused(state, update):
    async with scripted() as runtime:
        with pytest.raises(StateError, match="instead of changing its draft"):
            await run(one_phase(state, run=step("s", run=lambda state: "new", update=update)), runtime=runtime)


@pytest.mark.parametrize(
    "recipe",
    [
        lambda draft: draft,
        lambda draft: draft.setdefault("text", {}),
        lambda draft: draft.pop("text"),
        lambda draft: {"other": 1},
        lambda draft: object(),
    ],
)
def test_what_a_lambda_returns_by_the_way_is_ignored(recipe):
    expected = {"text": {"text": 1}}
    state, _ = produce(copy.deepcopy(expected), recipe)
    recipe(expected)
    assert state == expected


async def test_a_lambda_that_hides_an_async_callback_is_refused():
    async def later(*_):
        return False

    async with scripted() as runtime:
        with pytest.raises(StateError, match="cannot be async"):
            await run(one_phase(run=step("s", run=len, update=lambda *given: later(*given))), runtime=runtime)
        with pytest.raises(DefinitionError, match="until cannot be async"):
            await run(one_phase(run=collect(len), until=lambda state: later(state)), runtime=runtime)


@dataclasses.dataclass
class Even:
    number: int

    def __post_init__(self):
        if self.number % 2:
            raise ValueError("It must be even.")


class Answering:
    def __init__(self, answer):
        self.input_requested = answer


async def test_an_observer_that_repeats_a_refused_answer_leaves_the_question_open():
    flow = one_phase(human=human.form("Which?", output=Even), on_response=lambda answer, draft: None)
    async with scripted() as runtime:
        result = await run(flow, runtime=runtime, observer=Answering(lambda request: {"number": 1}))
        assert (result.status, (await names(runtime, result.session_id)).count("input:response")) == ("waiting", 1)
        assert "It must be even." in result.pending[0].prompt
        numbers = iter([1, 3, 4])
        mending = Answering(lambda request: {"number": next(numbers)})
        assert (await run(flow, runtime=runtime, observer=mending)).status == "completed"


async def test_an_observer_may_change_the_request_that_it_is_given():
    def last(request):
        request.options.reverse()
        return request.options[0]

    flow = one_phase(human=human.choice("Which?", [(1, 2), "b"]), on_response=append("out"))
    async with scripted() as runtime:
        assert (await run(flow, runtime=runtime, observer=Answering(last))).state["out"] == ["b"]


async def test_an_observer_with_no_method_is_warned_of_and_its_data_is_not_called(caplog):
    class Notes:
        completed = False

    async with scripted() as runtime:
        await run(one_phase(run=collect(len)), runtime=runtime, observer=Notes())
        await run(blog, runtime=runtime, observer=print)
    assert [("none of the methods" in record.message) for record in caplog.records] == [True, True]


@pytest.mark.parametrize(
    ("output", "good"), [(date, "2030-01-31"), (UUID, "0" * 32), (Decimal, "1.50"), (Decimal, 1.5), (Decimal | None, 2)]
)
async def test_an_answer_in_the_wrong_format_is_refused_at_once(output, good):
    flow = one_phase(human=human.form("When?", output=list[output]), on_response=lambda answer, draft: None)
    async with scripted() as runtime:
        await run(flow, runtime=runtime, session_id="s")
        with pytest.raises(InvalidAnswer, match="At /0: 'tomorrow'"):
            await runtime.sessions.respond("s", ["tomorrow"])
        await runtime.sessions.respond("s", [good])
        assert (await run(flow, runtime=runtime, session_id="s")).status == "completed"


async def test_text_for_a_number_option_is_not_offered_itself_as_the_fix():
    async with scripted() as runtime:
        await run(one_phase(human=human.choice("How many?", [1, 2])), runtime=runtime, session_id="s")
        with pytest.raises(InvalidAnswer, match=r"'1' is not one of \[1, 2\]\.$"):
            await runtime.sessions.respond("s", "1")


class UnprintableError(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (UnprintableError(), "failed: UnprintableError"),
        (ExceptionGroup("two", [ValueError("a"), OSError("b")]), "failed: ValueError: a; OSError: b"),
    ],
)
async def test_any_exception_of_a_step_is_logged_with_its_causes(error, told):
    def fail(state):
        raise error

    async with scripted() as runtime:
        with pytest.raises(StepError, match=told):
            await run(one_phase(run=collect(fail)), runtime=runtime, session_id="s")
        assert (await runtime.sessions.get("s")).status == "failed"
