"""The detector of blocking calls, which watches every test of core, the server and the client."""

import time

import pytest

from open_scaffold import care, open_runtime, phase, run, step, workflow
from open_scaffold.layers.sql import request_thread
from tests.support import blocking


@pytest.fixture
def anyio_backend():
    return "asyncio"


def flow_of(function):
    phases = {"work": phase(run=step("work", run=function), next="end"), "end": phase.terminal()}
    return workflow("flow", initial_state={}, phases=phases)


async def test_our_code_is_caught_when_it_looks_at_the_disk_from_the_loop(blocked, tmp_path):
    care.database_file(tmp_path / "a.db")
    assert blocked and "in sqlite_path" in blocked[0]
    blocked.clear()


async def test_a_step_of_a_test_may_block(blocked):
    async def nap(state):
        time.sleep(0.001)

    assert (await run(flow_of(nap))).status == "completed"
    assert blocked == []


@pytest.mark.parametrize("excused", [True, False])
async def test_only_the_policy_excuses_the_wait_for_a_commit(excused, blocked, monkeypatch, tmp_path):
    # Every commit then counts as quick, however busy the machine is.
    monkeypatch.setattr(request_thread, "_QUICK", 60)
    monkeypatch.setattr(request_thread, "_CLOSELY", 60)
    if not excused:
        monkeypatch.setattr(blocking, "MAY_BLOCK", blocking.MAY_BLOCK[1:])
    async with open_runtime(database=tmp_path / "a.db") as runtime:
        await run(flow_of(lambda state: None), runtime=runtime)
    assert bool(blocked) is not excused
    assert all("SimpleQueue.get" in each and "in _wait" in each for each in blocked)
    blocked.clear()
