"""Metadata, and a filter by it, work up to their limits and are refused past them."""

import pytest

from open_scaffold import InvalidInput, run
from tests.core.layers.addresses import fresh_address
from tests.support.flows import blog, scripted


@pytest.fixture
def anyio_backend():
    return "asyncio"


def keys(count):
    return {f"key{number}": number for number in range(count)}


@pytest.mark.parametrize("kind", ["file", "http", "postgres"])
async def test_a_filter_at_the_limit_must_match_in_every_key(kind, tmp_path):
    with fresh_address(kind, tmp_path) as address:
        async with scripted(database=address) as runtime:
            whole = await runtime.sessions.start("blog", metadata=keys(1_000))
            await runtime.sessions.start("blog", metadata=keys(999))
            assert await runtime.sessions.list(metadata=keys(1_000)) == [whole]


@pytest.mark.parametrize(
    ("metadata", "words"),
    [(keys(1_100), "1,100 keys.*limit is 1,000"), ({"text": "x" * 2**20}, "limit is 1 MiB"), ("user", "be a dict")],
    ids=["keys", "bytes", "no dict"],
)
async def test_past_a_limit_it_is_refused(metadata, words):
    async with scripted() as runtime:
        with pytest.raises(InvalidInput, match=words):
            await runtime.sessions.list(metadata=metadata)
        with pytest.raises(InvalidInput, match=words):
            await runtime.sessions.start("blog", metadata=metadata)
        with pytest.raises(InvalidInput, match=words):
            await run(blog, "otters", runtime=runtime, metadata=metadata)
        assert await runtime.sessions.list() == []
