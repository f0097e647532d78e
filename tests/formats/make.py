"""Write the samples for a new format version: python -m tests.formats.make tests/formats/vN

Run it once for each version. The samples of a released version are never written again.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from open_scaffold import StepError, open_runtime, resume, run
from open_scaffold.care import vacuum_database
from open_scaffold.providers import FunctionProvider, Reply, ToolCall
from tests.formats.flows import trip


def model(request):
    if request.agent == "planner":
        return [{"town": "Oslo", "on": "2030-05-01"}, {"town": "Tromsø", "on": "2030-05-03"}]
    if request.messages[-1].role == "tool":
        return f"{request.messages[-1].text}."
    return Reply(tool_calls=[ToolCall("book", {"town": "Oslo"})])


def sunny(state, stop):
    return f"Sun in {stop.town}"


def down_in_the_north(state, stop):
    if stop.town == "Tromsø":
        raise ConnectionError("no forecast")
    return sunny(state, stop)


async def write_sessions(runtime):
    sessions, flow = runtime.sessions, trip(sunny)
    for name, answers in {"waiting": 0, "parent": 1, "completed": 2}.items():
        await run(flow, runtime=runtime, session_id=name)
        for _ in range(answers):
            await sessions.respond(name, True)
            await resume(flow, name, runtime=runtime)
    with suppress(StepError):
        await run(trip(down_in_the_north), runtime=runtime, session_id="failed")
    await sessions.fork("parent", patches=[{"op": "add", "path": "/notes/-", "value": "Forked"}])


async def main(folder):
    from tests.formats import make_v2  # The first release's code imports this file too, and lacks what that one uses.

    # A failure is stored with its traceback, which must not say where this checkout is.
    down_in_the_north.__code__ = down_in_the_north.__code__.replace(co_filename="tests/formats/make.py")
    folder.mkdir()
    providers = {"sample": FunctionProvider(model), **make_v2.PROVIDERS}
    async with open_runtime(folder / "sessions.db", providers=providers) as runtime:
        await write_sessions(runtime)
        for info in await runtime.sessions.list(workflow="trip"):
            await runtime.sessions.export(info.id, folder / f"{'fork' if info.forked_from else info.id}.jsonl")
        await make_v2.write_sessions(runtime)
        await make_v2.write_files(runtime, folder)
    for database in folder.glob("*.db"):
        await vacuum_database(database)
    async with open_runtime(":memory:", providers=providers, recordings=folder / "recordings") as runtime:
        await write_sessions(runtime)
        await make_v2.write_sessions(runtime)
    shutil.rmtree(folder / "recordings/.takes", ignore_errors=True)


if __name__ == "__main__":
    anyio.run(main, Path(sys.argv[1]))
