import threading

import anyio
import pytest

from open_scaffold.domain.errors import ProviderError
from open_scaffold.domain.messages import StreamChunk
from open_scaffold.domain.usage import Usage
from open_scaffold.providers import FunctionProvider, Reply
from open_scaffold.services.results import unwrap
from tests.support.model_calls import Heard, request

PIECES = [StreamChunk("thinking", "Hm"), "Hel", "lo", Reply(usage=Usage(1, 2))]


async def echo(request):
    return request.prompt


def pieces(request):
    yield from PIECES


async def async_pieces(request):
    for piece in PIECES:
        yield piece


@pytest.mark.parametrize("fn", [echo, lambda request: request.prompt, lambda request: echo(request)])
async def test_what_a_function_returns_is_the_output(fn):
    assert unwrap(await FunctionProvider(fn).complete(request(), Heard())) == Reply("Hello")


@pytest.mark.parametrize("fn", [pieces, async_pieces])
async def test_what_a_generator_yields_is_streamed(fn):
    heard = Heard()
    assert unwrap(await FunctionProvider(fn).complete(request(), heard)) == Reply("Hello", usage=Usage(1, 2))
    assert [piece.delta for piece in heard] == ["Hm", "Hel", "lo"]


async def test_a_sync_generator_is_heard_before_it_goes_on():
    heard = threading.Event()

    def talk(request):
        yield "first"
        yield f" heard={heard.wait(30)}"

    assert unwrap(await FunctionProvider(talk).complete(request(), lambda _: heard.set())).output == "first heard=True"


async def test_more_sync_calls_than_the_default_pool_holds_run_at_once():
    everyone = threading.Barrier(50, timeout=30)
    provider = FunctionProvider(lambda request: everyone.wait())
    arrivals = set()

    async def call():
        arrivals.add(unwrap(await provider.complete(request(), Heard())).output)

    async with anyio.create_task_group() as tasks:
        for _ in range(50):
            tasks.start_soon(call)
    assert arrivals == set(range(50))


async def test_a_script_that_runs_out_is_a_typed_error():
    error = (await FunctionProvider(lambda request: next(iter([]))).complete(request(), Heard())).failure()
    assert (error.code, error.retryable) == ("PROVIDER_FAILED", False)
    assert "no more replies" in str(error.__cause__)


async def test_a_typed_error_passes_through():
    def busy(request):
        raise ProviderError("RATE_LIMITED", retry_after=3)

    assert (await FunctionProvider(busy).complete(request(), Heard())).failure().retry_after == 3
