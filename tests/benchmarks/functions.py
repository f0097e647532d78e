"""What durable calls cost: `python -m tests.benchmarks.functions [--calls N] [--waiting N]`."""

import argparse
import asyncio
import itertools
import statistics
import time

from open_scaffold import assign, context, durable, human, open_runtime, resume, run, step, workflow
from tests.benchmarks.one import scratch
from tests.benchmarks.recovery import waiting_sessions
from tests.benchmarks.scale import report
from tests.benchmarks.work import message

STEPS = 1000


def clocks():
    return time.perf_counter(), time.process_time()


def since(began):
    return [now - then for now, then in zip(clocks(), began, strict=True)]


def report_ratio(what, pairs, target):
    """Each pair holds the times of `STEPS` steps of two kinds, by the wall clock and by the processor's."""
    wall, cpu = (statistics.median(ours[clock] / base[clock] for ours, base in pairs) for clock in (0, 1))
    base = statistics.median(base[0] for _, base in pairs) / STEPS * 1e6
    report(what, f"{wall:.2f}x of {base:,.0f} µs; {cpu:.2f}x in processor time", target)


async def speak(_) -> str:
    return message()


@durable
async def calling(count: int) -> None:
    for number in range(count):
        await context().call(speak, number)


def stepping(count):
    """It overwrites one field, which is the least that a step can do to keep its result."""
    rounds = itertools.count(1)
    work = step("speak", run=speak, update=assign("last"))
    return workflow("stepping", initial_state={"last": ""}, agent=work, until=lambda _: next(rounds) >= count)


@durable
async def asking(calls: int = 0) -> bool:
    for number in range(calls):
        await context().call(speak, number)
    return await context().ask(human.approval("Go?"))


async def times_of(flow, input=None):
    with scratch() as folder:
        async with open_runtime(f"{folder}/bench.db") as runtime:
            began = clocks()
            assert (await run(flow, input, runtime=runtime)).status == "completed"
            return since(began)


async def against_a_step():
    pairs = [(await times_of(calling, STEPS), await times_of(stepping(STEPS))) for _ in range(5)]
    report_ratio("a call against a phase's step", pairs, "1.25x")


async def growth(calls):
    short, long, again = [await times_of(calling, count) for count in (STEPS, calls, STEPS)]
    long = [each * STEPS / calls for each in long]
    report_ratio(f"a call at {calls:,} against {STEPS:,}", [(long, short), (long, again)], "flat")


async def resuming(database, calls):
    async with open_runtime(database) as runtime:
        await run(asking, calls, runtime=runtime, session_id="long")
        await runtime.sessions.respond("long", True)
    async with open_runtime(database) as runtime:
        began = clocks()
        assert (await resume(asking, "long", runtime=runtime)).state.output is True
        wall, cpu = since(began)
    report(f"resuming a function with {calls:,} finished calls", f"{wall:.2f} s; {cpu:.2f} s of processor time", "1 s")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--waiting", type=int, default=10_000)
    given = parser.parse_args()
    print("| case | measured | target |\n| --- | --- | --- |")
    await against_a_step()
    with scratch() as folder:
        await resuming(f"{folder}/long.db", given.calls)
        await growth(given.calls)
        await waiting_sessions(f"{folder}/waiting.db", given.waiting, asking)


if __name__ == "__main__":
    asyncio.run(main())
