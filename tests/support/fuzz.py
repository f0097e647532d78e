"""Fuzz one of our parsers: python -m tests.support.fuzz {patches,imports,plans,tasks} SECONDS

It needs `atheris`, which is not among the development dependencies because it builds on few platforms.
A parser may refuse its input with a `ScaffoldError`. Anything else that it raises is a finding.
"""

import asyncio
import copy
import json
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["open_scaffold", "open_scaffold_board", "open_scaffold_workspace"], enable_loader_override=False
):
    from open_scaffold import ScaffoldError, apply_patches, open_runtime
    from open_scaffold_board.plans import parse_plan
    from open_scaffold_board.task_files import read_task

SAMPLES = Path(__file__).parents[1] / "formats/v1"
PLAN = """## Root cause\nA guess.\n## Code path\nmain.py\n<!-- MICROTASKS START -->
| ID | Description | Files | Depends |\n|---|---|---|---|\n| 1 | One | `a.py` | - |\n| 2 | Two \\| too | b.py | 1 |
<!-- MICROTASKS END -->\n### Task 1: One\n**Files:** a.py\n```py\npass\n```\n### Task 2: Two\n**Files:** b.py\n"""
PATCHES = [
    {"op": op, "path": "/a/1/b~0", "from": "/a/0", "value": [1]}
    for op in ("add", "remove", "replace", "move", "copy", "test")
]


def patches(data, file):
    try:
        document, given = json.loads(data)
    except (ValueError, TypeError, RecursionError):
        return
    before = json.dumps(document)
    with suppress(ScaffoldError):
        apply_patches(document, copy.copy(given))
    assert json.dumps(document) == before


def imports(data, file):
    async def all_or_nothing():
        async with open_runtime(":memory:") as runtime:
            try:
                info = await runtime.sessions.import_(file)
            except ScaffoldError:
                assert await runtime.sessions.list() == []
            else:
                await runtime.sessions.state(info.id)

    file.write_bytes(data)
    asyncio.run(all_or_nothing())


def plans(data, file):
    with suppress(ScaffoldError):
        parse_plan(data.decode(errors="replace"))


def tasks(data, file):
    file.write_bytes(data)
    with suppress(ScaffoldError):
        read_task(file)


SEEDS = {
    patches: [json.dumps([{"a": [0, {"b~": [1]}]}, [patch]]) for patch in PATCHES],
    # Without their checksums, so that a mutation gets past the first check.
    imports: [re.sub(r',"checksum":"\w+"', "", file.read_text()) for file in SAMPLES.glob("*.jsonl")],
    plans: [PLAN],
    tasks: ["---\nid: a\npriority: P1\nblocked_by: [b, c]\n---\n# Title\n", "SKIP_PR: true\nBRANCH: main\n\nDo it.\n"],
}

if __name__ == "__main__":
    target = next(each for each in SEEDS if each.__name__ == sys.argv[1])
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as scratch:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_text(seed)
        options = [f"-max_total_time={sys.argv[2]}", f"-artifact_prefix={tempfile.gettempdir()}/", "-seed=1"]
        atheris.Setup([sys.argv[0], corpus, *options], lambda data: target(data, Path(scratch, "input.md")))
        atheris.Fuzz()
