"""`execute_workflow`, `run` and `resume`."""

import subprocess
import sys
from dataclasses import dataclass

import anyio
import pytest
import svcs
from returns.io import IOFailure, IOSuccess
from returns.unsafe import unsafe_perform_io

from open_scaffold import (
    DefinitionError,
    InMemoryEventStore,
    InvalidInput,
    SessionExists,
    SessionNotFound,
    StateError,
    StepError,
    StoreError,
    WorkflowError,
    assign,
    compute_state_at,
    execute_workflow,
    open_runtime,
    phase,
    resume,
    run,
    step,
    workflow,
)
from tests.support.flows import Post, blog, collect, names, one_phase, scripted


def counter(up_to, **settings):
    return one_phase(run=collect(lambda state: len(state["out"])), until=lambda s: len(s["out"]) >= up_to, **settings)


async def test_a_question_outlives_the_runtime_that_asked_it(tmp_path):
    async with scripted(database=tmp_path / "a.db") as runtime:
        waiting = await run(blog, "otters", runtime=runtime)
    assert (waiting.status, waiting.phase, [q.prompt for q in waiting.pending]) == ("waiting", "review", ["Publish?"])
    async with open_runtime(database=tmp_path / "a.db") as runtime:
        await runtime.sessions.respond(waiting.session_id, True)
        result = await resume(blog, waiting.session_id, runtime=runtime)
    assert (result.status, result.state) == ("completed", Post("otters", "On: Write about otters.", True))


async def test_the_log_tells_the_whole_run():
    async with scripted() as runtime:
        result = await run(counter(2), runtime=runtime)
        events = await runtime.sessions.events(result.session_id)
    a_round = ["step:started", "step:completed", "state:updated"]
    assert [event.name for event in events] == [
        *["workflow:started", "workflow:configured", "state:updated", "phase:entered"],
        *[*a_round, "phase:repeated", *a_round],
        *["phase:exited", "phase:entered", "workflow:completed"],
    ]
    assert [event.position for event in events] == list(range(len(events)))
    assert events[6].payload.patches == [{"op": "add", "path": "/out/0", "value": 0}]
    assert (events[5].caused_by, events[6].caused_by) == (events[4].id, events[5].id)
    assert compute_state_at(events, len(events)) == result.state == {"out": [0, 1]}


async def test_with_no_runtime_the_default_database_is_used(tmp_path):
    result = await run(counter(1))
    async with open_runtime(database=tmp_path / "default.db") as runtime:
        assert (await runtime.sessions.get(result.session_id)).status == "completed"


async def test_the_effect_does_nothing_until_it_is_awaited_and_fails_as_a_value():
    async with scripted() as runtime:
        effect = execute_workflow(counter(1)).map(lambda result: result.state)
        assert await runtime.sessions.list() == []
        assert await effect(runtime) == IOSuccess({"out": [0]})
        failed = await execute_workflow(one_phase(run=collect(lambda state: 1 / 0)))(runtime)
    assert isinstance(failed, IOFailure)
    assert isinstance(unsafe_perform_io(failed.failure()), StepError)


async def test_resume_state_and_phase_start_a_new_session_midway():
    async with scripted() as runtime:
        effect = execute_workflow(blog, "ignored", resume_state=Post("given", "text"), resume_phase="review")
        result = unsafe_perform_io((await effect(runtime)).unwrap())
        assert (result.status, result.state) == ("waiting", Post("given", "text"))
        assert "agent:started" not in await names(runtime, result.session_id)
        wrong = await execute_workflow(blog, resume_state={}, resume_phase="reveiw")(runtime)
    assert "Did you mean 'review'" in str(unsafe_perform_io(wrong.failure()))


async def test_a_session_id_that_exists_is_continued_or_refused():
    async with scripted(store=InMemoryEventStore()) as runtime:
        first = await run(blog, "otters", runtime=runtime, session_id="s")
        log = await runtime.sessions.events("s")
        assert await run(blog, "otters", runtime=runtime, session_id="s") == first
        for flow, input in ((blog, "badgers"), (counter(1), None)):
            with pytest.raises(SessionExists):
                await run(flow, input, runtime=runtime, session_id="s")
        assert await runtime.sessions.events("s") == log
        finished = await run(counter(2), runtime=runtime, session_id="t")
        assert await run(counter(5), runtime=runtime, session_id="t") == finished
        with pytest.raises(SessionNotFound):
            await resume(blog, "nobody", runtime=runtime)


@dataclass
class Order:
    sku: str
    quantity: int = 1


async def test_a_typed_input_is_converted_and_a_wrong_one_creates_nothing():
    flow = one_phase({"n": 0}, flow={"input": Order, "start": lambda order, draft: draft.update(n=order.quantity)})
    async with scripted() as runtime:
        for wrong in ({"sku": "a", "quantity": "many"}, "text", None):
            with pytest.raises(InvalidInput, match="does not fit workflow 'flow'"):
                await run(flow, wrong, runtime=runtime)
        with pytest.raises(InvalidInput, match="topic"):
            await run(blog, 42, runtime=runtime)
        assert await runtime.sessions.list() == []
        assert (await run(flow, {"sku": "a", "quantity": 3}, runtime=runtime)).state == {"n": 3}


async def test_the_short_form_repeats_one_work_until_told():
    flow = workflow("w", initial_state={"out": []}, agent=collect(lambda s: "x"), until=lambda s: len(s["out"]) == 3)
    assert (await run(flow)).state == {"out": ["x", "x", "x"]}


