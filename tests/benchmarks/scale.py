"""How cost grows, and what a busy runtime does to its neighbours. Each case runs in a process of its own."""

import argparse
import asyncio
import gc
import itertools
import statistics
import subprocess
import sys
import time
import tracemalloc

import psutil

from open_scaffold import agent, assign, chat, execute, human, phase, resume, run, step, workflow
from tests.benchmarks import ours
from tests.benchmarks.one import measure, megabytes, scratch
from tests.benchmarks.work import message

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def report(what, value, target):
    print(f"| {what} | {value} | {target} |", flush=True)


async def timed(awaitable):
    began = time.perf_counter()
    await awaitable
    return time.perf_counter() - began


@case
async def growth(*_):
    for state, work, n, target in (
        ("dataclass", "step", 10_000, 1.5),
        ("pydantic", "step", 10_000, 1.5),
        ("dataclass", "agent", 10_000, 1.5),
        ("pydantic", "agent", 10_000, 1.5),
        ("pvector", "step", 50_000, 1.25),
    ):
        short, long, again = (
            measure("scaffold", "loop", steps, "--state", state, "--work", work)["us"] for steps in (1000, n, 1000)
        )
        base = (short + again) / 2
        report(f"a step at {n:,} against 1,000: {state}, {work}", f"{long / base:.2f}x of {base:,.0f} µs", f"{target}x")


@case
async def chat_on_disk(database, *_):
    def remember(messages, draft):
        draft["history"] += [*messages, {"role": "user", "content": message()}]

    async def streaming(request):
        yield message()

    talker = agent("chat", model="bench:m", prompt=lambda state: state["history"], transcript=remember)
    first = {"history": [{"role": "user", "content": message()}]}
    async with ours.runtime_on(database, streaming) as runtime:
        result = await run(ours.flow(first, run=talker, until=lambda s: len(s["history"]) > 2000), runtime=runtime)
    text = sum(len(each["content"]) for each in result.state["history"]) / 1e6
    report("a 1,000-turn chat on disk, against its text", f"{megabytes(database) / text:.1f}x", "4x")


