"""Real processes on one SQLite file."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from open_scaffold import SessionBusy, open_runtime, resume, run
from tests.core.durability.parts import eventually, reaches
from tests.core.durability.rival import flows
from tests.support.flows import names, payloads

ROOT = Path(__file__).parents[3]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Rival(subprocess.Popen):
    def __init__(self, folder):
        command = [sys.executable, "-m", "tests.core.durability.rival", folder]
        super().__init__(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def tell(self, *order):
        print(json.dumps(order), file=self.stdin, flush=True)

    async def outcome(self):
        return (await anyio.to_thread.run_sync(self.stdout.readline, abandon_on_cancel=True)).strip()

    def __exit__(self, *exception):
        self.kill()
        super().__exit__(*exception)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("processes")


@pytest.fixture(scope="module")
def rivals(folder):
    with Rival(folder) as first, Rival(folder) as second, Rival(folder) as third:
        assert [each.stdout.readline() for each in (first, second, third)] == ["ready\n"] * 3
        yield first, second, third


@pytest.fixture
async def runtime(folder):
    (folder / "ledger").touch()
    async with open_runtime(folder / "shared.db") as opened:
        yield opened


def keys(folder, session_id):
    return [key for key in (folder / "ledger").read_text().split() if key.startswith(session_id)]


async def inside_its_step(runtime, folder, rival):
    async def begun():
        return keys(folder, info.id)

    info = await runtime.sessions.start("gated")
    rival.tell("resume", info.id)
    await eventually(begun)
    return info.id


async def test_of_those_who_race_to_resume_exactly_one_wins(runtime, folder, rivals):
    for _ in range(10):
        info, outcomes = await runtime.sessions.start("gated"), []

        async def race(rival, id=info.id, outcomes=outcomes):
            rival.tell("resume", id)
            outcomes.append(await rival.outcome())
            if len(outcomes) == 2:
                (folder / id).touch()

        async with anyio.create_task_group() as tasks:
            for rival in rivals:
                tasks.start_soon(race, rival)
        assert outcomes == ["SESSION_BUSY", "SESSION_BUSY", "completed"]
        assert len(keys(folder, info.id)) == 2


async def test_of_those_who_race_to_answer_exactly_one_wins(runtime, folder, rivals):
    flow = flows(folder)["asking"]
    for _ in range(10):
        id = (await run(flow, runtime=runtime)).session_id
        for number, rival in enumerate(rivals):
            rival.tell("respond", id, number == 1, None, f"rival {number}")
        outcomes = [await rival.outcome() for rival in rivals]
        assert sorted(outcomes) == ["ALREADY_ANSWERED", "ALREADY_ANSWERED", "done"]
        winner = outcomes.index("done")
        assert (await resume(flow, id, runtime=runtime)).state == {"out": [winner == 1]}
        assert [each.by for each in await payloads(runtime, id, "input:response")] == [f"rival {winner}"]


async def test_a_signal_and_a_pause_reach_a_session_that_runs_elsewhere(runtime, folder, rivals):
    id = await inside_its_step(runtime, folder, rivals[0])
    await runtime.sessions.signal(id, "hello")
    await runtime.sessions.pause(id)
    await runtime.sessions.wait_for(id, "workflow:pausing", timeout=60)
    (folder / id).touch()
    assert await rivals[0].outcome() == "paused"
    assert await runtime.sessions.state(id) == {"out": [1]}
    assert (await resume(flows(folder)["gated"], id, runtime=runtime)).state == {"out": [1, 1], "signal": "hello"}


async def test_an_abort_cancels_work_elsewhere_and_a_follower_here_sees_it_all(runtime, folder, rivals):
    id = await inside_its_step(runtime, folder, rivals[0])
    async with runtime.sessions.follow(id) as events:
        rivals[1].tell("abort", id, "enough")
        assert [event async for event in events] == await runtime.sessions.events(id)
    assert (await rivals[0].outcome(), await rivals[1].outcome()) == ("aborted", "done")
    assert [each.reason for each in await payloads(runtime, id, "workflow:aborted")] == ["enough"]


async def test_a_childs_question_is_answered_from_another_process_and_its_step_runs_once(runtime, folder, rivals):
    waiting = await run(flows(folder)["parent"], runtime=runtime)
    rivals[0].tell("respond", waiting.session_id, "Ada")
    rivals[0].tell("resume", waiting.session_id)
    assert (await rivals[0].outcome(), await rivals[0].outcome()) == ("done", "completed")
    (child,) = await runtime.sessions.list(parent=waiting.session_id)
    assert len(keys(folder, child.id)) == len(waiting.pending) == 1
    assert (await names(runtime, waiting.session_id)).count("input:requested") == 1


async def test_workers_share_a_file_and_run_each_step_once(runtime, folder, rivals):
    for rival in rivals:
        rival.tell("work")
        assert await rival.outcome() == "working"
    try:
        ids = [(await runtime.sessions.start("quick")).id for _ in range(30)]
        for id in ids:
            await reaches(runtime, id, "completed")
    finally:
        for rival in rivals:
            rival.tell("stop")
            await rival.outcome()
    assert [len(keys(folder, id)) for id in ids] == [3] * 30


async def test_a_worker_takes_over_from_a_killed_process_with_the_same_key(runtime, folder):
    flow = flows(folder)["gated"]
    with Rival(folder) as victim:
        id = await inside_its_step(runtime, folder, victim)
        with pytest.raises(SessionBusy):
            await resume(flow, id, runtime=runtime)
        with pytest.raises(SessionBusy):
            await runtime.sessions.delete(id)
    assert (await runtime.sessions.get(id)).status == "interrupted"
    (folder / id).touch()
    async with runtime.worker([flow]):
        await reaches(runtime, id, "completed")
    cut_short, again, second = keys(folder, id)
    assert cut_short == again != second
    assert [each.attempt for each in await payloads(runtime, id, "step:started")] == [1, 1, 1]


async def test_sigterm_lets_a_worker_finish_the_work_in_flight(runtime, folder):
    async def begun():
        return keys(folder, id)

    target, id = folder / "served.py", (await runtime.sessions.start("gated")).id
    target.write_text(
        "from pathlib import Path\nfrom tests.core.durability.rival import flows\n"
        "gated = flows(Path(__file__).parent)['gated']\n"
    )
    command = [Path(sys.executable).with_name("scaffold"), "worker", target, "--database", folder / "shared.db"]
    with subprocess.Popen(command, env={**os.environ, "PYTHONPATH": str(ROOT)}) as worker:
        try:
            await eventually(begun)
            worker.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                worker.wait(0.3)
            (folder / id).touch()
            assert worker.wait(60) == 0
        finally:
            worker.kill()
    assert len(keys(folder, id)) == len((await runtime.sessions.state(id))["out"]) > 0


@pytest.mark.timeout(900)
@pytest.mark.parametrize("argument", ["42", "--every-write"])
def test_kills_lose_and_repeat_nothing(argument):
    command = [sys.executable, "-m", "tests.core.durability.kills", argument]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kills = [int(count) for count in re.findall(r"kills: .* (\d+) \|", done.stdout)]
    assert (len(kills), sum(kills)) == (8, 42) if argument == "42" else sum(kills) > 20


@pytest.mark.timeout(900)
@pytest.mark.parametrize("mode", ["--functions", "--acting"])
def test_kills_lose_and_repeat_no_call_of_a_function_and_no_act_of_an_agent(mode):
    command = [sys.executable, "-m", "tests.core.durability.kills", "10", mode]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "sessions that ended like an unbroken run" in done.stdout


@pytest.mark.timeout(900)
@pytest.mark.parametrize("mode", ["--disturbed", "--worker"])
def test_kills_among_deploys_pauses_and_forks_strand_nothing_and_are_no_crash_loop(mode):
    command = [sys.executable, "-m", "tests.core.durability.kills", "20", mode]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "forks that ended like an unbroken run" in done.stdout
