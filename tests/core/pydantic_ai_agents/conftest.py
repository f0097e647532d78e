import pytest

from open_scaffold import open_runtime


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_other_host(monkeypatch):
    for name in ("DO_NOT_TRACK", "PYDANTIC_AI_NO_VERSION_CHECK"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")
    monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")


@pytest.fixture
async def runtime():
    async with open_runtime(database=":memory:", quiet_time=0.3) as opened:
        yield opened
