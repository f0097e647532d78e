"""A backtest that kills its own process: `python -m tests.core.backtests.killed CALLS TOKENS`, in a source's folder."""

import asyncio
import itertools
import os
import signal
import sys
from pathlib import Path

import anyio

from open_scaffold import Budget, agent, append, assign, backtest, judge, phase, workflow
from open_scaffold.providers import Reply
from tests.core.backtests.desk import USAGE
from tests.support.flows import scripted

ROUNDS = 3


def drafting(verb):
    work = agent(
        "writer",
        model="fake:m",
        prompt=lambda state: f"{verb} {state['ticket']} {len(state['drafts'])}",
        update=append("drafts"),
    )
    write = phase(run=work, until=lambda state: len(state["drafts"]) == ROUNDS, next="done")
    return workflow(
        "drafting",
        initial_state={"ticket": "", "drafts": []},
        start=assign("ticket"),
        phases={"write": write, "done": phase.terminal()},
    )


def echo(request):
    return Reply({"reason": "", "passed": True} if request.agent == "judge" else request.prompt, usage=USAGE)


async def try_change(model, verb="New", **options):
    async with scripted(model, "source.db") as runtime:
        return await backtest(drafting(verb), runtime=runtime, concurrency=4, **options)


JUDGED = {"kind": judge("fake:judge", "Kind?")}


async def main(last_call, tokens):
    calls = itertools.count(1)

    async def model(request):
        if next(calls) == last_call:
            os.kill(os.getpid(), signal.SIGKILL)
        await anyio.sleep(0.005)
        with Path("answered").open("a") as answered:
            print(repr(request.prompt), file=answered)
        return echo(request)

    await try_change(model, **({"budget": Budget(tokens=tokens)} if tokens else {"scores": JUDGED}))


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
