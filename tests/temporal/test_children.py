"""Children on other workers still belong to their parent."""

import anyio
import pytest

from open_scaffold import append, assign, context, human, phase, subflow, workflow
from open_scaffold_temporal import waking
from tests.support.flows import blog, collect, one_phase
from tests.temporal.parts import PATIENCE, reaches, until


@pytest.fixture(autouse=True)
def patient_parents(monkeypatch):
    """So that a slow machine does not decide where a child runs."""
    monkeypatch.setattr(waking, "_OFFER_STANDS", PATIENCE)


def parent_of(child, count=1, name="parent"):
    work = subflow(child, update=lambda state, draft, item: draft["out"].append(state))
    return one_phase(name=name, run=work, for_each=lambda state: list(range(count)), parallel=count)


class Ledger:
    """Each worker has its own copy of the code, which signs with that worker's name and waits at the gate."""

    def __init__(self):
        self.runs, self.gate = [], anyio.Event()

    def child(self, worker, steps=1):
        async def sign(state):
            self.runs.append((worker, context().session_id))
            context().emit("signed", worker)
            await self.gate.wait()
            return worker

        return one_phase(name="child", run=collect(sign), until=lambda state: len(state["out"]) == steps)


async def only_child(sessions):
    (child,) = await sessions.list(parent="p")
    return child.id


async def test_children_spread_across_workers(cluster):
    ledger = Ledger()
    a, b, c = (cluster.worker(parent_of(ledger.child(name), 5), concurrency=2) for name in "abc")
    async with a as sessions, b, c:
        await sessions.start("parent", session_id="p")
        await until(lambda: len(ledger.runs) == 5)  # in six places, of which the parent has one
        ledger.gate.set()
        state = await reaches(sessions, "p", "completed")
        signed = [event for event in await sessions.events("p") if event.name == "signed"]
    assert {worker for worker, _ in ledger.runs} == set("abc")
    assert len(set(ledger.runs)) == len(ledger.runs) == len(signed) == 5
    assert sorted(child["out"][0] for child in state["out"]) == sorted(worker for worker, _ in ledger.runs)


async def test_a_full_worker_runs_three_generations_by_itself(cluster, monkeypatch):
    monkeypatch.setattr(waking, "_OFFER_STANDS", 0.2)
    family = parent_of(parent_of(one_phase(run=collect(lambda state: "leaf")), 2, name="middle"))
    async with cluster.worker(family, concurrency=1) as sessions:
        await sessions.start("parent", session_id="p")
        assert await reaches(sessions, "p", "completed") == {"out": [{"out": [{"out": ["leaf"]}] * 2}]}


async def test_grandchildren_with_one_name_run_their_own_code(cluster):
    twins = [one_phase(name="twin", run=collect(lambda state, word=word: word)) for word in ("left", "right")]
    middle = one_phase(name="middle", run=[subflow(twin, update=append("out")) for twin in twins])
    async with cluster.worker(parent_of(middle)) as sessions:
        await sessions.start("parent", session_id="p")
        state = await reaches(sessions, "p", "completed")
        assert len({each.workflow_id for each in await cluster.histories()}) == 4
    assert state == {"out": [{"out": [{"out": ["left"]}, {"out": ["right"]}]}]}


async def test_questions_and_replies_come_up_and_answers_go_down(cluster):
    work = subflow(
        blog, input=lambda _, item: f"topic {item}", update=lambda post, draft, _: draft["out"].append(post.text)
    )
    parent = one_phase(name="parent", run=work, for_each=lambda state: [0, 1], parallel=2)
    async with cluster.worker(parent) as sessions, cluster.worker(parent):
        await sessions.start("parent", session_id="p")
        await reaches(sessions, "p", "waiting")
        questions = (await sessions.get("p")).pending
        assert [question.prompt for question in questions] == ["Publish?"] * 2
        for question in questions:
            await sessions.respond("p", True, question.id)
        state = await reaches(sessions, "p", "completed")
    assert state["out"] == [f"On: Write about topic {item}." for item in (0, 1)]


async def test_a_childs_sleep_and_deadline_are_kept(cluster):
    question = human.freeform("Name?", timeout=0.3, default="nobody")
    phases = {
        "nap": phase(sleep=0.3, next="ask"),
        "ask": phase(human=question, on_response=assign("name"), next="end"),
        "end": phase.terminal(),
    }
    async with cluster.worker(parent_of(workflow("child", initial_state={"name": ""}, phases=phases))) as sessions:
        await sessions.start("parent", session_id="p")
        assert await reaches(sessions, "p", "completed") == {"out": [{"name": "nobody"}]}


async def test_a_child_that_fails_elsewhere_fails_its_parent_once(cluster):
    tries = []

    def flaky(state):
        tries.append(1)
        return 1 / (len(tries) - 1)

    async with cluster.worker(parent_of(one_phase(run=collect(flaky)))) as sessions:
        await sessions.start("parent", session_id="p")
        await reaches(sessions, "p", "failed")
        assert "ZeroDivisionError" in (await sessions.get("p")).error["message"]
        await cluster.histories()
        assert len(tries) == 1
        await sessions.resume("p")
        assert await reaches(sessions, "p", "completed") == {"out": [{"out": [1.0]}]}


async def test_pause_and_abort_reach_a_child_on_another_worker(cluster):
    ledger = Ledger()
    a, b = (cluster.worker(parent_of(ledger.child(name, steps=2)), concurrency=1) for name in "ab")
    async with a as sessions, b:
        await sessions.start("parent", session_id="p")
        await until(lambda: ledger.runs)
        child = await only_child(sessions)
        await sessions.pause("p")
        await sessions.wait_for(child, "workflow:pausing")
        ledger.gate.set()
        await reaches(sessions, "p", "paused")
        assert await reaches(sessions, child, "paused") == {"out": [ledger.runs[0][0]]}

        ledger.gate = anyio.Event()
        await sessions.resume("p")
        await until(lambda: len(ledger.runs) == 2)
        await sessions.abort("p")
        await reaches(sessions, child, "aborted")


async def test_a_parents_worker_stops_without_waiting_for_a_child_elsewhere(cluster):
    ledger, begun, hire, stopped = Ledger(), anyio.Event(), anyio.Event(), anyio.Event()

    async def wait_for_help(state):
        begun.set()
        await hire.wait()

    def code(worker):
        child = subflow(ledger.child(worker, steps=10**6), update=append("out"))
        phases = {"wait": phase(run=collect(wait_for_help), next="work"), "work": phase(run=child, next="work")}
        return workflow("parent", initial_state={"out": []}, phases=phases)

    async def first_worker():
        async with cluster.worker(code("a"), concurrency=1, grace=None) as sessions:
            await sessions.start("parent", session_id="p")
            await until(lambda: ledger.runs)
        stopped.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(first_worker)
        await begun.wait()
        async with cluster.worker(code("b"), concurrency=1) as sessions:
            hire.set()
            await until(stopped.is_set)
            child = await only_child(sessions)
            assert ledger.runs == [("b", child)]
            assert (await sessions.get("p")).status == "queued"

            # No worker has room for the parent, so it cannot pass this on.
            await sessions.pause("p")
            ledger.gate.set()
            await reaches(sessions, child, "queued")
