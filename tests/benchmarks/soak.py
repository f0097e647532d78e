"""A server under mixed load: its memory and descriptors, each minute. `python -m tests.benchmarks.soak [MINUTES]`"""

import itertools
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from open_scaffold import InvalidAnswer, SessionBusy, SessionNotFound, agent, append, assign, human, phase, workflow
from open_scaffold.providers import FunctionProvider
from open_scaffold_client import connect
from open_scaffold_server import serve
from tests.benchmarks.one import scratch
from tests.benchmarks.work import message

USERS = 4


async def model(request):
    for _ in range(3):
        await anyio.sleep(0.01)
        yield message()


writer = agent("writer", model="soak:m", prompt=lambda state, item: f"{state['topic']} {item}", update=append("parts"))
flow = workflow(
    "soak",
    initial_state={"topic": "", "parts": [], "approved": False},
    start=assign("topic"),
    phases={
        "write": phase(run=writer, for_each=lambda state: range(3), parallel=3, sleep=0.05, next="review"),
        "review": phase(human=human.approval("Publish?"), on_response=assign("approved"), next="done"),
        "done": phase.terminal(),
    },
)


async def visit(sessions, number, export):
    """One session's life. It drops a stream, sends a wrong answer, and takes one of four ways out."""
    id = (await sessions.start("soak", f"topic {number}")).id
    await sessions.wait_for(id, "text:delta", timeout=120)
    asked = await sessions.wait_for(id, "input:requested", timeout=120)
    with suppress(InvalidAnswer):
        await sessions.respond(id, "perhaps")
    await sessions.state(id, asked.position)
    await sessions.list(limit=20)
    if number % 4 == 0:
        return  # left waiting for good
    if number % 4 == 1:
        await sessions.abort((await sessions.fork(id, asked.position)).id, "only a look")
    await sessions.respond(id, True)
    await sessions.wait_for(id, "workflow:completed", timeout=120)
    if number % 4 == 2:
        await sessions.export(id, export)
        with suppress(SessionBusy, SessionNotFound):
            await sessions.delete(id)
            await sessions.import_(export)


async def soak(server, url, folder, minutes):
    numbers, end = itertools.count(), time.monotonic() + 60 * minutes
    visits = 0

    async def user(name):
        nonlocal visits
        while time.monotonic() < end:
            async with connect(url) as sessions:
                for _ in range(10):
                    await visit(sessions, next(numbers), Path(folder, f"{name}.jsonl"))
                    visits += 1
                    await anyio.sleep(1)

    print("| minute | sessions | MB | descriptors | threads |\n| --- | --- | --- | --- | --- |")
    async with anyio.create_task_group() as users:
        for name in range(USERS):
            users.start_soon(user, name)
        for minute in range(1, minutes + 1):
            await anyio.sleep(60)
            figures = (minute, visits, round(server.memory_info().rss / 1e6), server.num_fds(), server.num_threads())
            print("|", " | ".join(map(str, figures)), "|", flush=True)


async def host(database):
    providers = {"soak": FunctionProvider(model)}
    await serve(
        [flow], port=0, token="", database=database, providers=providers, on_ready=lambda url: print(url, flush=True)
    )


def main(minutes):
    with scratch() as folder:
        command = [sys.executable, "-m", "tests.benchmarks.soak", "--host", f"{folder}/soak.db"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                anyio.run(soak, psutil.Process(server.pid), server.stdout.readline().strip(), folder, minutes)
            finally:
                server.terminate()


if __name__ == "__main__":
    if "--host" in sys.argv:
        anyio.run(host, sys.argv[-1])
    else:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
