"""Durable functions under every disturbance: cut logs, races, deploys, timeouts and moves between stores."""

import asyncio
from functools import partial

import anyio
import pytest
from hypothesis import given, settings

from open_scaffold import Retry, StepError, context, durable, execute, human, open_runtime, resume, run
from open_scaffold_testing import ManualClock, check_every_prefix
from tests.support import generated_functions as functions
from tests.support.flows import collect, one_phase, scripted


def in_memory(**settings):
    return open_runtime(":memory:", clock=ManualClock(), **settings)


@pytest.mark.parametrize("part", functions.EVERYTHING[1:], ids=["nested", "try", "agent", "children"])
@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_every_prefix_of_each_kind_of_call(part, anyio_backend):
    await functions.check_program(part, in_memory)


@settings(max_examples=5)
@given(functions.programs)
def test_every_prefix_of_a_generated_function(program):
    anyio.run(functions.check_program, program, in_memory)


async def test_a_timer_that_ends_while_the_function_is_being_cancelled_still_wakes_it():
    clock = ManualClock()

    @durable
    async def tidy() -> str:
        try:
            await context().sleep(60)
        finally:
            with anyio.CancelScope(shield=True):
                clock.advance(61)
                await anyio.sleep(0.05)
        return "woken"

    async with scripted(clock=clock, quiet_time=0.2) as runtime:
        assert (await run(tidy, runtime=runtime)).state.output == "woken"


@pytest.mark.parametrize("late", ["the failing branch", "the other"])
async def test_a_rerun_fails_a_task_group_at_the_point_where_it_first_failed(late):
    booked, runs, hanging = [], [], anyio.Event()

    async def book(what: str) -> str:
        booked.append(what)
        if what == "car":
            hanging.set()
            await anyio.sleep_forever()
        if what == "flight":
            await hanging.wait()
            raise ValueError
        return what

    @durable
    async def trip() -> list[str]:
        ctx, done = context(), []
        runs.append(1)

        async def branch(name, *wanted):
            await anyio.sleep(0.05 if name == late and len(runs) > 1 else 0)
            for what in wanted:
                done.append(await ctx.call(book, what))

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(branch, "the failing branch", "flight")
                tasks.start_soon(branch, "the other", "hotel", "car")
        except* StepError:
            await ctx.ask(human.approval("Undo?"))
        return [await ctx.call(book, f"no {what}") for what in done]

    async with scripted(quiet_time=1) as runtime:
        await run(trip, runtime=runtime, session_id="s")
        await runtime.sessions.respond("s", True)
        assert (await resume(trip, "s", runtime=runtime)).state.output == ["no hotel"]
    assert sorted(booked) == ["car", "flight", "hotel", "no hotel"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_cancelling_a_gather_that_returns_exceptions_ends_no_more_than_its_function(anyio_backend):
    async def tidy():
        try:
            await context().ask(human.approval("Go?"))
        except asyncio.CancelledError:
            return None
        return "asked"

    @durable
    async def gathering() -> list:
        return await asyncio.gather(tidy(), context().call(abs, -1), return_exceptions=True)

    async with scripted(quiet_time=0.2) as runtime, execute(gathering, runtime=runtime) as execution:
        async for event in execution:
            if event.name == "step:waiting":
                await execution.respond(True)
        assert (await execution.result()).state.output == ["asked", 1]


async def test_a_step_that_times_out_keeps_its_finished_calls_for_its_retry():
    ran = []

    async def work(number: int) -> int:
        ran.append(number)
        if ran == [0, 1]:
            await anyio.sleep_forever()
        return number

    async def outer(state):
        return [await context().call(work, number) for number in range(2)]

    flow = one_phase(run=collect(outer, timeout=0.5, retry=Retry(attempts=2, backoff=0.001)))
    async with scripted() as runtime:
        assert (await run(flow, runtime=runtime)).state == {"out": [[0, 1]]}
    assert ran == [0, 1, 1]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_every_prefix_of_a_fan_out_whose_items_ask_retry_and_fail(anyio_backend):
    async def item(state, number):
        answer = await context().ask(human.approval("Same?"))
        if number == 1:
            await context().call(int, "one")
        return [await context().call(abs, -number), answer]

    flow = one_phase(
        run=collect(item, retry=Retry(attempts=2, backoff=1)),
        for_each=lambda state: range(3),
        parallel=2,
        on_item_error=lambda error, draft, number: draft["out"].append("failed"),
    )
    async with in_memory(quiet_time=0.2) as runtime:
        forks = await check_every_prefix(flow, runtime=runtime, answers=[True, True, False])
        assert await runtime.sessions.state(forks[0].id) == {"out": [[0, True], "failed", [2, False]]}


WAITING = ("group", ("each", ("call",), ("agent",)), ("nested", ("child", ("each", ("call",), ("receive",), ("ask",)))))


async def test_a_waiting_function_is_paused_moved_to_another_store_and_finished_by_newer_code(tmp_path):
    ran = []

    def ledger(unit, key):
        ran.append(unit)

    opened = partial(in_memory, providers=functions.flows.providers(ledger), quiet_time=functions.QUIET_TIME)
    async with opened() as source, opened() as target:
        await run(functions.build(WAITING, ledger), runtime=source, session_id="s")
        await source.sessions.pause("s")
        await source.sessions.export("s", tmp_path / "s.jsonl")
        await target.sessions.import_(tmp_path / "s.jsonl")
        async with target.worker([functions.build(WAITING, ledger, version=2)]):
            await target.sessions.resume("s")
            info = await functions.attend(target.sessions, "s")
    assert (info.status, info.version, len(ran)) == ("completed", 2, 5)


async def test_an_abort_reaches_the_child_of_a_nested_call():
    async with in_memory(providers=functions.flows.providers(print), quiet_time=functions.QUIET_TIME) as runtime:
        await run(functions.build(WAITING, print), runtime=runtime, session_id="s")
        await runtime.sessions.abort("s")
        assert [(info.status, info.pending, info.signals) for info in await runtime.sessions.list()] == [
            ("aborted", [], [])
        ] * 2
