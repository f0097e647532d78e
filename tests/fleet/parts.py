"""Worker processes on one database, the faults that befall them, and the audit of their ledger.

A test starts sessions of `tests.fleet.flows.tally`, and takes them through it a step at a time:
`await fleet.reach(n)`, a fault, `fleet.allow(n)`. Then `await fleet.audit()`.
"""

import os
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio

from open_scaffold import open_runtime
from tests.fleet.flows import FOLDER_VARIABLE
from tests.support.needs import ROOT

PATIENCE = 120


class Run(NamedTuple):
    session: str
    step: int
    worker: int
    signature: str
    key: str


def plain_worker(concurrency):
    return [sys.executable, "-m", "tests.fleet.flows", str(concurrency)]


@asynccontextmanager
async def open_fleet(folder, database, command):
    """`command` starts a worker, which finds the database in SCAFFOLD_DATABASE."""
    async with open_runtime(database, lock_timeout=PATIENCE) as runtime:
        fleet = Fleet(folder, database, command, runtime.sessions)
        try:
            yield fleet
        finally:
            for worker in fleet.started:
                worker.kill()
                worker.wait()


class Fleet:
    def __init__(self, folder, database, command, sessions):
        self._folder, self._database, self._command, self.sessions = folder, database, command, sessions
        self.ids, self.started = [], []
        self._steps = 0
        self._killed, self._frozen = set(), set()

    def add_worker(self):
        variables = {**os.environ, "SCAFFOLD_DATABASE": str(self._database), FOLDER_VARIABLE: str(self._folder)}
        with open(self._folder / "workers.log", "ab") as log:
            self.started.append(subprocess.Popen(self._command, cwd=ROOT, env=variables, stdout=log, stderr=log))
        return self.started[-1]

    async def until_ready(self):
        """Only a `plain_worker` says that it is."""
        await self.until(lambda: len(self._lines("ready")) == len(self.started), "the workers to start")

    async def start(self, sessions, steps, workflow="tally"):
        self.ids, self._steps = [f"s{number}" for number in range(sessions)], steps
        async with anyio.create_task_group() as tasks:
            for id in self.ids:
                tasks.start_soon(lambda id: self.sessions.start(workflow, steps, session_id=id), id)

    def allow(self, *steps):
        """Let those steps of every session finish."""
        for step in steps:
            (self._folder / f"allowed-{step}").touch()

    async def reach(self, step, book="begun"):
        """Wait until every session has begun that step, or "finished" it, on a worker that nothing has befallen."""

        def reached():
            victims = self._killed | self._frozen
            return {run.session for run in self.runs(book) if run.step == step and run.worker not in victims}

        await self.until(lambda: reached() == set(self.ids), f"step {step} to be {book}")

    def kill(self, worker):
        self._killed.add(worker.pid)
        worker.kill()
        worker.wait()

    def freeze(self, worker):
        self._frozen.add(worker.pid)
        worker.send_signal(signal.SIGSTOP)
        os.waitpid(worker.pid, os.WUNTRACED)

    def thaw(self, worker):
        worker.send_signal(signal.SIGCONT)

    async def drain(self, worker):
        """Have it finish what it has in hand, and end."""
        worker.terminate()
        await self.until(lambda: worker.poll() is not None, "a worker to end")
        assert worker.returncode == 0, self.log()

    def runs(self, book="begun"):
        fields = (line.split() for line in self._lines(book))
        return [Run(session, int(step), int(worker), *rest) for session, step, worker, *rest in fields]

    async def lengths(self):
        return {info.id: info.length for info in await self.sessions.list(limit=len(self.ids))}

    async def until_completed(self):
        with anyio.move_on_after(PATIENCE):
            while await self.sessions.list(status=["queued", "running", "interrupted", "waiting"], limit=1):
                await anyio.sleep(0.05)
        statuses = Counter(info.status for info in await self.sessions.list(limit=len(self.ids)))
        assert statuses == {"completed": len(self.ids)}, self.log()

    async def audit(self):
        """Every session completes. A step ran again only if it was in flight on a worker that was killed or frozen.

        Gives the runs that did not count.
        """
        await self.until_completed()
        runs = defaultdict(list)
        for run in self.runs():
            runs[run.session, run.step].append(run)
        assert runs.keys() == {(id, step) for id in self.ids for step in range(self._steps)}
        wasted = []
        for id in self.ids:
            for step, signature in zip(range(self._steps), (await self.sessions.state(id))["runs"], strict=True):
                tries = runs[id, step]
                counted = [run.signature for run in tries].index(signature)
                assert len({run.key for run in tries}) == 1, tries
                assert {run.worker for run in tries[:counted]} <= self._killed | self._frozen, (tries, self.log())
                # A worker can be frozen between logging a start and making it.
                assert {run.worker for run in tries[counted + 1 :]} <= self._frozen, (tries, self.log())
                wasted += tries[:counted] + tries[counted + 1 :]
        assert max(Counter((run.session, run.worker) for run in wasted).values(), default=1) == 1
        return wasted

    async def until(self, condition, what):
        with anyio.move_on_after(PATIENCE):
            while not condition():
                await anyio.sleep(0.05)
            return
        raise TimeoutError(f"Waited in vain for {what}. The workers said:\n{self.log()}")

    def log(self):
        return "\n".join(self._lines("workers.log")[-30:])

    def _lines(self, name):
        path = self._folder / name
        return path.read_text().split("\n")[:-1] if path.exists() else []


async def check_freeze_and_thaw(fleet, worker, step):
    """Freeze a worker of 100 sessions in `step` until they have moved on. Thawed, it must write nothing."""
    await fleet.reach(step)
    fleet.freeze(worker)
    fleet.add_worker()
    await fleet.reach(step)
    fleet.allow(step)
    await fleet.reach(step + 1)

    # Its 100 steps now finish, and it tries to commit them to sessions that others are running.
    lengths = await fleet.lengths()
    fleet.thaw(worker)
    await fleet.drain(worker)
    assert sum(run.worker == worker.pid and run.step == step for run in fleet.runs("finished")) == 100
    assert await fleet.lengths() == lengths
