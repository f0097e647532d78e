"""What recovery costs: `python -m tests.benchmarks.recovery [--steps N] [--waiting N]`."""

import argparse
import asyncio
import gc
import statistics
import sys
import time
import tracemalloc
from collections import Counter
from datetime import timedelta

from open_scaffold import assign, human, open_runtime, phase, run, step, workflow
from tests.benchmarks.one import megabytes, scratch
from tests.benchmarks.scale import report, timed

asking = workflow(
    "asking",
    initial_state={},
    phases={
        "ask": phase(human=human.approval("Go?", timeout=timedelta(days=30), default=False), next="done"),
        "done": phase.terminal(),
    },
)


def counting(steps, each=None):
    async def count(state):
        if each is not None:
            await each()
        return state["count"] + 1

    work = step("count", run=count, update=assign("count"))
    return workflow(
        "counting", initial_state={"count": 0}, agent=work, until=lambda s: s["count"] >= steps, max_steps=None
    )


async def victim(database, steps):
    """Says when it is inside the step after `steps`, and stays there."""
    calls = 0

    async def hang_at_the_end():
        nonlocal calls
        if (calls := calls + 1) > steps:
            print(flush=True)
            await asyncio.Event().wait()

    async with open_runtime(database) as runtime:
        await run(counting(sys.maxsize, hang_at_the_end), runtime=runtime, session_id="long")


async def long_session(database, steps):
    command = [sys.executable, "-m", "tests.benchmarks.recovery", "--victim", database, "--steps", str(steps)]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    await process.stdout.readline()
    working = asyncio.Event()

    async def note():
        working.set()

    async with open_runtime(database) as runtime:
        async with runtime.worker([counting(steps + 1, note)]):
            await asyncio.sleep(0.3)  # the worker has looked once, and is idle
            process.kill()
            took = await timed(working.wait())
            await process.wait()
        report(f"from `kill -9` at step {steps:,} until a worker runs that step again", f"{took:.2f} s", "1 s")
        length = (await runtime.sessions.get("long")).length
    before = megabytes(database)
    async with open_runtime(database) as runtime:
        patches = [{"op": "replace", "path": "/count", "value": 0}]
        times = [await timed(runtime.sessions.fork("long", length * n // 20, patches)) for n in range(1, 21)]
    report(f"a patched fork of {steps:,} steps, worst of 20 positions", f"{max(times):.2f} s", "1 s")
    report("its size on disk", f"{(megabytes(database) - before) * 1000 / 20:.1f} KB", "no events copied")


async def idle_worker(database, flow):
    """The memory that a worker holds, its processor time and store calls a second, and how soon it takes an answer."""
    async with open_runtime(database) as runtime:
        calls = Counter()
        for name in ("ready", "get", "read", "list", "acquire", "inbox"):
            real = getattr(runtime.store, name)
            setattr(runtime.store, name, lambda *given, name=name, real=real: calls.update([name]) or real(*given))
        tracemalloc.start()
        async with runtime.worker([flow]):
            await asyncio.sleep(0.5)
            gc.collect()
            memory = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            calls.clear()
            began = time.process_time()
            await asyncio.sleep(2)
            load, asked = (time.process_time() - began) / 2, calls.total() / 2
            delays = []
            for info in await runtime.sessions.list(status="waiting", limit=9):
                await runtime.sessions.respond(info.id, True)
                delays.append(await timed(runtime.sessions.wait_for(info.id, "workflow:completed")))
    delay = statistics.median(delays) * 1000
    return f"{memory / 1000:.0f} KB, {load:.1%} of a core, {asked:.0f} store calls a second; {delay:.0f} ms"


async def waiting_sessions(database, count, flow=asking):
    for total in (10, count):
        async with open_runtime(database) as runtime:
            for first in range(len(await runtime.sessions.list(status="waiting")), total, 500):
                await asyncio.gather(*(run(flow, runtime=runtime) for _ in range(first, min(first + 500, total))))
        report(f"an idle worker with {total:,} waiting; an answer's delay", await idle_worker(database, flow), "flat")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--victim", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.victim:
        await victim(given.victim, given.steps)
    print("| what | measured | target |\n| --- | --- | --- |")
    for case, size in ((long_session, given.steps), (waiting_sessions, given.waiting)):
        with scratch() as folder:
            await case(f"{folder}/bench.db", size)


if __name__ == "__main__":
    asyncio.run(main())
