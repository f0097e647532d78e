"""`python -m tests.fleet.tenants` is a worker that runs two sessions of a tenant at most.

A step holds a lock on one of its tenant's two files, which the system frees at a kill. Finding both held, it says so.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

import anyio

from open_scaffold import context, durable, open_runtime
from tests.fleet.flows import FOLDER_VARIABLE

LIMIT = 2


def _sign(book, line):
    with open(Path(os.environ[FOLDER_VARIABLE], book), "a") as file:
        file.write(f"{line}\n")


async def _occupy(tenant: str, name: str):
    folder = Path(os.environ[FOLDER_VARIABLE])
    for number in range(LIMIT):
        with open(folder / f"{tenant}-{number}", "w") as place, suppress(BlockingIOError):
            fcntl.flock(place, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _sign("begun", f"{name} {number} {os.getpid()} {tenant} -")
            while not (folder / "allowed-0").exists():
                await anyio.sleep(0.02)
            return await anyio.sleep(0.02)
    return _sign("over", name)


@durable
async def job(tenant: str):
    await context().call(_occupy, tenant, context().session_id)


async def work():
    async with open_runtime() as runtime, runtime.worker([job], concurrency=3, per={"tenant": LIMIT}):
        _sign("ready", os.getpid())
        await anyio.sleep_forever()


if __name__ == "__main__":
    anyio.run(work)
