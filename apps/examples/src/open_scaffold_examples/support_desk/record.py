"""Make the demo's recording again, from the local model that `make model` serves.

python -m open_scaffold_examples.support_desk.record
"""

import shutil
import sys
import tempfile
from pathlib import Path

import anyio

from open_scaffold import ScaffoldError, open_runtime, run
from open_scaffold_examples.support_desk import RECORDINGS, desk


class Refuser:
    """Refusing both drafts sends every prompt that the demo can send."""

    def input_requested(self, request: object) -> bool:
        return False


async def record(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as fresh:
        async with open_runtime(":memory:", recordings=fresh) as runtime:
            result = await run(desk, runtime=runtime, observer=Refuser())
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(fresh, folder, ignore=shutil.ignore_patterns(".*"))
    print(*result.state.labels, *result.state.drafts, f"Recorded in {folder}", sep="\n")


if __name__ == "__main__":
    try:
        anyio.run(record, RECORDINGS)
    except ScaffoldError as error:
        sys.exit(error.message)
