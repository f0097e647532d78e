"""On PostgreSQL: us beside the peers, three workers against one, and how soon a lost worker's sessions move."""

import argparse
import asyncio
import os
import time
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from tests.benchmarks.compare import WORKLOADS, header, medians, row
from tests.benchmarks.one import scratch
from tests.fleet.parts import open_fleet, plain_worker
from tests.support.postgres import postgres_server

SYSTEMS = ["scaffold", "langgraph_delta", "dbos"]
CONCURRENCY = 10  # so that three workers and the server together need about one core
PARTS = ["compare", "scale", "move"]


def compare(server, peers, rounds, size):
    header("µs a step, on PostgreSQL", SYSTEMS)
    for title, (workload, n) in WORKLOADS.items():
        if workload != "fanout":
            with ExitStack() as databases:

                def fresh(databases=databases):
                    return "--postgres", databases.enter_context(server.database())

                found = medians(SYSTEMS, workload, int(n * size), rounds, peers, fresh)
            row(title if size == 1 else f"{size:g} of {title}", found, SYSTEMS, "us", ",.0f")


@asynccontextmanager
async def fleet_of(workers, database):
    with scratch() as folder:
        async with open_fleet(Path(folder).resolve(), database, plain_worker(CONCURRENCY)) as fleet:
            for _ in range(workers):
                fleet.add_worker()
            await fleet.until_ready()
            yield fleet


async def steps_a_second(workers, database, size):
    sessions, steps = max(int(4 * size), 1) * 3 * CONCURRENCY, 10
    async with fleet_of(workers, database) as fleet:
        began = time.perf_counter()
        await fleet.start(sessions, steps, workflow="idle")
        await fleet.until_completed()
        return sessions * steps / (time.perf_counter() - began)


async def seconds_to_move(fault, database):
    """From the fault until all the worker's sessions run on another."""
    async with fleet_of(1, database) as fleet:
        await fleet.start(CONCURRENCY, steps=1)
        await fleet.reach(0)
        fleet.add_worker()
        await fleet.until_ready()
        began = time.perf_counter()
        getattr(fleet, fault)(fleet.started[0])
        await fleet.reach(0)
        return time.perf_counter() - began


def scale(server, size):
    print(f"| workers, {CONCURRENCY} sessions each, steps that wait 100 ms | steps a second | against one |")
    print("| --- | --- | --- |")
    rates = {}
    for workers in (1, 3):
        with server.database() as database:
            rates[workers] = asyncio.run(steps_a_second(workers, database, size))
        print(f"| {workers} | {rates[workers]:,.0f} | {rates[workers] / rates[1]:.2f}x |", flush=True)


def move(server):
    print("| store | fault | seconds until its sessions run elsewhere | promised |")
    print("| --- | --- | --- | --- |")
    for fault, promised in (("kill", 1), ("freeze", 15)):
        with server.database() as database:
            took = asyncio.run(seconds_to_move(fault, database))
        print(f"| PostgreSQL | {fault} | {took:.2f} | {promised} |", flush=True)
    with scratch() as folder:
        took = asyncio.run(seconds_to_move("kill", f"libsql+file:{os.path.abspath(folder)}/bench.db"))
    print(f"| libSQL, on a file | kill | {took:.2f} | 15 |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="?", help="the Python of the peers' environment; without it, they are left out")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--size", type=float, default=1, help="a share of the usual work")
    given = parser.parse_args()
    parts = [given.only] if given.only else PARTS
    # /var/tmp is on a disk, where a flush costs what it should, and the server's own user can reach it.
    with postgres_server(durable=True, folder="/var/tmp") as server:
        if "compare" in parts and given.peers:
            compare(server, given.peers, given.rounds, given.size)
            print()
        if "scale" in parts:
            scale(server, given.size)
            print()
        if "move" in parts:
            move(server)


if __name__ == "__main__":
    main()
