"""Three worker processes keep two schedules on one clock, and one is killed at each of the clock's moves.

Run it with a folder, a database and the moves. Each is a time, a comma, and how many sessions must have run by then.
Workers are forked, because starting an interpreter for each kill would be slow.
"""

import multiprocessing
import random
import sys
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import anyio

from open_scaffold import ScaffoldError, Schedule, context, durable, open_runtime

FOLDER, DATABASE = Path(sys.argv[1]), sys.argv[2]
RAN = FOLDER / "ran"
processes = multiprocessing.get_context("fork")
seconds = processes.RawValue("d")


class SharedClock:
    def now(self):
        return datetime.fromtimestamp(seconds.value).astimezone()

    async def sleep_until(self, when):
        while self.now() < when:
            await anyio.sleep(0.005)


async def note() -> None:
    """A killed run is repeated with the same key, so a second name with one id would mean a second session."""
    (RAN / f"{context().session_id} {context().key}").touch()


async def work():
    lines = {"nightly": "30 2 * * *", "hourly": "0 * * * *"}
    flows = [
        durable(name=name, schedule=Schedule(line, timezone="Europe/Berlin"))(note) for name, line in lines.items()
    ]
    async with open_runtime(DATABASE, clock=SharedClock()) as runtime, runtime.worker(flows):
        (FOLDER / "begun").touch()
        # Finished sessions are removed, so that their ids cannot be what keeps a time from starting twice.
        while True:
            for info in await runtime.sessions.list(status="completed"):
                with suppress(ScaffoldError):
                    await runtime.sessions.delete(info.id)
            await anyio.sleep(0.05)


def start():
    process = processes.Process(target=anyio.run, args=[work], daemon=True)
    process.start()
    return process


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, sorted(RAN.iterdir())
        time.sleep(0.01)


def main(first, *moves):
    RAN.mkdir()
    chance = random.Random(0)
    seconds.value = datetime.fromisoformat(first).timestamp()
    workers = [start() for _ in range(3)]
    wait_for((FOLDER / "begun").exists)
    for move in moves:
        moment, count = move.split(",")
        seconds.value = datetime.fromisoformat(moment).timestamp()
        time.sleep(chance.uniform(0, 0.02))
        victim = workers.pop(0)
        assert victim.is_alive()
        victim.kill()
        victim.join()
        workers.append(start())
        wait_for(lambda count=count: len(list(RAN.iterdir())) >= int(count))


main(*sys.argv[3:])
