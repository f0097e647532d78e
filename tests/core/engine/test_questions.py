import enum
from dataclasses import dataclass
from datetime import date

import pytest

from open_scaffold import AlreadyAnswered, InvalidAnswer, human, resume, run
from tests.support.flows import one_phase, payloads, scripted


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclass
class Trip:
    to: str
    on: date = date(2030, 1, 1)

    def __post_init__(self):
        if self.to == "Mars":
            raise ValueError("too far")


def asking(question, heard):
    return one_phase(human=question, on_response=lambda answer, draft: heard.append(answer))


@pytest.mark.parametrize(
    ("question", "wrong", "given", "heard_as"),
    [
        (human.approval("?"), "yes", False, False),
        (human.freeform("?"), 5, "", ""),
        (human.choice("?", ["red", "green"]), "blue", "green", "green"),
        (human.choice("?", [0, 1]), True, 1, 1),
        (human.choice("?", list(Size)), "m", "l", Size.LARGE),
        (human.choice(lambda state: "?", lambda state: [Trip("Oslo")]), {}, Trip("Oslo"), Trip("Oslo")),
        (human.form("?", output=Trip), {"to": 5}, {"to": "Rome", "on": "2031-02-03"}, Trip("Rome", date(2031, 2, 3))),
        (human.form("?", output=Trip), {"to": "Rome", "no": "2031-02-03"}, Trip("Rome"), Trip("Rome")),
    ],
)
async def test_a_wrong_answer_leaves_the_question_open_and_a_right_one_is_taken_once(question, wrong, given, heard_as):
    heard = []
    flow = asking(question, heard)
    async with scripted() as runtime:
        waiting = await run(flow, runtime=runtime, session_id="s")
        log = await runtime.sessions.events("s")
        with pytest.raises(InvalidAnswer):
            await runtime.sessions.respond("s", wrong)
        assert await runtime.sessions.events("s") == log
        await runtime.sessions.respond("s", given, by="desk 4")
        assert (await runtime.sessions.get("s")).status == "queued"
        assert (await resume(flow, "s", runtime=runtime)).status == "completed"
        for request_id in (None, waiting.pending[0].id):
            with pytest.raises(AlreadyAnswered):
                await runtime.sessions.respond("s", given, request_id)
        assert [response.by for response in await payloads(runtime, "s", "input:response")] == ["desk 4"]
    assert heard == [heard_as]


async def test_an_unknown_id_is_told_the_open_ones():
    async with scripted() as runtime:
        waiting = await run(asking(human.approval("?"), []), runtime=runtime)
        with pytest.raises(InvalidAnswer, match=waiting.pending[0].id):
            await runtime.sessions.respond(waiting.session_id, True, request_id="nope")


async def test_a_form_carries_its_schema_and_initial_value():
    (request,) = (await run(asking(human.form("?", output=Trip, initial=lambda state: Trip("Oslo")), []))).pending
    assert (request.type, request.data) == ("form", {"to": "Oslo", "on": "2030-01-01"})
    assert request.schema["required"] == ["to"]


async def test_an_answer_that_the_type_itself_refuses_is_asked_again():
    heard = []
    flow = asking(human.form("Where?", output=Trip), heard)
    async with scripted() as runtime:
        await run(flow, runtime=runtime, session_id="s")
        await runtime.sessions.respond("s", {"to": "Mars"})
        (again,) = (await resume(flow, "s", runtime=runtime)).pending
    assert ("too far" in again.prompt, again.data, heard) == (True, {"to": "Mars"}, [])
