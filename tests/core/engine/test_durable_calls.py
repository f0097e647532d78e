"""Plain async functions, made durable through `context()`."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import anyio
import pytest

from open_scaffold import (
    Budget,
    BudgetExceeded,
    DefinitionError,
    Retry,
    ScaffoldError,
    StepError,
    Usage,
    WaitTimeout,
    agent,
    context,
    durable,
    human,
    resume,
    run,
    tool,
    verify,
)
from open_scaffold.providers import Reply
from open_scaffold_testing import ManualClock, check_every_prefix
from tests.core.agents.parts import Script, call, using
from tests.core.durability.parts import Gate, reaches
from tests.support.flows import collect, names, one_phase, payloads, scripted

writer = agent("writer", model="fake:m")


@pytest.fixture
async def runtime():
    async with scripted(quiet_time=0.2, clock=ManualClock()) as opened:
        yield opened


@pytest.fixture
def ledger():
    class Ledger(list):
        async def pay(self, amount: int) -> int:
            self.append(amount)
            return amount

    return Ledger()


async def together(*works):
    results = [None] * len(works)

    async def one(index):
        results[index] = await works[index]()

    async with anyio.create_task_group() as tasks:
        for index in range(len(works)):
            tasks.start_soon(one, index)
    return results


async def answer(flow, runtime, value=True, **more):
    await runtime.sessions.respond("s", value, **more)
    return await resume(flow, "s", runtime=runtime)


@dataclass
class Order:
    id: str
    amount: int


def refunding(ledger):
    def look_up(id: str) -> Order:
        return Order(id, 140)

    @durable
    async def refund(id: str) -> str:
        ctx = context()
        order = await ctx.call(look_up, id)
        note = await ctx.run(writer, f"Apologise for {order.id}.")
        if not await ctx.ask(human.approval(f"Pay {order.amount}?")):
            return "refused"
        await ctx.call(ledger.pay, order.amount)
        return f"{note} {await ctx.receive('settled', timeout=timedelta(days=3), default='unsettled')}"

    return refund


async def test_a_function_waits_for_a_person_and_then_a_signal(runtime, ledger):
    flow = refunding(ledger)
    waiting = await run(flow, "A1", runtime=runtime, session_id="s")
    assert (waiting.status, waiting.pending[0].prompt) == ("waiting", "Pay 140?")
    assert (await answer(flow, runtime)).status == "waiting"
    assert (await runtime.sessions.get("s")).signals == ["settled"]
    await runtime.sessions.signal("s", "paid", name="settled")
    assert (await resume(flow, "s", runtime=runtime)).state.output == "On: Apologise for A1. paid"
    assert ledger == [140]
    report = await verify(flow, "s", runtime=runtime)
    assert report.ok and "'refund'" in report.note


async def test_every_prefix_of_a_function_ends_the_same(runtime, ledger):
    forks = await check_every_prefix(refunding(ledger), "A1", runtime=runtime, answers=[True])
    assert (await runtime.sessions.state(forks[0].id))["output"].endswith("unsettled")


async def test_signals_are_kept_in_order_and_count_once_by_their_id(runtime):
    @durable
    async def collecting() -> list[Order]:
        return [await context().receive("order", output=Order) for _ in range(2)]

    await runtime.sessions.start("collecting", session_id="s")
    for id in "aab":
        await runtime.sessions.signal("s", {"id": id, "amount": 1}, name="order", signal_id=id)
    assert (await resume(collecting, "s", runtime=runtime)).state.output == [Order("a", 1), Order("b", 1)]


async def test_a_receive_with_no_default_times_out_with_an_error(runtime):
    @durable
    async def impatient() -> str:
        try:
            return await context().receive("never", timeout=60)
        except WaitTimeout:
            return "gave up"

    assert (await run(impatient, runtime=runtime, session_id="s")).status == "waiting"
    runtime.clock.advance(61)
    assert (await resume(impatient, "s", runtime=runtime)).state.output == "gave up"


async def test_a_signal_to_a_grandchild_wakes_the_family(runtime):
    @durable
    async def leaf() -> int:
        return await context().receive("go")

    @durable
    async def middle() -> int:
        return (await context().run(leaf)).output

    @durable
    async def top() -> int:
        return (await context().run(middle)).output

    async with runtime.worker([top]):
        await runtime.sessions.start("top", session_id="s")
        assert (await reaches(runtime, "s", "waiting")).signals == ["go"]
        (below,) = await runtime.sessions.list(workflow="leaf")
        await runtime.sessions.signal(below.id, 7, name="go")
        await reaches(runtime, "s", "completed")
    assert (await runtime.sessions.state("s"))["output"] == 7


async def test_a_changed_argument_diverges_before_any_effect_and_past_every_handler(runtime, ledger):
    def paying(amount):
        @durable(name="paying")
        async def flow():
            try:
                await context().call(ledger.pay, amount)
            except Exception:
                await context().call(ledger.pay, -1, key="undo")
            await context().ask(human.approval("Done?"))

        return flow

    await run(paying(40), runtime=runtime, session_id="s")
    with pytest.raises(ScaffoldError, match=r"pay\(41\).*pay\(40\)") as raised:
        await answer(paying(41), runtime)
    assert raised.value.code == "DIVERGED"
    assert (await resume(paying(40), "s", runtime=runtime)).status == "completed"
    assert ledger == [40]


async def test_a_slow_branch_is_no_divergence(ledger):
    runs = []

    @durable
    async def racing() -> list[int]:
        ctx = context()
        runs.append(1)

        async def slow():
            await anyio.sleep(0.1 if len(runs) > 1 else 0)
            return await ctx.call(ledger.pay, 1)

        async def asking():
            await ctx.ask(human.approval("More?"))
            return await ctx.call(ledger.pay, 2)

        return await together(slow, asking)

    async with scripted() as runtime:
        await run(racing, runtime=runtime, session_id="s")
        assert (await answer(racing, runtime)).state.output == ledger == [1, 2]


@pytest.mark.parametrize("compensates", [False, True])
async def test_a_resume_runs_the_failed_call_again_unless_a_later_one_finished(runtime, ledger, compensates):
    tries = []

    async def ship():
        tries.append(1)
        if len(tries) == 1:
            raise ValueError("no courier")

    @durable
    async def order():
        await context().call(ledger.pay, 5)
        try:
            await context().call(ship)
        except StepError:
            if compensates:
                await context().call(ledger.pay, -5)
            raise

    with pytest.raises(StepError, match="no courier"):
        await run(order, runtime=runtime, session_id="s")
    if compensates:
        with pytest.raises(StepError, match="no courier"):
            await resume(order, "s", runtime=runtime)
    else:
        assert (await resume(order, "s", runtime=runtime)).status == "completed"
    assert (ledger, len(tries)) == (([5, -5], 1) if compensates else ([5], 2))


async def test_a_call_keeps_its_key_across_retries_and_has_one_of_its_own():
    keys = []

    async def flaky():
        keys.append(context().key)
        if context().attempt == 1:
            raise ValueError

    @durable
    async def twice():
        for _ in range(2):
            await context().call(flaky, retry=Retry(attempts=2, backoff=0.05))

    async with scripted() as runtime:
        await run(twice, runtime=runtime)
    assert keys[0] == keys[1] != keys[2] == keys[3]


async def test_calls_made_while_it_is_cancelled_to_wait_neither_run_nor_are_logged(runtime, ledger):
    cleaned = []

    @durable
    async def careful():
        try:
            await context().ask(human.approval("Go?"))
        finally:
            cleaned.append(1)
            with anyio.CancelScope(shield=True):
                await context().call(ledger.pay, 1)

    assert (await run(careful, runtime=runtime, session_id="s")).status == "waiting"
    assert (cleaned, ledger, len(await payloads(runtime, "s", "step:called"))) == ([1], [], 1)
    assert (await answer(careful, runtime)).status == "completed" and ledger == [1]


async def test_a_question_that_is_no_longer_awaited_is_withdrawn():
    @durable
    async def hasty():
        with anyio.move_on_after(0.01):
            await context().ask(human.approval("Quick?"))
        await context().ask(human.approval("Slow?"))

    async with scripted(quiet_time=20) as runtime:
        assert [each.prompt for each in (await run(hasty, runtime=runtime)).pending] == ["Slow?"]


async def test_a_sibling_failure_keeps_a_childs_work_and_its_question_comes_back(runtime, ledger):
    tries = []

    @durable
    async def child() -> bool:
        await context().call(ledger.pay, 1)
        return await context().ask(human.approval("Child?"))

    async def flaky():
        tries.append(1)
        if len(tries) == 1:
            await context().sessions.wait_for("s", "child:waiting")
            raise ValueError

    @durable
    async def parent() -> bool:
        return (await together(partial(context().run, child), partial(context().call, flaky)))[0].output

    with pytest.raises(StepError):
        await run(parent, runtime=runtime, session_id="s")
    assert [each.prompt for each in (await resume(parent, "s", runtime=runtime)).pending] == ["Child?"]
    assert (await answer(parent, runtime)).state.output is True and ledger == [1]


async def test_a_child_that_is_left_behind_is_aborted(runtime):
    @durable
    async def child():
        await context().ask(human.approval("Child?"))

    async def asked():
        await context().sessions.wait_for("s", "child:waiting")

    @durable
    async def parent():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(context().run, child)
            await context().call(asked)
            tasks.cancel_scope.cancel()

    assert (await run(parent, runtime=runtime, session_id="s")).status == "completed"
    assert [info.status for info in await runtime.sessions.list(parent="s")] == ["aborted"]


async def test_a_tool_can_ask_and_a_call_can_make_calls(runtime, ledger):
    async def confirmed(amount: int) -> int:
        await context().ask(human.approval("Sure?"))
        return await context().call(ledger.pay, amount)

    async def refund(amount: int):
        return await context().call(confirmed, amount)

    async with scripted(model := Script(call("refund", amount=3))) as runtime:
        assert (await run(using(refund), runtime=runtime, session_id="s")).status == "waiting"
        await answer(using(refund), runtime)
    assert model.told == ["3"] and ledger == [3] and len(model.requests) == 2


async def test_an_agents_approval_surfaces_through_the_function(ledger):
    @durable
    async def flow() -> str:
        return await context().run(agent("clerk", model="fake:m", tools=[tool(ledger.pay, approval=True)]), "Pay.")

    async with scripted(Script(call("pay", amount=2))) as runtime:
        assert (await run(flow, runtime=runtime, session_id="s")).status == "waiting"
        assert (await answer(flow, runtime)).state.output == "Done" and ledger == [2]


async def test_pause_stops_a_function_between_two_calls(runtime):
    gate = Gate()

    @durable
    async def looping():
        for number in range(3):
            await context().call(gate.run, number)

    async with runtime.worker([looping]):
        await runtime.sessions.start("looping", session_id="s")
        await gate.begun.wait()
        await runtime.sessions.pause("s")
        gate.opened.set()
        await reaches(runtime, "s", "paused")
        assert gate.calls == 1
        await runtime.sessions.resume("s")
        await reaches(runtime, "s", "completed")
    assert gate.calls == 3


@pytest.mark.parametrize("through", ["agent", "child", "spend", "spend in the body"])
async def test_a_spent_budget_passes_every_except_and_a_larger_one_goes_on(through):
    paid = []

    async def outside(number):
        paid.append(number)
        if through == "spend":
            context().spend(Usage(10))

    @durable
    async def child(number: int):
        await context().run(writer, str(number))

    @durable(budget=Budget(tokens=25))
    async def spending():
        ctx = context()
        for number in range(5):
            try:
                await (
                    ctx.run({"agent": writer, "child": child}[through], number)
                    if "spend" not in through
                    else ctx.call(outside, number)
                )
            except Exception:
                return
            if through == "spend in the body":
                ctx.spend(Usage(10))

    def model(request):
        paid.append(int(request.prompt))
        return Reply("ok", usage=Usage(10))

    async with scripted(model) as runtime:
        with pytest.raises(BudgetExceeded):
            await run(spending, runtime=runtime, session_id="s")
        assert paid == [0, 1, 2]
        result = await resume(spending, "s", runtime=runtime, budget=Budget(tokens=100))
    assert (paid, result.usage.tokens) == ([0, 1, 2, 3, 4], 50)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_gather_lets_the_others_finish_when_one_fails(anyio_backend):
    finished = []

    async def work(number):
        await asyncio.sleep(number / 100)
        finished.append(1 / number)

    @durable
    async def gathering():
        await asyncio.gather(*(context().call(work, number) for number in range(3)))

    async with scripted() as runtime:
        with pytest.raises(StepError, match="ZeroDivision"):
            await run(gathering, runtime=runtime, session_id="s")
        assert (await names(runtime, "s")).count("step:completed") == len(finished) == 2


async def test_several_arguments_come_as_a_dict_and_defaults_stand(runtime):
    @durable
    async def add(first: int, second: int = 2) -> int:
        return first + second

    assert (await run(add, {"first": 1}, runtime=runtime)).state.output == 3
    with pytest.raises(ScaffoldError, match="first"):
        await run(add, runtime=runtime)


async def test_an_agent_with_no_prompt_takes_the_workflows_input(runtime):
    flow = one_phase(run=agent("a", model="fake:m", update=lambda text, draft: draft["out"].append(text)))
    assert (await run(flow, "Hello", runtime=runtime)).state["out"] == ["On: Hello"]


async def _equal_questions(state):
    await together(*[partial(context().ask, human.approval("Same?"))] * 2)


async def _lambda(state):
    await context().call(lambda: 1)


async def _unstorable_argument(state):
    await context().call(str, object())


async def _unstorable_result(state):
    await context().call(object)


async def _endless(state):
    await context().call(_endless, 0)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda state: context().call(len, "x"), "sync step.*async def"),
        (_lambda, "lambda.*key="),
        (_unstorable_argument, "cannot be stored.*key="),
        (_unstorable_result, "cannot be stored.*run it again"),
        (_equal_questions, "open already.*key="),
        (_endless, "nested over 100"),
    ],
)
async def test_a_mistake_names_its_cause_and_the_fix(runtime, function, words):
    with pytest.raises(ScaffoldError, match=words):
        await run(one_phase(run=collect(function)), runtime=runtime)


async def test_a_call_after_its_step_has_ended_is_refused(runtime):
    kept = []

    async def leaky(state):
        kept.append(context())

    await run(one_phase(run=collect(leaky)), runtime=runtime)
    with pytest.raises(ScaffoldError, match="after 'collect' had ended"):
        kept[0].call(len, "x")


def test_durable_takes_only_an_async_function():
    with pytest.raises(DefinitionError, match="async def"):
        durable(lambda: 1)


async def test_a_plain_run_inside_a_step_works_with_a_warning(runtime, caplog):
    async def nested(state):
        return (await run(using(), runtime=runtime)).status

    assert (await run(one_phase(run=collect(nested)), runtime=runtime)).state["out"] == ["completed"]
    assert "context().run" in caplog.text
