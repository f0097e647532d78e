import anyio
import pytest

from open_scaffold import (
    Budget,
    BudgetExceeded,
    ConfigError,
    Limit,
    Price,
    ProviderError,
    Retry,
    Usage,
    open_runtime,
    resume,
    run,
    subflow,
)
from open_scaffold.providers import FunctionProvider, Reply
from tests.core.agents.parts import Script, SkippingClock, call, helper, until, using
from tests.support.flows import one_phase, payloads, scripted

TEN = Usage(8, 2)
PRICES = {"fake:m": Price(input=10_000, output=10_000)}  # a cent a token


async def noop():
    pass


def looping(turns):
    return Script(*[call("noop")] * turns, usage=TEN)


def nested(child, depth, **flow):
    for level in range(depth):
        child = one_phase(name=f"level{level}", run=subflow(child), flow=flow if level == depth - 1 else None)
    return child


async def test_usage_is_summed_for_the_call_the_session_and_its_parents():
    class Observer(list):
        agent_completed = list.append

    async with scripted(looping(2), prices=PRICES) as runtime:
        alone = await run(using(noop), runtime=runtime, observer=(calls := Observer()))
        top = await run(nested(using(noop), 2), runtime=runtime)
        totals = [alone.usage, calls[0].usage, top.usage, *(info.usage for info in await runtime.sessions.list())]
    assert [(each.input_tokens, each.output_tokens, round(each.usd, 6)) for each in totals] == [(24, 6, 0.3)] * 7


async def test_a_known_model_is_priced_from_the_list():
    provider = FunctionProvider(lambda request: Reply("ok", usage=Usage(1_000, 1_000)))
    async with open_runtime(":memory:", providers={"openai": provider}) as runtime:
        result = await run(using(model="openai:gpt-4o-mini"), runtime=runtime)
    assert result.usage.usd == pytest.approx(0.00015 + 0.0006)


@pytest.mark.parametrize("depth", [0, 1, 3])
@pytest.mark.parametrize("budget", [Budget(tokens=25), Budget(usd=0.25)])
async def test_the_budget_is_checked_before_each_turn_at_any_depth(depth, budget, tmp_path):
    model = looping(5)
    flow = nested(using(noop), depth, budget=budget) if depth else using(noop, flow={"budget": budget})
    async with scripted(model, tmp_path / "db", prices=PRICES) as runtime:
        for _ in range(2):
            with pytest.raises(BudgetExceeded, match="larger budget") as failure:
                await run(flow, runtime=runtime, session_id="s")
            assert (failure.value.session_id, len(model.requests)) == ("s", 3)
        result = await resume(flow, "s", runtime=runtime, budget=Budget(tokens=100))
    assert (result.status, result.usage.tokens, len(model.requests)) == ("completed", 60, 6)


@pytest.mark.parametrize("work", [helper(), subflow(using(), update=lambda child, draft, item: draft["out"].append(1))])
async def test_a_spent_budget_passes_every_handler_by(work):
    handled, model = [], looping(0)
    flow = one_phase(
        run=work,
        for_each=lambda state: range(5),
        on_item_error=lambda *given: handled.append(given),
        on_error=lambda *given: handled.append(given),
        flow={"budget": Budget(tokens=20)},
    )
    async with scripted(model) as runtime:
        with pytest.raises(BudgetExceeded):
            await run(flow, runtime=runtime, session_id="s")
        assert len(model.requests) == 2
        result = await resume(flow, "s", runtime=runtime, budget=Budget(tokens=50))
    assert (handled, len(result.state["out"]), len(model.requests)) == ([], 5, 5)


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_childs_own_budget_holds_until_a_resume_raises_it(depth):
    flow, model = nested(using(noop, flow={"budget": Budget(tokens=10)}), depth), looping(3)
    async with scripted(model) as runtime:
        with pytest.raises(BudgetExceeded, match="'flow' has used 10 of 10 tokens"):
            await run(flow, runtime=runtime, session_id="s", budget=Budget(tokens=500))
        assert (await resume(flow, "s", runtime=runtime, budget=Budget(tokens=600))).usage.tokens == 40


async def test_a_dollar_budget_on_an_unpriced_model_is_an_error_until_it_has_a_price(tmp_path):
    flow = nested(using(), 1, budget=Budget(usd=1))
    async with scripted(looping(0), tmp_path / "db") as runtime:
        with pytest.raises(ConfigError, match="prices="):
            await run(flow, runtime=runtime, session_id="s")
    async with scripted(looping(0), tmp_path / "db", prices=PRICES) as runtime:
        assert (await resume(flow, "s", runtime=runtime)).usage.usd == pytest.approx(0.1)


async def test_a_limit_is_shared_by_children_and_queued_calls_see_the_budget():
    inside, model = [], looping(0)

    async def counting(request):
        inside.append(1)
        await anyio.lowlevel.checkpoint()
        assert len(inside) == 1
        inside.pop()
        return await model(request)

    items = {"for_each": lambda state: range(8), "parallel": 8}
    async with scripted(counting, limits={"fake": Limit(concurrency=1)}) as runtime:
        assert (await run(one_phase(run=subflow(using()), **items), runtime=runtime)).usage.tokens == 80
        with pytest.raises(BudgetExceeded):
            await run(one_phase(run=helper(), **items), runtime=runtime, budget=Budget(tokens=30))
    assert len(model.requests) - 8 in (3, 4)  # a call may go out while the last one is still being recorded


async def test_time_in_the_queue_does_not_count_towards_the_timeout():
    began = []

    async def model(request):
        if request.agent == "slow":
            began.append(anyio.current_time())
            await until(lambda: anyio.current_time() > began[0] + 0.1)
        return request.agent

    async with scripted(model, limits={"fake": Limit(concurrency=1)}) as runtime:
        result = await run(one_phase(run=[helper(name="slow"), helper(name="quick", timeout=0.05)]), runtime=runtime)
    assert result.state["out"] == ["slow", "quick"]


async def test_a_429_holds_back_other_sessions_of_that_provider():
    clock, sent = SkippingClock(), []

    async def model(request):
        sent.append(clock.now())
        if len(sent) == 1:
            raise ProviderError("RATE_LIMITED", retry_after=40)
        return "ok"

    async with scripted(model, clock=clock) as runtime:
        refused = await run(one_phase(run=helper(retry=Retry(attempts=1)), on_error=lambda *_: "done"), runtime=runtime)
        assert (await payloads(runtime, refused.session_id, "agent:failed"))[0].error["code"] == "RATE_LIMITED"
        await run(using(), runtime=runtime)
    assert (sent[1] - sent[0]).total_seconds() == 40


@pytest.mark.parametrize("usage", [None, Usage()])
@pytest.mark.parametrize("budget", [Budget(tokens=250), Budget(usd=2.5)])
@pytest.mark.parametrize("mode", ["live", "playback"])
async def test_a_reply_with_no_usage_is_charged_by_its_size(usage, budget, mode, tmp_path):
    def model(request):
        return Reply("word" * 100, usage=usage)

    def flow(budget):
        return one_phase(run=helper(), until=lambda state: len(state["out"]) == 5, flow={"budget": budget})

    async with scripted(model, tmp_path / "s.db", prices=PRICES) as runtime:
        assert (await run(flow(None), runtime=runtime)).usage.tokens == 0
    async with scripted(model, tmp_path / "s.db", prices=PRICES, mode=mode) as runtime:
        with pytest.raises(BudgetExceeded):
            await run(flow(budget), runtime=runtime, session_id="s")
        assert len((await runtime.sessions.state("s"))["out"]) == 3
