"""A session with many open questions: an answer reads little, and the runtime's memory of it hides nothing."""

import re
import sys

import msgspec
import pytest
from msgspec.structs import replace

from open_scaffold import (
    AlreadyAnswered,
    CannotResume,
    InputRequest,
    InvalidAnswer,
    SessionInfo,
    assign,
    human,
    phase,
    resume,
    run,
    subflow,
    workflow,
)
from open_scaffold.engine.log import recent
from open_scaffold.layers import stored_form
from open_scaffold_testing.samples import sample_info
from tests.support.flows import scripted

CROWD = 105
"""Enough for the session to be kept, and for some of its questions to be compressed."""


def crowd(count=CROWD, ask=None, note="secret", **child_settings):
    ask = phase(human=ask or human.freeform("secret?"), on_response=assign("said"), next="again")
    phases = {"ask": ask, "again": phase(human=human.approval("Sure?"), next="done"), "done": phase.terminal()}
    child = workflow("child", initial_state={"said": ""}, phases=phases, **child_settings)
    each = subflow(child, input=lambda state, item: None)
    fan_out = phase(run=each, for_each=lambda state: range(count), parallel=count, next="done")
    return workflow("crowd", initial_state={"note": note}, phases={"all": fan_out, "done": phase.terminal()})


@pytest.fixture
async def here(tmp_path):
    async with scripted(database=tmp_path / "crowd.db") as runtime:
        yield runtime


@pytest.fixture
async def there(here, tmp_path):
    async with scripted(database=tmp_path / "crowd.db") as runtime:
        yield runtime


async def answer(runtime, flow, question, id="s"):
    await runtime.sessions.respond(id, "yes", request_id=question.id)
    await runtime.advance(flow, id)


async def calls_made(awaitable):
    count = 0

    def note(frame, event, _):
        nonlocal count
        count += event == "call" and "open_scaffold" in frame.f_code.co_filename

    sys.setprofile(note)
    try:
        await awaitable
    finally:
        sys.setprofile(None)
    return count


async def test_an_answer_takes_about_as_many_calls_among_six_times_the_questions(here, there):
    counts = []
    for count in (CROWD, 6 * CROWD):
        flow, id = crowd(count), f"s{count}"
        first, second, third, *_ = (await run(flow, runtime=here, session_id=id)).pending
        await answer(there, flow, first, id)
        counts.append([await calls_made(answer(*each, id)) for each in ((here, flow, second), (there, flow, third))])
        assert len((await here.sessions.get(id)).pending) == count
    assert all(many < 1.3 * few for few, many in zip(*counts, strict=True))


async def test_a_child_that_newer_code_has_run_elsewhere_is_refused_with_nothing_logged(here, there):
    old = crowd()
    first, second, *_ = (await run(old, runtime=here, session_id="s")).pending
    await answer(there, crowd(version=2), first)
    await here.sessions.respond("s", "yes", request_id=second.id)
    before = await here.sessions.get("s")
    for _ in range(2):
        with pytest.raises(CannotResume, match=r"In child 'child'.* newer code"):
            await resume(old, "s", runtime=here)
    assert await here.sessions.get("s") == before


async def test_other_code_in_the_same_runtime_is_checked_in_full_each_time(here):
    await run(crowd(version=2), runtime=here, session_id="s")
    old = crowd()
    for _ in range(2):
        with pytest.raises(CannotResume, match="newer code"):
            await resume(old, "s", runtime=here)


async def test_an_edited_export_that_is_imported_again_is_read_anew(here, there, tmp_path):
    await run(flow := crowd(), runtime=here, session_id="s")
    await there.sessions.export("s", file := tmp_path / "s.jsonl")
    await there.sessions.delete("s")
    file.write_text(re.sub(r',\s*"checksum":\s*"\w+"', "", file.read_text()).replace("secret", "hidden"))
    await there.sessions.import_(file)
    result = await resume(flow, "s", runtime=here)
    assert (result.state, {question.prompt for question in result.pending}) == ({"note": "hidden"}, {"hidden?"})


async def test_changing_a_result_changes_nothing_that_is_kept(here):
    flow = crowd(ask=human.choice("Which?", ["yes", "no"]))
    result = await run(flow, runtime=here, session_id="s")
    result.state.clear()
    result.pending[1].options.clear()
    await answer(here, flow, result.pending.pop(0))
    again = await resume(flow, "s", runtime=here)
    assert (again.state, again.pending[0].options) == ({"note": "secret"}, ["yes", "no"])


@pytest.mark.parametrize(("size", "is_kept"), [(10, True), (200_000, False)])
async def test_a_long_session_is_kept_unless_its_state_is_too_large(here, monkeypatch, size, is_kept):
    monkeypatch.setattr(recent, "MAX_WEIGHT", 150_000)
    await run(flow := crowd(note="x" * size), runtime=here, session_id="s")
    kinds, load = [], here._resources.log.history.snapshots.load

    async def loading(id, kind, at_most):
        kinds.append(kind)
        return await load(id, kind, at_most)

    here._resources.log.history.snapshots.load = loading
    await resume(flow, "s", runtime=here)
    assert any(kind.startswith("cursor") for kind in kinds) != is_kept


async def test_every_question_of_a_crowd_is_listed_and_takes_one_fitting_answer(here, there):
    flow = crowd(ask=human.choice("Which?", ["yes", "no"]))
    *others, last = pending = (await run(flow, runtime=here, session_id="s")).pending
    assert len(pending) == CROWD
    assert [info.pending for info in await there.sessions.list(workflow="crowd")] == [pending]
    for wrong in ({"answer": "maybe", "request_id": last.id}, {"answer": "yes", "request_id": "q"}, {"answer": "yes"}):
        with pytest.raises(InvalidAnswer):
            await here.sessions.respond("s", **wrong)
    await there.sessions.respond("s", "no", request_id=last.id)
    for _ in range(2):  # First its memory is behind the log, and then it is not.
        with pytest.raises(AlreadyAnswered):
            await here.sessions.respond("s", "yes", request_id=last.id)
        await here.advance(flow, "s")
    assert (await there.sessions.get("s")).pending[:-1] == others


@pytest.mark.parametrize("count", [99, 100, 101, 3000])
def test_a_summary_with_many_questions_is_small_and_whole(count):
    pending = [InputRequest(f"q{number}", "form", "Fill it in.", data={"n": number}) for number in range(count)]
    info = replace(sample_info("s", 1), status="waiting", pending=pending)
    stored = stored_form.encode_info(info)
    assert stored_form.decode_info(stored, leased=False) == info
    assert msgspec.json.decode(stored, type=SessionInfo).pending == pending[:100]  # As the first release reads it.
    assert len(stored) < 13_000 + 15 * count
