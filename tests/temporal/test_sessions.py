"""What wakes a session, where it runs, and what Temporal remembers of it."""

import time
from datetime import timedelta

import anyio
import httpx
import pytest
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError

from open_scaffold import assign, human, phase, run, workflow
from open_scaffold_server import create_app
from open_scaffold_temporal import workflows, working
from tests.support.flows import blog, collect, one_phase
from tests.support.temporal import temporal_server
from tests.temporal.parts import Cluster, reaches, until


def says(text, **settings):
    return one_phase(run=collect(lambda state: text), **settings)


def kinds(history):
    return [event.WhichOneof("attributes").removesuffix("_event_attributes") for event in history.events]


async def test_a_session_is_started_and_answered_by_a_process_that_knows_no_temporal(cluster):
    async with cluster.runtime() as other:
        await other.sessions.start("blog", "otters", session_id="before")
        async with cluster.worker(blog):
            await other.sessions.start("blog", "owls", session_id="after")
            for id in ("before", "after"):
                await reaches(other.sessions, id, "waiting")
            # Nothing stays open in Temporal for a question.
            assert {each.workflow_id for each in await cluster.histories()} == {
                f"{cluster.queue}/before",
                f"{cluster.queue}/after",
            }
            await other.sessions.respond("after", True)
            assert (await reaches(other.sessions, "after", "completed"))["text"] == "On: Write about owls."
            assert (await other.sessions.get("before")).status == "waiting"


async def test_a_session_is_started_and_answered_over_http(cluster):
    app = create_app(database=cluster.database)
    async with cluster.worker(blog) as sessions, app.lifespan():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http:
            started = await http.post("/sessions", json={"workflow": "blog", "input": "otters", "sessionId": "s"})
            assert started.is_success, started.text
            await reaches(sessions, "s", "waiting")
            assert (await http.post("/sessions/s/input", json={"answer": True})).is_success
        assert (await reaches(sessions, "s", "completed"))["approved"]


async def test_temporal_keeps_the_timers_and_no_history_grows(cluster):
    ticking = says("tick", until=lambda state: len(state["out"]) == 12, sleep=0.3)
    async with cluster.worker(ticking) as sessions:
        await sessions.start("flow", session_id="s")
        assert await reaches(sessions, "s", "completed") == {"out": ["tick"] * 12}
        runs = [kinds(history) for history in await cluster.histories()]
    assert any("timer_fired" in each for each in runs)
    assert sum(each.count("activity_task_scheduled") for each in runs) > 10
    assert max(each.count("activity_task_scheduled") for each in runs) <= 10


async def test_an_answer_cuts_a_long_timer_short(cluster):
    question = human.freeform("Name?", timeout=timedelta(days=300_000), default="nobody")
    asking = one_phase({"name": ""}, human=question, on_response=assign("name"))
    handle = (await cluster.client()).get_workflow_handle(f"{cluster.queue}/s")

    async def timer_started():
        return "timer_started" in kinds(await handle.fetch_history())

    async with cluster.worker(asking) as sessions:
        await sessions.start("flow", session_id="s")
        await reaches(sessions, "s", "waiting")
        await until(timer_started)
        await sessions.respond("s", "Ada")
        assert await reaches(sessions, "s", "completed") == {"name": "Ada"}


async def test_a_deadline_that_was_set_outside_temporal_is_kept(cluster):
    question = human.freeform("Name?", timeout=1, default="nobody")
    asking = one_phase({"name": ""}, human=question, on_response=assign("name"))
    async with cluster.runtime() as other:
        await run(asking, runtime=other, session_id="s")
    async with cluster.worker(asking) as sessions:
        assert await reaches(sessions, "s", "completed") == {"name": "nobody"}


