"""Disk and time at two sizes ten times apart, for work that logs a growing value again and again, or forks a fork."""

import argparse
import asyncio
import time

from open_scaffold import agent, append, assign, phase, run, step, subflow, workflow
from tests.benchmarks import ours
from tests.benchmarks.one import megabytes, scratch
from tests.benchmarks.work import message

CASES = {}


def case(what, turns):
    def register(function):
        CASES[function.__name__] = (what, turns, function)
        return function

    return register


@case("two chats in one agent", 100)
async def two_chats(runtime, turns):
    def say(text, draft, chat):
        draft["chats"][chat].append({"role": "user", "content": text})

    talker = agent("chat", model="bench:m", prompt=lambda state, chat: state["chats"][chat], update=say)
    first = {"chats": [[{"role": "user", "content": message()}] for _ in range(2)]}
    flow = ours.flow(first, run=talker, for_each=lambda _: range(2), until=lambda s: len(s["chats"][0]) > turns // 2)
    await run(flow, runtime=runtime)


@case("a history passed to a child on each turn", 100)
async def history_to_child(runtime, turns):
    def reply(text, draft):
        draft["reply"] = text

    def keep(child, draft):
        draft["messages"].append({"role": "user", "content": child["reply"]})

    talker = agent("reply", model="bench:m", prompt=lambda state: state["history"], update=reply)
    phases = {"reply": phase(run=talker, next="done"), "done": phase.terminal()}
    child = workflow("child", initial_state={"reply": "", "history": []}, start=assign("history"), phases=phases)
    ask = subflow(child, input=lambda state: state["messages"], update=keep)
    first = {"messages": [{"role": "user", "content": message()}]}
    await run(ours.flow(first, run=ask, until=lambda state: ours.count(state) > turns), runtime=runtime)


@case("`+=` on a string", 200)
async def growing_string(runtime, turns):
    def add(text, draft):
        draft["text"] += text

    writer = step("write", run=ours.speak, output=str, update=add)
    length = turns * len(message())
    await run(ours.flow({"text": ""}, run=writer, until=lambda state: len(state["text"]) >= length), runtime=runtime)


@case("a chain of forks", 100)
async def fork_chain(runtime, turns):
    session_id = (
        await run(ours.flow({"messages": []}, run=ours.speaker("step", append("messages"))), runtime=runtime)
    ).session_id
    for _ in range(turns):
        patches = [{"op": "replace", "path": "/messages/0", "value": message()}]
        session_id = (await runtime.sessions.fork(session_id, patches=patches)).id


async def measure(function, turns):
    with scratch() as folder:
        async with ours.runtime_on(database := f"{folder}/bench.db") as runtime:
            began = time.perf_counter()
            await function(runtime, turns)
            took = time.perf_counter() - began
        return f"{turns:,} | {megabytes(database):.1f} | {took / turns * 1000:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=CASES)
    given = parser.parse_args()
    print("| case | turns of 1 KB | MB on disk | ms a turn |\n| --- | --- | --- | --- |", flush=True)
    for name in [given.case] if given.case else CASES:
        what, turns, function = CASES[name]
        for size in (turns, turns * 10):
            print(f"| {what} | {asyncio.run(measure(function, size))} |", flush=True)


if __name__ == "__main__":
    main()
