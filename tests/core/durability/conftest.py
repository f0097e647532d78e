import pytest

from tests.support.flows import scripted


@pytest.fixture
async def runtime():
    async with scripted() as opened:
        yield opened
