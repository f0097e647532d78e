"""Temporal on PostgreSQL: what a wake-up costs, three workers against one, and how soon a lost worker's sessions move.

It is Temporal's development server, on the same machine, so these are no figures for a cluster.
"""

import argparse
import asyncio
import secrets
import statistics
import time
from contextlib import asynccontextmanager
from pathlib import Path

from tests.benchmarks.one import scratch
from tests.fleet.parts import open_fleet
from tests.support.postgres import postgres_server
from tests.support.temporal import temporal_server
from tests.temporal.parts import worker_command

CONCURRENCY = 10


@asynccontextmanager
async def fleet_of(workers, postgres, temporal):
    command = [*worker_command(temporal, CONCURRENCY), "--task-queue", secrets.token_hex(6)]
    with scratch() as folder, postgres.database() as database:
        async with open_fleet(Path(folder).resolve(), database, command) as fleet:
            await hire(fleet, workers)
            yield fleet


async def hire(fleet, workers):
    for _ in range(workers):
        fleet.add_worker()
    await fleet.until(lambda: fleet.log().count("Working on") == len(fleet.started), "the workers to start")


async def wake(*servers):
    async with fleet_of(1, *servers) as fleet:
        times = []
        for _ in range(11):
            began = time.perf_counter()
            info = await fleet.sessions.start("idle", 1)
            await fleet.sessions.wait_for(info.id, "step:started")
            times.append(time.perf_counter() - began)
            await fleet.sessions.wait_for(info.id, "workflow:completed")
    report("from `sessions.start` to the first step, median", f"{statistics.median(times) * 1000:.0f} ms")


async def scale(*servers):
    rates, sessions, steps = {}, 6 * CONCURRENCY, 20
    for workers in (1, 3):
        async with fleet_of(workers, *servers) as fleet:
            began = time.perf_counter()
            await fleet.start(sessions, steps, workflow="idle")
            await fleet.until_completed()
            rates[workers] = sessions * steps / (time.perf_counter() - began)
    figure = f"{rates[3] / rates[1]:.2f}x of {rates[1]:.0f} steps a second"
    report(f"three workers against one, {CONCURRENCY} sessions each, steps that wait 100 ms", figure, "2.5x")


async def move(*servers):
    """With one session the lost worker has room, so Temporal goes on answering its open polls: the worst case."""
    for fault, sessions in (("kill", CONCURRENCY), ("freeze", 1)):
        async with fleet_of(1, *servers) as fleet:
            await fleet.start(sessions, steps=1)
            await fleet.reach(0)
            await hire(fleet, 1)
            began = time.perf_counter()
            getattr(fleet, fault)(fleet.started[0])
            await fleet.reach(0)
            report(f"from a {fault} until its sessions run elsewhere", f"{time.perf_counter() - began:.1f} s", "15 s")


def report(what, value, target=""):
    print(f"| {what} | {value} | {target} |", flush=True)


def main():
    parts = {part.__name__: part for part in (wake, scale, move)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    print("| on Temporal | measured | target |\n| --- | --- | --- |")
    with postgres_server(durable=True, folder="/var/tmp") as postgres, temporal_server() as temporal:
        for part in [parts[only]] if only else parts.values():
            asyncio.run(part(postgres, temporal))


if __name__ == "__main__":
    main()
