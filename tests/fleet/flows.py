"""What the workers of a fleet run. `python -m tests.fleet.flows CONCURRENCY` is one, until SIGTERM.

Each run of a step of `tally` signs the ledger, waits until the test lets it finish, and returns its signature.
So the test decides what is in flight at a fault, and a session's state says which runs counted.
"""

import os
import secrets
import signal
import sys
from collections import defaultdict
from pathlib import Path

import anyio

from open_scaffold import append, assign, context, open_runtime, phase, step, workflow

FOLDER_VARIABLE = "FLEET_FOLDER"
_turns = defaultdict(anyio.Lock)


def _sign(book, line):
    with open(Path(os.environ[FOLDER_VARIABLE], book), "a") as file:
        file.write(f"{line}\n")


async def _count(state):
    number, signature = len(state["runs"]), secrets.token_hex(6)
    line = f"{context().session_id} {number} {os.getpid()} {signature} {context().key}"
    _sign("begun", line)
    async with _turns[number]:  # so that only one of them looks
        while not Path(os.environ[FOLDER_VARIABLE], f"allowed-{number}").exists():
            await anyio.sleep(0.02)
    _sign("finished", line)
    return signature


async def _wait(state):
    await anyio.sleep(0.1)
    return "waited"


def _repeating(name, run):
    work = phase(
        run=step(name, run=run, update=append("runs")), until=lambda s: len(s["runs"]) >= s["steps"], next="end"
    )
    phases = {"work": work, "end": phase.terminal()}
    return workflow(name, initial_state={"steps": 1, "runs": []}, start=assign("steps"), phases=phases)


tally = _repeating("tally", _count)
idle = _repeating("idle", _wait)


async def work(concurrency):
    with anyio.open_signal_receiver(signal.SIGTERM) as signals:
        async with open_runtime() as runtime, runtime.worker([tally, idle], concurrency=concurrency):
            _sign("ready", os.getpid())
            await anext(signals)


if __name__ == "__main__":
    anyio.run(work, int(sys.argv[1]))