async def test_history_holds_nothing_from_inside_a_session(cluster, caplog):
    def fail(state):
        raise ValueError("secret error")

    failing = one_phase(run=collect(fail))
    old, new = (
        workflow("moved", initial_state={}, phases={name: phase(human=human.approval("?"), next=name)})
        for name in ("secret phase", "other")
    )
    async with cluster.worker(blog, failing, new) as sessions:
        await sessions.start("blog", "secret topic", session_id="asked", metadata={"secret key": "secret value"})
        await sessions.start("flow", session_id="failed")
        async with cluster.runtime() as other:
            await run(old, runtime=other, session_id="refused")
        await sessions.respond("refused", True)
        await reaches(sessions, "asked", "waiting")
        await sessions.respond("asked", True, by="secret person")
        assert "secret" in (await reaches(sessions, "asked", "completed"))["text"]
        await reaches(sessions, "failed", "failed")
        await until(lambda: "secret phase" in caplog.text)
        await sessions.abort("refused")
        histories = await cluster.histories()
    stored = b"".join(event.SerializeToString() for history in histories for event in history.events)
    assert all(f'"session_id":"{id}"'.encode() in stored for id in ("asked", "failed", "refused"))
    assert not any(word in stored for word in (b"secret", b"Publish", b"Write about"))


async def test_a_failed_session_runs_again_only_when_it_is_resumed(cluster):
    tries = []

    def flaky(state):
        tries.append(1)
        return 1 / (len(tries) - 1)

    async with cluster.worker(one_phase(run=collect(flaky))) as sessions:
        await sessions.start("flow", session_id="s")
        await reaches(sessions, "s", "failed")
        await cluster.histories()
        assert len(tries) == 1
        await sessions.resume("s")
        assert await reaches(sessions, "s", "completed") == {"out": [1.0]}


async def test_task_queues_route_workflows_to_their_workers(cluster):
    gpu = Cluster(cluster.server, cluster.database)
    async with cluster.worker(says("cpu", name="light")) as sessions, gpu.worker(says("gpu", name="heavy")):
        for id in ("light", "heavy"):
            await sessions.start(id, session_id=id)
        assert await reaches(sessions, "light", "completed") == {"out": ["cpu"]}
        assert await reaches(sessions, "heavy", "completed") == {"out": ["gpu"]}
        assert {each.workflow_id for each in await gpu.histories()} == {f"{gpu.queue}/heavy"}


async def test_sessions_that_cannot_run_do_not_hold_up_those_behind_them(cluster, monkeypatch):
    monkeypatch.setattr(working, "_SMALLEST_WINDOW", 2)
    old, new = (
        workflow("flow", initial_state={}, phases={name: phase(human=human.approval("?"), next=name)})
        for name in ("gone", "new")
    )
    async with cluster.runtime() as other:
        await run(old, runtime=other, session_id="0")
        await other.sessions.respond("0", True)
        for _ in range(4):
            await other.sessions.resume((await other.sessions.fork("0")).id)
        await other.sessions.start("flow", session_id="last")
    async with cluster.worker(new, concurrency=1) as sessions:
        await reaches(sessions, "last", "waiting")


async def test_a_wake_up_that_temporal_loses_is_sent_again(tmp_path):
    gate = anyio.Event()

    async def held(state):
        await gate.wait()
        return "held"

    with temporal_server() as server:
        cluster = Cluster(server, tmp_path / "sessions.db")
        handle = (await cluster.client()).get_workflow_handle(f"{cluster.queue}/told")

        async def told():
            try:
                return await handle.describe()
            except RPCError:
                return False

        async with cluster.worker(one_phase(run=collect(held)), blog, concurrency=1) as sessions:
            await sessions.start("flow", session_id="running")
            await sessions.wait_for("running", "step:started")
            await sessions.start("blog", session_id="told")  # it waits in Temporal, for the only place
            await until(told)
            server.stop()
            await sessions.start("blog", session_id="untold")
            await anyio.to_thread.run_sync(server.restart, True)
            gate.set()
            for id in ("told", "untold"):
                await reaches(sessions, id, "waiting")
            await reaches(sessions, "running", "completed")
            assert [event.name for event in await sessions.events("running")].count("step:started") == 1


