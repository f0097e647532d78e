"""Another process on the same database. It reads an order a line, as JSON, and prints what came of it."""

import json
import sys
from pathlib import Path

import anyio

from open_scaffold import ScaffoldError, context, open_runtime, resume
from tests.core.durability.parts import asking, counting, eventually, family


def flows(folder):
    """Their steps write their key to the ledger. That of `gated` then waits for a file named like its session."""

    async def note(state):
        with open(folder / "ledger", "a") as ledger:
            print(context().key, file=ledger)
        return 1

    async def note_and_wait(state):
        await note(state)
        await eventually(anyio.Path(folder / context().session_id).exists)
        return 1

    def on_signal(value, draft):
        draft["signal"] = value

    gated = counting(2, note_and_wait, name="gated", flow={"on_signal": on_signal})
    return {each.name: each for each in (gated, counting(3, note, name="quick"), asking(name="asking"), family(note))}


async def main(folder):
    known = flows(folder)
    async with open_runtime(folder / "shared.db") as runtime:
        print("ready", flush=True)
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            order, *arguments = json.loads(line)
            try:
                if order == "resume":
                    info = await runtime.sessions.get(*arguments)
                    outcome = (await resume(known[info.workflow], info.id, runtime=runtime)).status
                elif order == "work":
                    async with runtime.worker(known.values(), concurrency=2):
                        print("working", flush=True)
                        await anyio.to_thread.run_sync(sys.stdin.readline)
                    outcome = "done"
                else:
                    outcome = await getattr(runtime.sessions, order)(*arguments) or "done"
            except ScaffoldError as error:
                outcome = error.code
            print(outcome, flush=True)


if __name__ == "__main__":
    anyio.run(main, Path(sys.argv[1]))
