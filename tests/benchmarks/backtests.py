"""What backtests cost, and how often they err: `python -m tests.benchmarks.backtests [--sessions N] [--seeds N]`."""

import argparse
import asyncio
import itertools
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from open_scaffold import Usage, agent, assign, backtest, open_runtime, phase, run, step, workflow
from open_scaffold.providers import Reply
from tests.benchmarks.functions import clocks, since
from tests.benchmarks.one import scratch
from tests.benchmarks.scale import report
from tests.benchmarks.work import message
from tests.core.backtests.noisy import noisy_backtest
from tests.support.flows import scripted

STEPS = 20
AGENTS = 5


async def speak(state) -> str:
    return message()


def count(output, draft):
    draft.update(last=output, steps=draft["steps"] + 1)


stepping = workflow(
    "stepping",
    initial_state={"last": "", "steps": 0},
    agent=step("speak", run=speak, update=count),
    until=lambda state: state["steps"] >= STEPS,
)


async def store_sessions(database, sessions):
    async with open_runtime(database) as runtime:
        for first in range(0, sessions, 100):
            await asyncio.gather(*(run(stepping, runtime=runtime) for _ in range(min(100, sessions - first))))


def measure_unaffected(folder, sessions):
    """Gives the times, and the process's peak memory in MB."""

    async def measure():
        async with open_runtime(f"{folder}/source.db") as runtime:
            began, scores = clocks(), {"whole": lambda case: case.state["steps"] == STEPS}
            found = await backtest(
                stepping, runtime=runtime, scores=scores, sessions={"limit": sessions}, into=f"{folder}/{sessions}.db"
            )
            assert [trial.outcome for trial in found.trials] == ["same"] * sessions
            return since(began)

    times = asyncio.run(measure())
    return *times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def fill(folder, sessions):
    asyncio.run(store_sessions(f"{folder}/source.db", sessions))


def unaffected(sessions):
    """Each part has a process of its own, since a peak of memory is never forgotten."""
    with scratch() as folder, ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        fresh.submit(fill, folder, sessions).result()
        *_, few = fresh.submit(measure_unaffected, folder, sessions // 10).result()
        wall, cpu, many = fresh.submit(measure_unaffected, folder, sessions).result()
    what = f"{sessions:,} unaffected sessions of {STEPS} steps"
    report(what, f"{wall:.1f} s; {cpu:.1f} s of processor time", "20 s for 1,000")
    report(f"peak memory with {sessions // 10:,} of them, and with all", f"{few:.0f} MB, {many:.0f} MB", "no growth")


def relay(last_instruction):
    """Each of five agents rewrites the text of the one before."""
    names = [f"agent{number}" for number in range(AGENTS)]
    phases = {}
    for name, following in itertools.pairwise([*names, "done"]):
        system = last_instruction if following == "done" else f"Rewrite this, as {name}."
        work = agent(name, model="fake:m", system=system, prompt=lambda state: state["text"], update=assign("text"))
        phases[name] = phase(run=work, next=following)
    return workflow(
        "relay", initial_state={"text": ""}, start=assign("text"), phases=phases | {"done": phase.terminal()}
    )


async def tokens_saved(sessions=100):
    billed = []

    def model(request):
        text = message()
        billed.append(Usage(len(request.system + request.prompt) // 4, len(text) // 4))
        return Reply(text, usage=billed[-1])

    async def tokens_of(*work):
        billed.clear()
        await asyncio.gather(*work)
        return sum(usage.tokens for usage in billed)

    tickets, changed = [message() for _ in range(sessions)], relay("Rewrite this, briefly.")
    async with scripted(model) as runtime:
        await tokens_of(*(run(relay("Rewrite this."), ticket, runtime=runtime) for ticket in tickets))
        ours = await tokens_of(backtest(changed, runtime=runtime, into=":memory:"))
        again = await tokens_of(*(run(changed, ticket, runtime=runtime) for ticket in tickets))
    what = f"tokens for a change to the last of {AGENTS} agents, over {sessions} sessions"
    report(what, f"{ours:,}, against {again:,} from the top: {1 - ours / again:.0%} saved", "")


async def verdicts(seeds):
    for sessions, after, target in ((10, 0.7, "7%"), (30, 0.7, "7%"), (200, 0.7, "7%"), (200, 0.85, "at least 90%")):
        found = [(await noisy_backtest(seed, sessions, 0.7, after)).scores["right"].verdict for seed in range(seeds)]
        hits = seeds - found.count("unclear") if after == 0.7 else found.count("better")
        what = f"verdicts on {sessions} sessions, from 0.70 to {after:.2f}"
        report(what, f"{hits} of {seeds} backtests: {hits / seeds:.1%}", target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=20, help="whole backtests for each rate of verdicts")
    given = parser.parse_args()
    print("| case | measured | target |\n| --- | --- | --- |")
    unaffected(given.sessions)
    asyncio.run(tokens_saved())
    asyncio.run(verdicts(given.seeds))


if __name__ == "__main__":
    main()