async def test_a_step_that_outlasts_the_heartbeat_window_is_not_started_twice(cluster, monkeypatch):
    monkeypatch.setattr(workflows, "HEARTBEAT_TIMEOUT", timedelta(seconds=2))
    starts, handle = [], (await cluster.client()).get_workflow_handle(f"{cluster.queue}/s")

    async def beating():
        pending = (await handle.describe()).raw_description.pending_activities
        return any(each.last_heartbeat_time.ToDatetime() > each.last_started_time.ToDatetime() for each in pending)

    async def given_up():
        return (await handle.describe()).close_time

    async def blocking(state):
        starts.append(1)
        await until(beating)
        time.sleep(4)  # no heartbeat can be sent
        await until(given_up)
        await anyio.sleep(3)  # for the cancellation to arrive
        return "once"

    flow = one_phase(run=collect(blocking))
    async with cluster.worker(flow) as sessions, cluster.worker(flow):
        await sessions.start("flow", session_id="s")
        assert await reaches(sessions, "s", "completed") == {"out": ["once"]}
    assert len(starts) == 1
    assert any("activity_task_timed_out" in kinds(history) for history in await cluster.histories())


async def test_work_that_outlasts_the_grace_runs_again_on_the_next_worker(cluster):
    async def endless(state):
        await anyio.sleep_forever()

    async with cluster.worker(one_phase(run=collect(endless)), grace=timedelta(seconds=0.1)) as sessions:
        await sessions.start("flow", session_id="s")
        await sessions.wait_for("s", "step:started")
    async with cluster.worker(says("again")) as sessions:
        assert await reaches(sessions, "s", "completed") == {"out": ["again"]}


async def test_an_error_in_the_block_comes_out_bare(cluster):
    with pytest.raises(ZeroDivisionError):
        async with cluster.worker(blog):
            raise ZeroDivisionError


async def test_each_firing_of_a_schedule_is_one_session(cluster):
    id = cluster.queue
    create = ["schedule", "create", "--schedule-id", id, "--cron", "0 9 * * *", "--type", "scaffold.start"]
    create += ["--task-queue", cluster.queue, "--workflow-id", "daily", "--input", '"blog"', "--input", '"otters"']
    backfill = ["schedule", "backfill", "--schedule-id", id, "--overlap-policy", "AllowAll"]
    backfill += ["--start-time", "2024-05-01T00:00:00Z", "--end-time", "2024-05-04T00:00:00Z"]
    pause = ["--paused"]  # or it would also fire when the test runs at nine
    for arguments in ([*create, *pause], backfill):
        await anyio.to_thread.run_sync(cluster.server.command, *arguments)
    expected = {f"daily-2024-05-0{day}T09:00:00Z" for day in (1, 2, 3)}

    async with cluster.worker(blog) as sessions, cluster.worker(blog):

        async def all_waiting():
            return len(await sessions.list(status="waiting")) == 3

        await until(all_waiting)
        await cluster.histories()
        # As when an activity is retried.
        client, again = await cluster.client(), min(expected)
        settings = {"args": ["blog", "otters"], "id": again, "task_queue": cluster.queue}
        assert await client.execute_workflow("scaffold.start", **settings) == again
        assert {info.id for info in await sessions.list()} == expected
        assert (await sessions.state(again))["topic"] == "otters"


async def test_a_schedule_for_an_unknown_workflow_fails_and_says_why(cluster, caplog):
    async with cluster.worker(blog) as sessions:
        with pytest.raises(WorkflowFailureError):
            await (await cluster.client()).execute_workflow("scaffold.start", "blgo", id="x", task_queue=cluster.queue)
        assert await sessions.list() == []
    assert "no workflow 'blgo'. Did you mean 'blog'?" in caplog.text
