"""A step that kills its worker fails its own session, and no other."""

import subprocess
import sys
from collections import Counter

import anyio
import pytest

from open_scaffold import InMemoryEventStore, open_runtime, resume, run, subflow
from open_scaffold.engine.hosts import quarantine
from open_scaffold_testing import ManualClock
from tests.core.durability.parts import Gate, counting, eventually, reaches
from tests.support.flows import one_phase, payloads

WORKER = """
import asyncio, os, sys
from datetime import timedelta
from open_scaffold import assign, open_runtime, step, workflow
from open_scaffold.engine.machine import crashes

crashes._FIRST_BACKOFF = timedelta(milliseconds=10)

async def work(state):
    with open("ledger", "a") as ledger:
        print(state["name"], file=ledger)
    if state["name"] == "killer" and not os.path.exists("mended"):
        await asyncio.sleep(0.1)
        os._exit(137)
    await asyncio.sleep(0.2)

flow = workflow("w", initial_state={"name": ""}, start=assign("name"), agent=step("work", run=work))

async def main():
    async with open_runtime("s.db") as runtime, runtime.worker([flow]):
        while await runtime.sessions.list(status=["queued", "running", "waiting", "interrupted"]):
            await asyncio.sleep(0.02)

asyncio.run(main())
"""


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_killer_fails_and_its_neighbours_finish(tmp_path, anyio_backend):
    def work():
        return subprocess.run([sys.executable, "-c", WORKER], cwd=tmp_path, timeout=100).returncode

    async with open_runtime(tmp_path / "s.db") as runtime:
        sessions = runtime.sessions
        for name in ["killer", *(f"healthy{n}" for n in range(12))]:
            await sessions.start("w", name, session_id=name)
        assert [work() for _ in range(7)] == [137] * 6 + [0]
        runs = Counter((tmp_path / "ledger").read_text().split())
        assert runs.pop("killer") == 6 and max(runs.values()) <= 4
        assert len(await sessions.list(status="completed")) == 12
        error = (await sessions.get("killer")).error
        assert error["code"] == "CRASH_LOOP" and "'work'" in error["message"]
        (tmp_path / "mended").touch()
        await sessions.resume("killer")
        assert work() == 0 and (await sessions.get("killer")).status == "completed"


class Dying(InMemoryEventStore):
    """Once `dead`, it takes no append, as if the writer's process were gone."""

    dead = False

    async def append(self, *arguments):
        if self.dead:
            raise OSError("The process is gone.")
        return await super().append(*arguments)


async def crash(runtime, flow, gate, id="s"):
    """Run a worker until the gate's step has begun once more, and let it die there."""
    calls = gate.calls
    async with runtime.worker([flow], grace=0):
        await eventually(lambda: _has_begun(runtime, gate, calls))
        runtime.store.dead = True
    runtime.store.dead = False
    assert (await runtime.sessions.get(id)).status == "interrupted"


async def _has_begun(runtime, gate, calls):
    runtime.clock.advance(10)
    return gate.calls > calls


@pytest.fixture
async def runtime():
    async with open_runtime(store=Dying(), clock=ManualClock()) as opened:
        yield opened


async def test_progress_between_crashes_keeps_a_session_from_suspicion(runtime):
    gate, reached = Gate(), set()

    async def every_step_once(state):
        if len(state["out"]) not in reached:
            reached.add(len(state["out"]))
            await gate.run(state)

    await runtime.sessions.start("flow", session_id="s")
    for _ in range(8):
        await crash(runtime, counting(9, every_step_once), gate)
    assert [resumed.crashes for resumed in await payloads(runtime, "s", "workflow:resumed")] == [1] * 7


async def test_a_worker_that_is_stopped_has_not_crashed(runtime):
    flow = counting(1, (gate := Gate()).run)
    await runtime.sessions.start("flow", session_id="s")
    for calls in range(8):
        async with runtime.worker([flow], grace=0):
            await eventually(lambda calls=calls: _has_begun(runtime, gate, calls))
    assert [resumed.crashes for resumed in await payloads(runtime, "s", "workflow:resumed")] == [1]


async def test_a_childs_crashes_count_for_its_parent_and_the_waits_double(runtime):
    flow = one_phase(name="parent", run=subflow(counting(1, (gate := Gate()).run)))
    await runtime.sessions.start("parent", session_id="s")
    for _ in range(6):
        await crash(runtime, flow, gate)
    async with runtime.worker([flow]):
        assert (await reaches(runtime, "s", "failed")).error["code"] == "CRASH_LOOP"
    crashed = [event for event in await runtime.sessions.events("s") if event.name == "workflow:crashed"]
    assert [(event.payload.wake_at - event.timestamp).total_seconds() for event in crashed] == [0.5, 1, 2, 4]
    gate.opened.set()
    assert (await resume(flow, "s", runtime=runtime)).status == "completed"


async def test_letters_between_crashes_do_not_hide_them(runtime):
    flow = counting(1, (gate := Gate()).run)
    await runtime.sessions.start("flow", session_id="s")
    for _ in range(6):
        await crash(runtime, flow, gate)
        await runtime.sessions.signal("s", 1, name="news")
    async with runtime.worker([flow]):
        assert (await reaches(runtime, "s", "failed")).error["code"] == "CRASH_LOOP"


async def test_resume_does_not_wait_for_the_backoff(runtime):
    flow = counting(1, (gate := Gate()).run)
    await runtime.sessions.start("flow", session_id="s")
    for _ in range(2):
        await crash(runtime, flow, gate)
    async with runtime.worker([flow]):
        assert (await reaches(runtime, "s", "waiting")).wake_at is not None
    gate.opened.set()
    assert (await run(flow, session_id="s", runtime=runtime)).status == "completed"
    assert (await payloads(runtime, "s", "workflow:resumed"))[-1].crashes == 0


async def test_a_suspect_holds_the_others_back_but_not_for_ever(runtime, monkeypatch):
    flow = counting(1, (gate := Gate()).run)
    await runtime.sessions.start("flow", session_id="s")
    for _ in range(2):
        await crash(runtime, flow, gate)
    for patience, status in ((600, "queued"), (0, "completed")):
        monkeypatch.setattr(quarantine, "_PATIENCE", patience)
        async with runtime.worker([flow, counting(1, name="other")], grace=0):
            await eventually(lambda calls=gate.calls: _has_begun(runtime, gate, calls))
            other = await runtime.sessions.start("other")
            await anyio.sleep(0.1)
            await reaches(runtime, other.id, status)
