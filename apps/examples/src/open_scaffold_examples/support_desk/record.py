"""Make the demo's recording again, from the local model that `make model` serves.

python -m open_scaffold_examples.support_desk.record
"""

import shutil
import sys
import tempfile
from pathlib import Path

import anyio
from msgspec.structs import replace
from returns.result import Result

from open_scaffold import ScaffoldError, open_runtime, run
from open_scaffold.providers import ModelRequest, OpenAIProvider, Reply
from open_scaffold.services import Stream
from open_scaffold_examples.support_desk import RECORDINGS, desk


class Greedy(OpenAIProvider):
    """Makes the recording repeatable. The agents set no temperature themselves, as some models refuse one."""

    async def complete(self, request: ModelRequest, stream: Stream) -> Result[Reply, ScaffoldError]:
        return await super().complete(replace(request, options={"temperature": 0}), stream)


class Refuser:
    """Refusing both drafts sends every prompt that the demo can send."""

    def input_requested(self, request: object) -> bool:
        return False


async def record(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as fresh:
        async with (
            Greedy() as model,
            open_runtime(":memory:", providers={"openai": model}, recordings=fresh) as runtime,
        ):
            result = await run(desk, runtime=runtime, observer=Refuser())
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(fresh, folder, ignore=shutil.ignore_patterns(".*"))
    print(*result.state.labels, *result.state.drafts, f"Recorded in {folder}", sep="\n")


if __name__ == "__main__":
    try:
        anyio.run(record, RECORDINGS)
    except ScaffoldError as error:
        sys.exit(error.message)
