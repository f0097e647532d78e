import random

import pytest

from open_scaffold import run
from tests.core.agents.parts import Script, call, using
from tests.support.flows import scripted

PAGE = 2_000


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def read(page: int):
    return random.Random(page).randbytes(PAGE // 2).hex()


async def disk_after(turns, folder):
    folder.mkdir()
    async with scripted(Script(*(call("read", page=page) for page in range(turns))), folder / "db") as runtime:
        assert (await run(using(read, max_turns=turns + 1), runtime=runtime)).state["out"] == ["Done"]
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


async def test_a_tool_loop_uses_disk_in_proportion_to_its_new_text(tmp_path):
    empty, half, whole = [await disk_after(turns, tmp_path / str(turns)) for turns in (0, 100, 200)]
    assert whole - empty < 2.5 * (half - empty)
    assert whole - empty < 4 * 200 * PAGE  # the prompts add up to 100 times the new text
