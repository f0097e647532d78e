"""What many failures, questions or newer sessions cost, at two sizes. Each size runs in a process of its own."""

import argparse
import asyncio
import logging
import resource
import statistics
import subprocess
import sys
import time

from open_scaffold import agent, context, durable, human, open_runtime, phase, run, step, subflow, tool, workflow
from open_scaffold.providers import FunctionProvider, Reply, ToolCall
from tests.benchmarks.one import scratch

CASES = {}
ANSWERS = 15


def case(few):
    """The function yields what it measures, and the figure."""
    return lambda function: CASES.setdefault(function.__name__, (function, few))


async def processor_time(awaitable):
    began = time.process_time()
    await awaitable
    return time.process_time() - began


def one_phase(name, version=1, **settings):
    phases = {"only": phase(next="done", **settings), "done": phase.terminal()}
    return workflow(name, version=version, initial_state={}, phases=phases)


def fan_out(work, count):
    return one_phase("crowd", run=work, for_each=lambda state: range(count), parallel=count)


def children(count, **settings):
    return fan_out(subflow(one_phase("child", **settings), input=lambda state, item: None), count)


@case(1_000)
async def failures(database, count):
    async def down(state, item):
        raise ConnectionError("The service is down.")

    settings = {"for_each": lambda state: range(count), "parallel": 20, "on_item_error": lambda *_: None}
    async with open_runtime(database) as runtime:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        took = await processor_time(run(one_phase("crowd", run=step("down", run=down), **settings), runtime=runtime))
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    yield "a failed item: memory", f"{grown / count:.0f} KB"
    yield "a failed item: time", f"{took / count * 1e3:.2f} ms"


@case(250)
async def old_worker(database, count):
    newer = one_phase("flow", version=2, human=human.approval("Go?"))

    async def make_ready(id):
        await run(newer, runtime=runtime, session_id=id)
        await runtime.sessions.respond(id, True)

    async with open_runtime(database) as runtime:
        for start in range(0, count, 250):
            await asyncio.gather(*(make_ready(f"s{number}") for number in range(start, start + 250)))
        await runtime.sessions.start("flow", session_id="own")
        async with runtime.worker([one_phase("flow", sleep=0.001)]):
            took = await processor_time(runtime.sessions.wait_for("own", "workflow:completed"))
            idle = await processor_time(asyncio.sleep(2)) / 2
    yield "an old worker beside newer sessions: until its own has run", f"{took * 1e3:.0f} ms"
    yield "the same: share of a core while idle", f"{idle:.1%}"


async def answering(what, flow, database, count, answers=ANSWERS, **settings):
    async def answer(runtime, question):
        await runtime.sessions.respond("s", True, request_id=question.id)
        await runtime.advance(flow, "s")

    async with open_runtime(database, **settings) as runtime:
        asking = await processor_time(run(flow, runtime=runtime, session_id="s"))
        last, *others = (await runtime.sessions.get("s")).pending
        times = [await processor_time(answer(runtime, question)) for question in others[:answers]]
    async with open_runtime(database, **settings) as runtime:
        cold = await processor_time(answer(runtime, last))
    yield f"{what}: asking each", f"{asking / count * 1e3:.2f} ms"
    yield f"{what}: an answer", f"{statistics.median(times) * 1e3:.0f} ms"
    yield f"{what}: a new runtime's first answer", f"{cold * 1e3:.0f} ms"


@case(500)
def questions(database, count):
    return answering("children's questions", children(count, human=human.approval("Go?")), database, count)


@case(500)
def approvals(database, count):
    @tool(approval=True)
    async def pay() -> str:
        """Pay the bill."""
        return "paid"

    def model(request):
        return Reply(tool_calls=[ToolCall("pay", {})]) if len(request.messages) == 1 else "Done."

    flow = fan_out(agent("clerk", model="bench:m", prompt="Pay it.", tools=[pay]), count)
    return answering("tools' approvals", flow, database, count, providers={"bench": FunctionProvider(model)})


@case(500)
def asks(database, count):
    @durable
    async def crowd():
        await asyncio.gather(*(context().ask(human.approval(f"Number {number}?")) for number in range(count)))

    return answering("one function's questions", crowd, database, count, answers=3)


@case(500)
async def sleepers(database, count):
    flow = children(count, sleep=3600)
    async with open_runtime(database) as runtime:
        await runtime.sessions.start("crowd", session_id="s")
        starting = await processor_time(runtime.advance(flow, "s"))
        times = [await processor_time(runtime.advance(flow, "s")) for _ in range(ANSWERS)]
    yield "sleeping children: starting each", f"{starting / count * 1e3:.2f} ms"
    yield "sleeping children: a turn of their parent", f"{statistics.median(times) * 1e3:.0f} ms"


async def measure(name, count):
    with scratch() as folder:
        async for what, figure in CASES[name][0](f"{folder}/bench.db", count):
            print(f"{what}\t{figure}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=CASES)
    parser.add_argument("--count", type=int, help="measure the case at this size alone")
    given = parser.parse_args()
    if given.case and given.count:
        logging.disable(logging.WARNING)
        asyncio.run(measure(given.case, given.count))
        return
    print("| processor time, or memory | sizes | few | many |\n| --- | --- | --- | --- |", flush=True)
    for name in [given.case] if given.case else CASES:
        sizes = (CASES[name][1], 10 * CASES[name][1])
        commands = ([sys.executable, "-m", "tests.benchmarks.crowds", name, f"--count={size}"] for size in sizes)
        for few, many in zip(
            *(subprocess.check_output(each, text=True).splitlines() for each in commands), strict=True
        ):
            what, figure = few.split("\t")
            print(f"| {what} | {sizes[0]:,} and {sizes[1]:,} | {figure} | {many.split(chr(9))[1]} |", flush=True)


if __name__ == "__main__":
    main()
