import anyio
import pytest

from open_scaffold import StepError, StreamChunk, human, resume, run
from tests.core.durability.parts import counting
from tests.support.flows import Post, blog, collect, one_phase, scripted

METHODS = "started phase_changed agent_started streamed agent_completed state_changed completed errored"


class Notes:
    """Notes each call, slowly, so that the run is over long before its observer."""

    def __init__(self, *answers):
        self.calls, self.events, self.answers = [], [], list(answers)
        for method in METHODS.split():
            setattr(self, method, self.noting(method))

    def noting(self, method):
        async def note(*arguments):
            await anyio.sleep(0.001)
            self.calls.append((method, *arguments))

        return note

    def input_requested(self, request):
        self.calls.append(("input_requested", request))
        return self.answers.pop(0)

    def event(self, event):
        self.events.append(event)


async def test_every_method_is_called_in_log_order_before_run_returns():
    notes = Notes(True)
    async with scripted() as runtime:
        result = await run(blog, "otters", runtime=runtime, observer=notes)
        assert notes.events == await runtime.sessions.events(result.session_id)
    assert [call[0] for call in notes.calls] == [
        *["started", "state_changed", "phase_changed", "agent_started", "streamed", "agent_completed", "state_changed"],
        *["phase_changed", "input_requested", "state_changed", "phase_changed", "completed"],
    ]
    text = "On: Write about otters."
    assert notes.calls[0] == ("started", result.session_id)
    assert (notes.calls[4][1].delta, notes.calls[4][1].agent, notes.calls[5][1].output) == (text, "writer", text)
    assert notes.calls[6][1:] == (Post("otters", text), [{"op": "replace", "path": "/text", "value": text}])
    assert notes.calls[7] == ("phase_changed", "review", "write")
    assert notes.calls[-1] == ("completed", result)


async def test_a_resume_asks_the_observer_the_open_question_and_false_is_an_answer():
    async with scripted() as runtime:
        waiting = await run(blog, "otters", runtime=runtime, observer=Notes(None))
        assert waiting.status == "waiting"
        notes = Notes(False, True)
        assert (await resume(blog, waiting.session_id, runtime=runtime, observer=notes)).status == "completed"
    assert notes.answers == []


async def test_an_observer_that_raises_or_answers_wrongly_is_logged(caplog):
    class Broken:
        def phase_changed(self, phase, previous):
            raise RuntimeError("observer bug")

        def input_requested(self, request):
            return "perhaps"

    async with scripted() as runtime:
        assert (await run(blog, "otters", runtime=runtime, observer=Broken())).status == "waiting"
    assert "observer bug" in caplog.text
    assert "True or False" in caplog.text


async def test_a_failure_is_told_last():
    notes = Notes()
    with pytest.raises(StepError) as failure:
        await run(one_phase(run=collect(lambda state: 1 / 0)), observer=notes)
    assert notes.calls[-1] == ("errored", failure.value)


async def test_a_question_that_times_out_stops_waiting_for_the_observer():
    class Away:
        async def input_requested(self, request):
            await anyio.sleep_forever()

    question = human.freeform("?", timeout=0.05, default="nobody came")
    flow = one_phase(human=question, on_response=lambda answer, draft: draft["out"].append(answer))
    assert (await run(flow, observer=Away())).state["out"] == ["nobody came"]


async def test_thinking_is_told_apart_from_text_and_a_completion_tells_its_duration():
    async def model(request):
        yield StreamChunk("thinking", "Hm.")
        await anyio.sleep(0.02)
        yield "Otters."

    notes = Notes(True)
    async with scripted(model) as runtime:
        await run(blog, runtime=runtime, observer=notes)
    chunks = [call[1] for call in notes.calls if call[0] == "streamed"]
    assert [(chunk.type, chunk.delta) for chunk in chunks] == [("thinking", "Hm."), ("text", "Otters.")]
    (info,) = (call[1] for call in notes.calls if call[0] == "agent_completed")
    assert info.duration_ms >= 15


@pytest.mark.parametrize("hold", [lambda state: state.values(), lambda state: [state["out"]]])
async def test_a_state_that_is_kept_never_changes_though_others_lend_their_lists(hold):
    kept = {}

    class Keeper:
        def state_changed(self, state, patches):
            if len(state["out"]) % 5 == 1:
                kept[len(state["out"])] = hold(state)

    async def count(state):
        if len(state["out"]) % 5 == 4:
            kept[len(state["out"])] = hold(state)
        return len(state["out"])

    async with scripted() as runtime:
        await run(counting(20, count), runtime=runtime, observer=Keeper())
    assert {length: list(held) for length, held in kept.items()} == {
        length: [list(range(length))] for length in (1, 4, 6, 9, 11, 14, 16, 19)
    }