async def test_a_failed_session_resumes_without_repeating_finished_work():
    calls = []

    def flaky(state):
        calls.append(len(state["out"]))
        if calls == [0, 1]:
            raise ValueError("boom")
        return "ok"

    flow = one_phase(run=collect(flaky, "flaky"), until=lambda s: len(s["out"]) == 2)
    async with scripted() as runtime:
        with pytest.raises(StepError, match="Step 'flaky' failed: ValueError: boom") as failure:
            await run(flow, runtime=runtime)
        assert isinstance(failure.value.__cause__, ValueError)
        info = await runtime.sessions.get(failure.value.session_id)
        assert (info.status, info.error["code"]) == ("failed", "STEP_FAILED")
        assert (await resume(flow, info.id, runtime=runtime)).state == {"out": ["ok", "ok"]}
    assert calls == [0, 1, 1]


async def test_an_update_that_raises_changes_nothing_and_its_work_is_kept():
    calls = []

    def broken(output, draft):
        draft["out"].append(output)
        raise KeyError("oops")

    def work(state):
        calls.append(1)
        return 7

    async with scripted() as runtime:
        with pytest.raises(WorkflowError, match="update of 'work' raised KeyError"):
            await run(one_phase(run=step("work", run=work, update=broken)), runtime=runtime, session_id="s")
        assert await runtime.sessions.state("s") == {"out": []}
        assert (await resume(one_phase(run=collect(work, "work")), "s", runtime=runtime)).state == {"out": [7]}
    assert calls == [1]


async def test_on_error_routes_and_may_decline():
    def flow(route):
        def on_error(error, draft):
            draft["out"].append(error.code)
            return route

        return one_phase(run=collect(lambda state: 1 / 0), on_error=on_error)

    assert (await run(flow("done"))).state == {"out": ["STEP_FAILED"]}
    with pytest.raises(StepError):
        await run(flow(None))
    with pytest.raises(DefinitionError, match=r"on_error gave 'dome'.*Did you mean 'done'"):
        await run(flow("dome"))


async def test_max_steps_stops_an_endless_loop_and_can_be_raised():
    async with scripted() as runtime:
        with pytest.raises(WorkflowError) as failure:
            await run(counter(5, flow={"max_steps": 3}), runtime=runtime, session_id="s")
        assert (failure.value.code, await runtime.sessions.state("s")) == ("MAX_STEPS", {"out": [0, 1, 2]})
        assert (await resume(counter(5, flow={"max_steps": 5}), "s", runtime=runtime)).status == "completed"
        with pytest.raises(WorkflowError, match="max_steps=10000"):
            await run(one_phase(next="work"), runtime=runtime)


async def test_a_failed_terminal_fails_the_session():
    flow = workflow("w", initial_state={}, phases={"rejected": phase.terminal(failed=True)})
    with pytest.raises(WorkflowError, match="ended in 'rejected'"):
        await run(flow)


async def test_a_step_cannot_write_the_state_and_the_result_is_the_callers_own():
    with pytest.raises(StepError, match="read-only"):
        await run(one_phase(Post(), run=step("s", run=lambda post: post.notes.append("x"))))
    result = await run(one_phase(Post()))
    result.state.notes.append("mine")
    assert (type(result.state), result.state.notes) == (Post, ["mine"])


async def test_nan_is_refused_with_its_path():
    flow = one_phase({"x": 0.0}, run=step("s", run=lambda s: 1, update=lambda _, draft: draft.update(x=float("nan"))))
    with pytest.raises(StateError, match="/x"):
        await run(flow)


async def test_an_output_comes_back_as_its_own_type_with_no_declaration():
    flow = one_phase(
        {"sku": ""}, run=step("s", run=lambda s: (1, Order("a")), update=lambda o, d: d.update(sku=o[1].sku))
    )
    assert (await run(flow)).state == {"sku": "a"}


async def test_with_no_input_an_assigning_start_leaves_the_initial_state():
    assert (await run(one_phase(Post("kept"), flow={"start": assign("topic")}))).state.topic == "kept"


async def test_a_step_costs_one_commit(tmp_path):
    async def commits(steps):
        batches = []
        async with open_runtime(database=tmp_path / f"{steps}.db") as runtime:
            runtime.bus.subscribe(None, lambda _, events: batches.append(len(events)) if events else None)
            await run(counter(steps), runtime=runtime)
        return len(batches)

    assert await commits(60) - await commits(10) == 50


def test_importing_the_package_loads_no_sdk():
    heavy = {"anthropic", "openai", "claude_agent_sdk", "mcp", "pydantic", "httpx", "genai_prices", "libsql_client"}
    code = "import sys, open_scaffold, open_scaffold.providers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "open_scaffold" in loaded
    assert not heavy.intersection(loaded)


async def test_work_that_fails_because_its_runtime_is_closing_is_not_logged_as_failed(tmp_path):
    started, closing, stopped = anyio.Event(), anyio.Event(), anyio.Event()

    async def needs_a_service(state):
        started.set()
        await closing.wait()
        raise ConnectionError("closed")

    async def close_service():
        closing.set()
        await stopped.wait()

    async def outlive(runtime):
        with pytest.raises(StoreError, match="closed while this session ran"):
            await run(one_phase(run=collect(needs_a_service)), runtime=runtime, session_id="s")
        stopped.set()

    services = svcs.Registry()
    services.register_value(int, 1, on_registry_close=close_service)
    async with anyio.create_task_group() as tasks, open_runtime(tmp_path / "a.db", services=services) as runtime:
        tasks.start_soon(outlive, runtime)
        await started.wait()
    async with open_runtime(tmp_path / "a.db") as runtime:
        assert (await runtime.sessions.get("s")).status == "interrupted"
