"""Whatever became of a session, and whichever release stored it, unchanged code gives `same`."""

import random
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import anyio
import attrs
import pytest

from open_scaffold import (
    Compact,
    ProviderError,
    Retry,
    agent,
    append,
    backtest,
    chat,
    execute_workflow,
    human,
    open_runtime,
    phase,
    resume,
    run,
    subflow,
    workflow,
)
from open_scaffold.providers import FunctionProvider
from open_scaffold_testing import ScriptedAnswers
from tests.core.backtests.generated import ENDED, World, everyone, opened
from tests.formats.flows import trip
from tests.support import generated_flows
from tests.support.flows import collect, one_phase
from tests.support.generated_flows import Stage, Work
from tests.support.release import release_folder, run_release

V1 = Path(__file__).parents[2] / "formats/v1"
echo = FunctionProvider(lambda request: f"On: {request.messages[-1].text}")


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def check_all_same(flow, runtime, world, folder, count, **options):
    world.take()
    report = await backtest(flow, runtime=runtime, into=folder / "backtests.db", **options)
    differing = [(each.session_id, each.outcome, each.reason) for each in report.trials if each.outcome != "same"]
    assert (differing, report.unreadable, *world.take()) == ([], {}, {}, [])
    assert len(report.trials) == count
    async with open_runtime(folder / "backtests.db") as own:
        assert {info.status for info in await everyone(own.sessions)} <= set(ENDED)


async def test_the_samples_of_format_1(tmp_path):
    database, world = await anyio.to_thread.run_sync(shutil.copy, V1 / "sessions.db", tmp_path), World(echo)
    async with open_runtime(database, providers={"sample": world}) as runtime:
        ids = [info.id for info in await runtime.sessions.list(workflow="trip")]
        await check_all_same(trip(lambda state, stop: world.ledger(stop)), runtime, world, tmp_path, 5, sessions=ids)


RUN_PLANS = """
import logging, random, sys, anyio
from open_scaffold import execute, open_runtime
from tests.support import generated_flows as flows

async def main():
    logging.disable(logging.CRITICAL)
    plans = [flows.EVERYTHING, *(flows.random_plan(random.Random(seed)) for seed in range(3))]
    async with open_runtime(sys.argv[1], providers=flows.providers(lambda *entry: None)) as runtime:
        for number, plan in enumerate(plans):
            async with execute(flows.build(plan, lambda *entry: None, f"plan{number}"), runtime=runtime) as run:
                async for event in run:
                    if event.name == "input:requested" and (answer := flows.answer(event.payload.request)) is not None:
                        await run.respond(answer, event.payload.id)

anyio.run(main)
"""


def run_released_plans(database):
    """Gives the release's generator of workflows, on today's engine."""
    run_release(RUN_PLANS, database)
    return SimpleNamespace(**runpy.run_path(str(release_folder() / "tests/support/generated_flows.py")))


async def test_generated_sessions_that_the_release_ran(tmp_path):
    flows = await anyio.to_thread.run_sync(run_released_plans, tmp_path / "release.db")
    plans = [flows.EVERYTHING, *(flows.random_plan(random.Random(seed)) for seed in range(3))]
    world = World(flows.providers(lambda *entry: None)["fake"])
    async with open_runtime(tmp_path / "release.db", providers={"fake": world}) as runtime:
        for number, plan in enumerate(plans):
            await check_all_same(flows.build(plan, world.ledger, f"plan{number}"), runtime, world, tmp_path, 1)


def errands(world):
    """Each part reads the state, so a fork's patch shows in all that follows it."""

    async def fetch(state, item=None):
        world.ledger(item)
        return f"{state['note']} {item}"

    def writer(name):
        return agent(name, model="fake:m", prompt=lambda state: f"{name} {state['note']}", update=append("out"))

    phases = {
        "nap": phase(run=writer("inner"), sleep=0.001, next="last"),
        "last": phase(run=collect(fetch, "last"), next="done"),
        "done": phase.terminal(),
    }
    child = workflow("child", initial_state={"note": "", "out": []}, phases=phases)
    return workflow(
        "errands",
        initial_state={"note": "", "out": []},
        phases={
            "fetch": phase(run=collect(fetch), for_each=lambda state: "ab", parallel=1, sleep=0.001, next="write"),
            "write": phase(run=writer("outer"), human=human.approval("Go?"), on_response=append("out"), next="hand"),
            "hand": phase(
                run=subflow(child, update=lambda child, draft: draft["out"].append(child["out"])), next="end"
            ),
            "end": phase(run=collect(fetch), next="done"),
            "done": phase.terminal(),
        },
    )


