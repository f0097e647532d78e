"""Pilot's own time on a repository of 2,000 files. The model is a script that answers at once, and no command runs."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from open_scaffold import run
from open_scaffold_pilot import Intent, Planning, intent, mission, open_project, planning
from tests.apps.pilot.support import Script, edit, goal, holds, runtime_with, start, task
from tests.support.repositories import make_repository

SURE = {"answer": "As asked", "confidence": 1}
READINGS = {"said": "a", "implied": "b", "wanted": "c", "needed": "d", "confidence": 1}
FUNCTION = '''
def handle_{name}_{number}(order, retries=3):
    """Price an order."""
    total = sum(line.price * line.count for line in order.lines)
    if total > {number} and retries:
        return json.dumps({{"total": total}})
    return None
'''


def path(number):
    return f"shop/part{number // 50}/module{number}.py"


def source(number):
    """About 80 lines: ten functions, and an import of the module before it."""
    used = max(number - 1, 0)
    head = f"import json\n\nfrom shop.part{used // 50} import module{used}\n\nSTATE = 'old'\n\n"
    return head + "\n".join(FUNCTION.format(name=name, number=number) for name in "abcdefghij")


async def report(what, target, awaitable):
    began = time.perf_counter()
    result = await awaitable
    print(f"| {what} | {time.perf_counter() - began:.2f} s | {target} |", flush=True)
    return result


async def main(folder, files):
    repo = make_repository(folder / "repo", {path(number): source(number) for number in range(files)})
    await asyncio.sleep(2)  # a file that is younger than this is read every time
    wanted = goal(*(holds("'new'", path(number)) for number in range(10)), scope=["shop/**"])
    given = {"root": str(repo.root), "model": "script:"}
    twenty = [
        task(f"t{n}", [path(n)], symbols=[f"handle_a_{n}"], depends_on=[f"t{n - 5}"] * (n >= 5)) for n in range(20)
    ]
    script = Script(
        [twenty, *([task(f"t{n}", [path(n)])] for n in range(10))],
        {f"t{n}": [edit("'old'", "'new'", path(n))] for n in range(10)},
        reader=[READINGS],
        proposer=[wanted],
        reflector=[dict.fromkeys(("why", "what_really", "how_else", "when", "who"), SURE)],
    )
    print(f"| pilot, {files:,} files | time | target |\n| --- | --- | --- |")
    async with runtime_with(script, folder / "sessions.db") as runtime:
        request = Intent(**given, request="mark the first ten modules as new")
        await report("intent, with no index yet", "under 2 s", run(intent, request, runtime=runtime))
        project = await open_project(repo.root)
        await report("the rest of the first index", "none; once a repository", project.update_index())
        await report("intent, with an index", "under 2 s", run(intent, request, runtime=runtime))
        planned = await report(
            "a plan of 20 tasks", "under 1 s", run(planning, Planning(**given, goal=wanted), runtime=runtime)
        )
        flown = await report("ten rounds", "under 60 s", run(mission, start(repo, wanted), runtime=runtime))
    assert len(planned.state.plan.actions) == 20 and (flown.state.round, flown.state.distance) == (10, 0)
    print(f"| the slowest blink | {max(blink.seconds for blink in flown.state.blinks):.2f} s | under 5 s |")
    await project.update_index()
    repo.write({path(20): source(21)})
    index = await report("re-indexing after one changed file", "parses that file alone", project.update_index())
    assert index.parsed == [path(20)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 2000))