def turn_times(calls, messages_a_turn):
    """Of the model's calls, the median gap in the 100 turns around 300 messages, and in those around 3,000."""
    gaps = [later - earlier for earlier, later in itertools.pairwise(calls)]
    return [statistics.median(gaps[count // messages_a_turn - 50 :][:100]) for count in (300, 3_000)]


@case
async def long_history(database, *_):
    async def model(request):
        calls.append(time.perf_counter())
        return message()

    async def by_agent():
        await run(ours.talking(3_051), runtime=runtime)

    async def by_send():
        for _ in range(1_551):
            await runtime.sessions.send("s", message(), workflow="support")
            await runtime.advance(support, "s")

    support = chat("support", agent("helper", model="bench:m"))
    async with ours.runtime_on(database, model) as runtime:
        for how, talk, messages_a_turn in (("an agent", by_agent, 1), ("`chat` and `send`", by_send, 2)):
            calls = []
            await talk()
            short, long = turn_times(calls, messages_a_turn)
            report(
                f"a turn at 3,000 messages against 300: {how}", f"{long / short:.2f}x of {short * 1e6:,.0f} µs", "1.5x"
            )


@case
async def long_log(database, *_):
    for steps in (1_000, 10_000):
        with scratch() as folder:
            database = f"{folder}/bench.db"
            async with ours.runtime_on(database) as runtime:
                await run(ours.loop(steps), runtime=runtime, session_id="s")
            async with ours.runtime_on(database) as runtime:
                took = await timed(runtime.sessions.state("s"))
            found, target = f"{megabytes(database):.1f} MB, {took:.2f} s", "16 MB and 1 s" if steps == 10_000 else ""
            report(f"{steps:,} steps: disk, and the state from cold", found, target)


@case
async def large_outputs(database, *_):
    async def fetch(state):
        return message() * 5_000

    def count(page, draft):
        draft["pages"] += 1

    for pages in (30, 300):
        crawl = phase(run=step("fetch", run=fetch, update=count), until=lambda s, n=pages: s["pages"] >= n, next="ask")
        phases = {"crawl": crawl, "ask": phase(human=human.approval("Done?"), next="done"), "done": phase.terminal()}
        flow = workflow("bench", initial_state={"pages": 0}, phases=phases)
        async with ours.runtime_on(database) as runtime:
            id = (await run(flow, runtime=runtime)).session_id
        async with ours.runtime_on(database) as runtime:
            tracemalloc.start()
            took = await timed(resume(flow, id, runtime=runtime))
            await runtime.sessions.export(id, f"{database}.jsonl")
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
        what = f"{pages} outputs of 5 MB: a resume, and the most memory for that and an export"
        report(what, f"{took:.2f} s, {peak:.0f} MB", "no growth")


@case
async def cold_state(database, state, work):
    async with ours.runtime_on(database) as runtime:
        await run(ours.loop(50_000, state, work), runtime=runtime, session_id="s")
        length = (await runtime.sessions.get("s")).length
    times = []
    for position in range(length, 0, -length // 20):
        async with ours.runtime_on(database) as runtime:
            times.append(await timed(runtime.sessions.state("s", position)))
    report("state of a 50,000-step session, worst of 20 positions", f"{max(times):.2f} s", "1 s")


@case
async def overwriting(database, state, work):
    memory, rounds = [], itertools.count(1)

    def until(state):
        if (done := next(rounds)) % 10_000 == 0:
            memory.append(psutil.Process().memory_info().rss / 1e6)
        return done >= 100_490  # just short of a snapshot, so that a resume has most to read

    phases = {
        "talk": phase(run=ours.speaker(work, assign("last")), until=until, next="ask"),
        "ask": phase(human=human.approval("Done?"), next="done"),
        "done": phase.terminal(),
    }
    flow = workflow("bench", initial_state=ours.STATES[state](), max_steps=None, phases=phases)
    async with ours.runtime_on(database) as runtime:
        await run(flow, runtime=runtime, session_id="s")
    async with ours.runtime_on(database) as runtime:
        took = await timed(resume(flow, "s", runtime=runtime))
    report("resume after 100,000 overwriting steps", f"{took * 1000:.0f} ms", "100 ms")
    report("its memory at step 10,000 and 100,000", f"{memory[0]:.0f} and {memory[-1]:.0f} MB", "flat")


async def ten_thousand(start):
    """Runs `start()` 10,000 times at once. Gives peak MB and descriptors, and what held the event loop."""
    process, held, memory, descriptors = psutil.Process(), [], [], []
    began = collected = 0.0

    def collecting(phase, _):
        nonlocal began, collected
        if phase == "start":
            began = time.perf_counter()
        else:
            collected += time.perf_counter() - began

    async def watch():
        for tick in itertools.count():
            before = collected
            late = await timed(asyncio.sleep(0.002)) - 0.002
            held.append((late, late - (collected - before)))
            if tick % 10 == 0:
                memory.append(process.memory_info().rss / 1e6)
                descriptors.append(process.num_fds())

    gc.callbacks.append(collecting)
    watcher, tasks = asyncio.create_task(watch()), []
    for _ in range(100):  # asyncio alone takes over 100 ms to make 10,000 tasks in one go
        tasks += [asyncio.create_task(start()) for _ in range(100)]
        await asyncio.sleep(0)
    for task in tasks:
        await task
    watcher.cancel()
    gc.callbacks.remove(collecting)
    longest = ", ".join(f"{max(times) * 1000:.0f} ms" for times in zip(*held, strict=True))
    return f"{max(memory):.0f} MB, {max(descriptors)}", longest


def gathering(seconds):
    """A pause whose first 10,000 calls all overlap, and then end evenly over that many seconds."""
    waiting, arrived = [], itertools.count(1)

    async def let_go():
        began = time.perf_counter()
        for number, future in enumerate(waiting):
            if (early := began + number * seconds / 10_000 - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            future.set_result(None)

    async def pause():
        if (number := next(arrived)) <= 10_000:
            waiting.append(future := asyncio.Future())
            if number == 10_000:
                await let_go()
            await future

    return pause


@case
async def crowd(database, state, work):
    async def speak(*_):
        await pause()
        return message()

    flow = ours.loop(3, state, work, speak)
    async with ours.runtime_on(database, speak) as runtime:
        pause = gathering(30)
        used, held = await ten_thousand(lambda: run(flow, runtime=runtime))
        report("10,000 sessions at once: memory, descriptors", used, "750 MB, 32")
        report("the loop's longest hold, with and without garbage collection; steps end over 30 s", held, "100 ms")
        pause = gathering(0)
        _, held = await ten_thousand(lambda: run(flow, runtime=runtime))
        report("the same when they all end at one instant", held, "100 ms")
    pause = gathering(0)
    report("the same for bare asyncio tasks", (await ten_thousand(speak))[1], "")


@case
async def streaming(database, state, _):
    sent, took = [], []

    async def model(request):
        sent.clear()
        for _ in range(500):
            await asyncio.sleep(0.001)
            sent.append(time.perf_counter())
            yield "x"
        took.append(sent[-1] - sent[0])

    delays, ratios = [], []
    async with ours.runtime_on(database, model) as runtime:
        for _ in range(15):
            async for _ in model(None):
                pass
            seen = 0
            async with execute(ours.loop(1, state, "agent"), runtime=runtime) as execution:
                async for event in execution:
                    if event.name == "text:delta":
                        delays.append(time.perf_counter() - sent[seen])
                        seen += len(event.payload.delta)
            ratios.append(took[-1] / took[-2])
    report("streaming slows a model of 1,000 tokens a second by", f"{statistics.median(ratios) - 1:.1%}", "5%")
    delay = f"{statistics.median(delays) * 1000:.0f} ms, {statistics.quantiles(delays, n=100)[-1] * 1000:.0f} ms"
    report("a commit's oldest token reaches a follower: median, 99th percentile", delay, "50 ms")


@case
async def neighbour(database, state, work):
    async def compute():
        while True:
            until = time.perf_counter() + 0.002
            while time.perf_counter() < until:
                pass
            await asyncio.sleep(0)

    async with ours.runtime_on(database) as runtime:
        computing = asyncio.create_task(compute())
        took = await timed(run(ours.loop(100, state, work), runtime=runtime))
        computing.cancel()
    report("a step beside a task that computes in 2 ms slices", f"{took * 10:.0f} ms", "not starved")


@case
async def importing(*_):
    statements = {
        "import open_scaffold": "250 ms",
        "from open_scaffold import agent, phase, workflow": "",
        "from open_scaffold import agent, phase, run, workflow": "",
        "import anyio, asyncio, attrs, msgspec, pyrsistent, returns.context, sqlite3": "",
    }
    times = {statement: [] for statement in statements}
    for statement in [*statements] * 7:
        code = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
        times[statement].append(float(subprocess.check_output([sys.executable, "-c", code])) * 1000)
    for statement, target in statements.items():
        report(f"`{statement}`", f"{statistics.median(times[statement]):.0f} ms", target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=CASES)
    parser.add_argument("--state", default="dataclass", choices=ours.STATES)
    parser.add_argument("--work", default="step", choices=["step", "agent"])
    given = parser.parse_args()
    if given.case:
        with scratch() as folder:
            asyncio.run(CASES[given.case](f"{folder}/bench.db", given.state, given.work))
        return
    print("| case | measured | target |\n| --- | --- | --- |", flush=True)
    for name in CASES:
        subprocess.run([sys.executable, "-m", "tests.benchmarks.scale", name, *sys.argv[1:]], check=True)


if __name__ == "__main__":
    main()
