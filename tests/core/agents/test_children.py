from dataclasses import dataclass

import anyio
import pytest

from open_scaffold import (
    AlreadyAnswered,
    InvalidAnswer,
    InvalidInput,
    StepError,
    append,
    assign,
    context,
    execute,
    human,
    phase,
    resume,
    run,
    step,
    subflow,
    tool,
    workflow,
)
from open_scaffold_testing.clock import ManualClock
from tests.core.agents.parts import Script, SkippingClock, call, helper, until, using
from tests.support.flows import collect, names, one_phase, payloads, scripted


def gather(child, draft, *item):
    draft["out"].extend(child["out"])


def above(child, name="parent", items=None, **settings):
    """Runs `child` once on its own input, or once for each item, and gathers the `out` of each."""
    if items is not None:
        settings = {"for_each": lambda state: items, "parallel": len(items), **settings}
    work = subflow(child, input=lambda state, item="": state["name"] + item, update=gather)
    return named(name, run=work, **settings)


def named(name="child", **settings):
    return one_phase({"name": "", "out": []}, name=name, flow={"start": assign("name")}, **settings)


def asking(counted, **question):
    async def count(state):
        counted.append(state["name"])

    ask = human.freeform(lambda state: state["name"], **question)
    return named(run=step("count", run=count), human=ask, on_response=append("out"))


@dataclass
class Job:
    size: int = 0
    doubled: int = 0


async def test_a_child_is_a_session_with_typed_input_and_state_and_its_parents_metadata():
    double = step("double", run=lambda job: job.size * context().metadata["factor"], update=assign("doubled"))
    start = {"input": Job, "start": lambda given, draft: setattr(draft, "size", given.size)}
    child = one_phase(Job(), name="child", run=double, flow=start)
    work = subflow(child, input=lambda state: Job(4), update=lambda job, draft: draft["out"].append(repr(job)))
    async with scripted() as runtime:
        result = await run(one_phase(run=work), runtime=runtime, metadata={"factor": 2})
        (info,) = await runtime.sessions.list(parent=result.session_id)
        with pytest.raises(InvalidInput, match="is a child of"):
            await resume(child, info.id, runtime=runtime)
    assert (result.state["out"], info.workflow, info.status) == (["Job(size=4, doubled=8)"], "child", "completed")


async def test_a_childs_question_is_listed_once_and_its_step_is_not_repeated(tmp_path):
    flow = above(asking(counted := []))
    for _ in range(2):
        async with scripted(database=tmp_path / "db") as runtime:
            assert [each.prompt for each in (await run(flow, "a", runtime=runtime, session_id="s")).pending] == ["a"]
    async with scripted(database=tmp_path / "db") as runtime:
        with pytest.raises(InvalidAnswer):
            await runtime.sessions.respond("s", 3)
        await runtime.sessions.respond("s", "")
        assert (await resume(flow, "s", runtime=runtime)).state["out"] == [""]
        assert (await names(runtime, "s")).count("input:requested") == 1
    assert counted == ["a"]


async def test_nested_fan_outs_ask_at_the_top_and_take_answers_in_any_order(tmp_path):
    flow = above(above(asking(counted := []), "middle", "12"), "top", "ab")
    async with scripted(database=tmp_path / "db") as runtime:
        asked = {each.prompt: each.id for each in (await run(flow, runtime=runtime, session_id="s")).pending}
    assert sorted(asked) == ["a1", "a2", "b1", "b2"]
    for name in ("b2", "a1", "b1", "a2"):
        async with scripted(database=tmp_path / "db") as runtime:
            await runtime.sessions.respond("s", name.upper(), request_id=asked.pop(name))
            result = await resume(flow, "s", runtime=runtime)
        assert {each.id for each in result.pending} == set(asked.values())
    assert (result.state["out"], sorted(counted)) == (["A1", "A2", "B1", "B2"], ["a1", "a2", "b1", "b2"])


