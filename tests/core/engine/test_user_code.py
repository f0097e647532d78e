"""Whatever the user's code raises fails its own session at most, and the log says where it came from."""

import asyncio
import inspect
import json
import threading

import anyio
import attrs
import pytest

from open_scaffold import ScaffoldError, StepError, StoreError, human, run, step, subflow, tool
from open_scaffold.engine.live import resources
from tests.core.agents.parts import Script, call, helper, until, using
from tests.core.durability.parts import counting, one, reaches
from tests.support.flows import collect, one_phase, scripted


class Fatal(BaseException):
    pass


def places(bad):
    """For each place that calls the user's code, a workflow in which `bad` stands there."""

    async def awaited(*_):
        bad()

    timed = {"timeout": 0, "default": True}
    return {
        "step 'collect'": one_phase(run=collect(awaited)),
        "'on a thread'": one_phase(run=collect(bad, "on a thread")),
        "the update of": one_phase(run=step("s", run=one, update=bad)),
        "the transcript of": using(transcript=bad),
        **{f"{name} raised": using(**{name: bad}) for name in ("prompt", "system", "options", "model", "timeout")},
        "tools raised": one_phase(run=attrs.evolve(helper(), tools=bad)),
        **{f"{name} raised": one_phase(**{name: bad}) for name in ("until", "next", "sleep")},
        "for_each raised": one_phase(run=collect(lambda state, item: 1), for_each=bad),
        "on_response raised": one_phase(human=human.approval("Go?", **timed), on_response=bad),
        "question's prompt": one_phase(human=human.approval(bad)),
        "on_error raised": one_phase(run=collect(lambda state: 1 / 0), on_error=bad),
        "start raised": one_phase(flow={"start": bad}),
        "the input of": one_phase(run=subflow(counting(1), input=bad)),
    }


@pytest.mark.parametrize(
    "kind", [SystemExit, KeyboardInterrupt, GeneratorExit, Fatal, asyncio.CancelledError, StoreError, KeyError]
)
async def test_anything_raised_anywhere_fails_one_session_and_spares_the_worker(kind):
    def bad(*_):
        raise kind("oops")

    line = inspect.getsourcelines(bad)[1] + 1
    async with scripted() as runtime:
        for words, flow in places(bad).items():
            async with runtime.worker([flow, counting(1, name="healthy")]):
                failed = await reaches(runtime, (await runtime.sessions.start("flow")).id, "failed")
                await reaches(runtime, (await runtime.sessions.start("healthy")).id, "completed")
            assert kind is StoreError or words in failed.error["message"].replace("Step", "step")
            assert (failed.error["origin"]["file"], failed.error["origin"]["line"]) == (__file__, line), words
            assert 'raise kind("oops")' in failed.error["origin"]["traceback"]


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt, Fatal, StoreError])
async def test_anything_raised_by_a_tool_its_rule_or_a_provider_spares_the_worker(kind):
    def bad():
        raise kind("oops")

    async with scripted(model := Script(call("bad"))) as runtime:
        for flow, status in ((using(bad), "completed"), (using(tool(bad, approval=bad)), "waiting")):
            async with runtime.worker([flow]):
                await reaches(runtime, (await runtime.sessions.start("flow")).id, status)
            assert status == "waiting" or model.results[0].is_error
    async with scripted(lambda request: bad()) as runtime, runtime.worker([using()]):
        await reaches(runtime, (await runtime.sessions.start("flow")).id, "failed")


async def test_an_observer_that_exits_stops_nothing():
    class Observer:
        def event(self, event):
            raise SystemExit

    async with scripted() as runtime:
        assert (await run(counting(2), runtime=runtime, observer=Observer())).status == "completed"


async def test_a_tools_exception_is_a_warning_that_is_not_hidden(caplog):
    async def lookup():
        return {}["missing"]

    async with scripted(Script(call("lookup"))) as runtime:
        await run(using(lookup), runtime=runtime)
    (record,) = caplog.records
    assert (record.name, record.levelname, record.exc_info[0]) == ("open_scaffold", "WARNING", KeyError)


async def test_a_fault_of_another_database_goes_to_the_handler_like_any_other():
    async def elsewhere(state):
        raise StoreError("The other database is down.")

    def handle(error, draft):
        draft["out"].append(error.code)
        return "done"

    async with scripted() as runtime:
        result = await run(one_phase(run=collect(elsewhere), on_error=handle), runtime=runtime)
    assert result.state["out"] == ["STORE_FAILED"]


async def test_the_origin_is_the_users_line_and_not_the_librarys():
    async def parse(state):
        return json.loads("{")

    async with scripted() as runtime:
        with pytest.raises(StepError) as raised:
            await run(one_phase(run=collect(parse)), runtime=runtime)
    assert raised.value.origin["line"] == inspect.getsourcelines(parse)[1] + 1
    assert "open_scaffold/" not in raised.value.origin["traceback"]


@pytest.mark.parametrize("error", [ValueError, lambda text: ScaffoldError(text, details={"body": text})])
async def test_a_huge_error_is_cut(error):
    async def verbose(state):
        raise error("x" * 5_000_000)

    async with scripted() as runtime:
        with pytest.raises(StepError):
            await run(one_phase(run=collect(verbose)), runtime=runtime, session_id="s")
        stored = (await runtime.sessions.get("s")).error
    assert "cut from" in stored["message"] and len(json.dumps(stored)) < 100_000


async def test_a_thread_that_outlives_its_timeout_keeps_its_place(monkeypatch):
    monkeypatch.setattr(resources, "MAX_THREADS", 2)
    release, begun = threading.Event(), []

    def stuck(state, item):
        begun.append(item)
        release.wait(60)

    work = step("stuck", run=stuck, timeout=0.2)
    flow = one_phase(run=work, for_each=lambda state: range(3), parallel=3, on_item_error=lambda *_: None)
    async with scripted() as runtime, runtime.worker([flow]):
        await runtime.sessions.start("flow", session_id="s")
        first = await runtime.sessions.wait_for("s", "step:failed")
        await runtime.sessions.wait_for("s", "step:failed", start=first.position + 1)
        await anyio.sleep(0.05)
        assert len(begun) <= 2
        release.set()
        await reaches(runtime, "s", "completed")


async def test_a_lambda_that_gives_a_coroutine_needs_no_thread_while_it_waits():
    arrived = []

    async def meet(item):
        arrived.append(item)
        await until(lambda: len(arrived) == 300)

    work = step("meet", run=lambda state, item: meet(item))
    async with scripted() as runtime:
        result = await run(one_phase(run=work, for_each=lambda state: range(300), parallel=300), runtime=runtime)
    assert result.status == "completed"
