"""What the tests of this folder share."""

import anyio

from open_scaffold import append, assign, human, phase, subflow, workflow
from tests.support.flows import collect, one_phase


async def eventually(check):
    """Wait until `await check()` gives something true."""
    with anyio.fail_after(60):
        while not (found := await check()):
            await anyio.sleep(0.005)
    return found


async def reaches(runtime, session_id, status):
    async def has_status():
        info = await runtime.sessions.get(session_id)
        return info.status == status and info

    return await eventually(has_status)


async def one(state):
    return 1


def counting(rounds, run=one, **settings):
    return one_phase(run=collect(run), until=lambda state: len(state["out"]) >= rounds, **settings)


def asking(question=None, **settings):
    return one_phase(human=question or human.approval("Go?"), on_response=append("out"), **settings)


def family(count=one, **child_settings):
    """A parent whose child runs `count`, then asks a question."""
    ask = phase(run=collect(count), human=human.freeform("Name?"), on_response=append("out"), next="done")
    settings = {"initial_state": {"out": []}, "phases": {"ask": ask, "done": phase.terminal()}, **child_settings}
    return one_phase(name="parent", run=subflow(workflow("child", **settings), update=assign("out")))


class Gate:
    """A step that tells when it has begun, and ends when the gate is opened."""

    def __init__(self):
        self.begun, self.opened, self.calls = anyio.Event(), anyio.Event(), 0

    async def run(self, state):
        self.calls += 1
        self.begun.set()
        await self.opened.wait()
        return self.calls
