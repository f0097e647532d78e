import anyio
import pytest

from open_scaffold.domain.errors import BudgetExceeded, ProviderError
from open_scaffold.domain.messages import Reply
from open_scaffold.domain.usage import Usage
from open_scaffold.engine.models.limits import Limit
from tests.support.model_caller import Caller, LeapingClock, models_on


@pytest.fixture
def clock():
    return LeapingClock()


@pytest.fixture
def timed(tmp_path, clock):
    """A model that answers with the second at which it was called, and uses 600 tokens."""

    async def answer(request):
        if request.prompt == "Too many":
            raise ProviderError("RATE_LIMITED", retry_after=30)
        return Reply(int(clock.seconds), usage=Usage(600, usd=0))

    return lambda limits: Caller(models_on(tmp_path, answer, limits=limits, clock=clock))


async def test_requests_a_minute(timed):
    call = timed({"test": Limit(rpm=2)})
    assert [(await call()).output for _ in range(5)] == ["0", "0", "60", "60", "120"]


async def test_tokens_a_minute_count_what_was_really_used(timed):
    call = timed({"test": Limit(tpm=1000)})
    assert [(await call()).output for _ in range(3)] == ["0", "0", "60"]
    assert (await call("larger than the whole allowance " * 1000)).output == "120"


async def test_a_call_obeys_its_own_limit_and_that_of_its_prefix(timed):
    call = timed({"test": Limit(rpm=2), "test:big": Limit(rpm=1)})
    models = ["test:big", "test:big", "test:small", "other:a", "test:small"]
    assert [(await call(model=model)).output for model in models] == ["0", "60", "60", "60", "120"]


async def test_a_429_holds_back_that_provider_with_no_limit_set(timed):
    call = timed({})
    with pytest.raises(ProviderError):
        await call("Too many")
    assert [(await call(model=model)).output for model in ("other:a", "test:another")] == ["0", "30"]


async def test_the_budget_is_checked_after_the_wait(timed, clock):
    async def admit():
        raise BudgetExceeded(f"at {clock.seconds}")

    call = timed({"test": Limit(rpm=1, concurrency=1)})
    await call()
    with pytest.raises(BudgetExceeded, match="at 60"):
        await call(admit=admit)
    assert (await call()).output == "60"


async def test_the_queue_is_shared_and_outside_the_timeout(tmp_path):
    entered, release = [], anyio.Event()

    async def answer(request):
        entered.append(request.prompt)
        if request.prompt == "first":
            await release.wait()
        return "Hi"

    models = models_on(tmp_path, answer, limits={"test": Limit(concurrency=1)})
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Caller(models), "first")
        await anyio.wait_all_tasks_blocked()
        with anyio.move_on_after(0):
            await Caller(models)("cancelled")
        tasks.start_soon(lambda: Caller(models)("second", timeout=0.01))
        await anyio.sleep(0.03)
        assert entered == ["first"]
        release.set()
    assert entered == ["first", "second"]
