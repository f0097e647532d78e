"""Workers in this process, each with a runtime of its own on one database."""

import inspect
import secrets
import sys
from contextlib import asynccontextmanager

import anyio
from temporalio.client import Client

import open_scaffold_temporal
from tests.support.flows import scripted

PATIENCE = 90


class Cluster:
    def __init__(self, server, database):
        self.server, self.database, self.queue = server, database, secrets.token_hex(6)

    def runtime(self):
        return scripted(database=self.database)

    @asynccontextmanager
    async def worker(self, *workflows, **settings):
        settings = {"address": self.server.address, "task_queue": self.queue, "grace": 0, **settings}
        async with self.runtime() as runtime, open_scaffold_temporal.worker(runtime, workflows, **settings):
            yield runtime.sessions

    async def client(self):
        return await Client.connect(self.server.address)

    async def histories(self):
        """Of every run on this test's task queue, once none is open."""
        client, runs = await self.client(), []

        async def all_closed():
            runs[:] = [run async for run in client.list_workflows(f"TaskQueue = '{self.queue}'")]
            return runs and all(run.close_time for run in runs)

        await until(all_closed)
        return [await client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history() for run in runs]


def worker_command(server, concurrency):
    program = [sys.executable, "-c", "from open_scaffold_cli import main; main()"]
    return [*program, "worker", "tests.fleet.flows", "--temporal", server.address, "--concurrency", str(concurrency)]


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not (await met if inspect.isawaitable(met := condition()) else met):
            await anyio.sleep(0.05)


async def reaches(sessions, id, status):
    async def reached():
        info = await sessions.get(id)
        assert info.status in (status, "queued", "running", "waiting", "paused", "interrupted"), info
        return info.status == status

    await until(reached)
    return await sessions.state(id)