async def test_an_answer_given_to_the_child_is_taken_once_and_a_worker_goes_on():
    flow = above(asking([]))
    async with scripted() as runtime, runtime.worker([flow]):
        await runtime.sessions.start("parent", "a", session_id="s")
        await runtime.sessions.wait_for("s", "child:waiting")
        (child,) = await runtime.sessions.list(parent="s")
        await runtime.sessions.respond(child.id, "yes")
        with pytest.raises(AlreadyAnswered):
            await runtime.sessions.respond("s", "no")
        await runtime.sessions.wait_for("s", "workflow:completed")
        assert (await runtime.sessions.state("s"))["out"] == ["yes"]


async def test_an_approval_reaches_a_grandchild_that_is_still_running():
    approved = anyio.Event()

    async def pay():
        approved.set()

    async def watch():
        await approved.wait()

    class Manager:
        def input_requested(self, request):
            return True

    flow = above(above(using(tool(pay, approval=True), watch), "middle"))
    async with scripted(Script([call("pay"), call("watch")])) as runtime:
        assert (await run(flow, runtime=runtime, observer=Manager())).state["out"] == ["Done"]


async def test_a_grandchilds_deadline_passes_while_nothing_runs():
    flow, clock = above(above(asking([], timeout=3600, default="nobody came"), "middle")), ManualClock()
    async with scripted(clock=clock) as runtime:
        (question,) = (await run(flow, runtime=runtime, session_id="s")).pending
        assert (await runtime.sessions.get("s")).wake_at == question.deadline
        clock.advance(7200)
        assert (await resume(flow, "s", runtime=runtime)).state["out"] == ["nobody came"]


async def test_a_grandchilds_sleep_is_waited_out_at_the_top():
    clock = SkippingClock()
    async with scripted(clock=clock) as runtime:
        result = await run(above(above(named(run=collect(lambda s: 1), sleep=60), "middle")), runtime=runtime)
    assert (result.state["out"], clock.waits) == ([1], [60])


async def test_streams_surface_live_and_a_reader_that_rejoins_misses_nothing():
    seen = anyio.Event()

    async def model(request):
        yield "one "
        await seen.wait()
        yield "two"

    async def report(state):
        context().progress(0.5, "half")
        context().emit("order:shipped", {"id": 1})

    flow = above(above(named(run=[helper(), step("report", run=report)]), "middle"))
    async with scripted(model) as runtime, execute(flow, runtime=runtime) as execution:
        heard = []
        async with runtime.sessions.follow(execution.session_id) as events:
            async for event in events:
                heard.append(event)
                if event.name == "text:delta":
                    break
        seen.set()
        async with runtime.sessions.follow(execution.session_id, heard[-1].position + 1) as events:
            heard += [event async for event in events]
        assert heard == await runtime.sessions.events(execution.session_id)
    shown = {name: [event.payload for event in heard if event.name == name] for name in {each.name for each in heard}}
    assert [(each.call, each.delta) for each in shown["text:delta"]] == [
        ("1.0/1.0/1.0", "one "),
        ("1.0/1.0/1.0", "two"),
    ]
    assert [each.message for each in shown["progress:updated"]] == ["half"]
    assert [each.data for each in shown["order:shipped"]] == [{"id": 1}]


async def statuses(runtime):
    return [info.status for info in await runtime.sessions.list()]


async def test_pause_reaches_down_and_lets_the_step_in_flight_finish():
    ran = []

    async def work(state):
        ran.append(len(state["out"]))
        if len(ran) == 1:
            await context().sessions.pause("s")
            await context().sessions.wait_for(context().session_id, "workflow:pausing")
        return ran[-1]

    flow = above(above(named(run=collect(work), until=lambda state: len(state["out"]) == 3), "middle"))
    async with scripted() as runtime:
        await run(flow, runtime=runtime, session_id="s")
        assert (ran, await statuses(runtime)) == ([0], ["paused"] * 3)
        assert (await resume(flow, "s", runtime=runtime)).state["out"] == ran == [0, 1, 2]