async def test_a_fork_that_was_patched_at_any_position(tmp_path):
    patches = [{"op": "replace", "path": "/note", "value": "patched"}]
    async with opened(echo) as (runtime, world):
        flow = errands(world)
        await run(flow, runtime=runtime, session_id="s", observer=ScriptedAnswers([True]))
        length = (await runtime.sessions.get("s")).length
        for position in range(3, length):
            fork = await runtime.sessions.fork("s", position, patches=patches)
            await resume(flow, fork.id, runtime=runtime, observer=ScriptedAnswers([True]))
        await check_all_same(flow, runtime, world, tmp_path, length - 2)


async def test_a_session_that_was_aborted_at_any_position(tmp_path):
    async with opened(echo) as (runtime, world):
        flow = errands(world)
        await run(flow, runtime=runtime, session_id="s", observer=ScriptedAnswers([True]))
        length = (await runtime.sessions.get("s")).length
        for position in range(3, length):
            fork = await runtime.sessions.fork("s", position)
            await runtime.sessions.abort(fork.id, f"at {position}")
        await check_all_same(flow, runtime, world, tmp_path, length - 2)


async def test_a_session_that_was_aborted_while_it_waited_to_try_a_model_again(tmp_path):
    def overloaded(request):
        raise ProviderError("OVERLOADED", retryable=True)

    flow = one_phase(run=agent("a", model="fake:m", prompt="Go.", retry=Retry(attempts=3, backoff=600)))
    async with opened(FunctionProvider(overloaded)) as (runtime, world):
        async with runtime.worker([flow]):
            await runtime.sessions.start("flow", session_id="s")
            await runtime.sessions.wait_for("s", "agent:retried")
            await runtime.sessions.abort("s")
            await runtime.sessions.wait_for("s", "workflow:aborted")
        await check_all_same(flow, runtime, world, tmp_path, 1)


async def test_a_session_that_was_aborted_anywhere_among_an_agent_s_tools(tmp_path):
    async with opened(generated_flows.providers(lambda *entry: None)["fake"]) as (runtime, world):
        flow = generated_flows.build((Stage((Work("agent", tools=("approved", "denied")),)),), world.ledger)
        await run(flow, runtime=runtime, session_id="s", observer=ScriptedAnswers(generated_flows.answer))
        length = (await runtime.sessions.get("s")).length
        for position in range(3, length):
            await runtime.sessions.abort((await runtime.sessions.fork("s", position)).id)
        await check_all_same(flow, runtime, world, tmp_path, length - 2)


async def test_a_session_that_began_from_a_chosen_state_and_phase(tmp_path):
    async with opened(echo) as (runtime, world):
        chosen = {"resume_phase": "hand", "resume_state": {"note": "mine", "out": []}}
        await execute_workflow(errands(world), **chosen)(runtime)
        await check_all_same(errands(world), runtime, world, tmp_path, 1)


async def test_a_compacted_conversation(tmp_path):
    host = agent("host", model="fake:m", compact=Compact(tokens=300, keep=2))
    async with opened(echo) as (runtime, world):
        for number in range(8):
            await runtime.sessions.send("c", f"{number} {'word ' * 40}", workflow="talk")
            await resume(chat("talk", host), "c", runtime=runtime)
        assert sum(event.name == "agent:compacted" for event in await runtime.sessions.events("c")) > 1
        await check_all_same(chat("talk", host), runtime, world, tmp_path, 1)
        roomy = chat("talk", attrs.evolve(host, compact=None))
        (trial,) = (await backtest(roomy, runtime=runtime, into=tmp_path / "backtests.db")).trials
        assert trial.outcome == "changed" and 0 < world.requests.total() < 8