async def test_abort_cancels_running_children_and_ends_waiting_ones_with_its_reason():
    trace = []

    async def work(state):
        if state["name"] == "a":
            try:
                trace.append("began")
                await anyio.sleep_forever()
            finally:
                trace.append("cancelled")

    flow = above(above(named(run=collect(work), human=human.approval("?")), "middle"), items="ab")
    async with scripted() as runtime, execute(flow, runtime=runtime, session_id="s") as execution:
        await runtime.sessions.wait_for("s", "child:waiting")
        await until(lambda: trace)
        await execution.abort("Not needed.")
        assert (await execution.result()).reason == "Not needed."
        assert (trace, await statuses(runtime)) == (["began", "cancelled"], ["aborted"] * 5)
        for info in await runtime.sessions.list():
            assert (await payloads(runtime, info.id, "workflow:aborted"))[0].reason == "Not needed."


def brittle(ran, broken):
    async def check(state):
        if state["name"] in broken:
            raise ValueError("broken")
        return state["name"]

    return named(run=[step("count", run=lambda state: ran.append(state["name"])), collect(check, "check")])


async def test_a_childs_failure_keeps_its_type_and_a_resume_runs_only_what_is_missing():
    flow = above(above(brittle(ran := [], broken := ["b"]), "middle"), items="abc")
    async with scripted() as runtime:
        with pytest.raises(StepError, match="In child 'middle': In child 'child': Step 'check' failed") as failure:
            await run(flow, runtime=runtime, session_id="s")
        assert (failure.value.session_id, type(failure.value.__cause__)) == ("s", ValueError)
        assert (await runtime.sessions.get(failure.value.details["childSessionId"])).status == "failed"
        broken.clear()
        assert (await resume(flow, "s", runtime=runtime)).state["out"] == sorted(ran) == ["a", "b", "c"]


async def test_a_childs_failure_goes_to_the_handlers():
    def note(error, draft, *item):
        draft["out"].append(error.code)
        return "done"

    failed_end = workflow("child", initial_state={"out": []}, phases={"end": phase.terminal(failed=True)})
    async with scripted() as runtime:
        result = await run(above(brittle([], ["b"]), items="abc", on_item_error=note), runtime=runtime)
        assert result.state["out"] == ["a", "STEP_FAILED", "c"]
        assert (await run(above(failed_end, on_error=note), runtime=runtime)).state["out"] == ["WORKFLOW_FAILED"]
        misfit = one_phase(name="child", flow={"input": int})
        assert (await run(above(misfit, on_error=note), runtime=runtime)).state["out"] == ["INVALID_STATE"]


async def test_a_fork_gets_its_own_children_and_outlives_its_source():
    flow = above(above(asking(counted := []), "middle"))
    async with scripted() as runtime:
        await run(flow, "a", runtime=runtime, session_id="s")
        fork = await runtime.sessions.fork("s")
        await runtime.sessions.respond("s", "source")
        assert (await resume(flow, "s", runtime=runtime)).state["out"] == ["source"]
        await runtime.sessions.delete("s")
        assert await statuses(runtime) == ["paused"] * 3
        await runtime.sessions.respond(fork.id, "fork")
        assert (await resume(flow, fork.id, runtime=runtime)).state["out"] == ["fork"]
    assert counted == ["a"]


async def test_a_fork_made_while_an_answered_child_sleeps_keeps_the_answer():
    flow = above(named(human=human.freeform("?"), on_response=append("out"), sleep=60))
    async with scripted(clock=SkippingClock()) as runtime:
        await run(flow, runtime=runtime, session_id="s")
        await runtime.sessions.respond("s", "yes")
        await resume(flow, "s", runtime=runtime)
        *_, asleep = (event for event in await runtime.sessions.events("s") if event.name == "child:waiting")
        fork = await runtime.sessions.fork("s", asleep.position + 1)
        assert (await resume(flow, fork.id, runtime=runtime)).state["out"] == ["yes"]
