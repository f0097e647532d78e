"""An existing pydantic-ai agent, run in a step."""

import asyncio
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, DeferredToolResults, ModelRetry, RunContext
from pydantic_ai.capabilities import AbstractCapability, durable_operation
from pydantic_ai.exceptions import ModelHTTPError, SkipModelRequest
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaThinkingPart, FunctionModel
from pydantic_ai.usage import RequestUsage

from open_scaffold import (
    Budget,
    BudgetExceeded,
    Price,
    Retry,
    ScaffoldError,
    context,
    durable,
    human,
    open_runtime,
    resume,
    run,
)
from open_scaffold.pydantic_ai import ScaffoldDurability
from open_scaffold_testing import check_every_prefix
from tests.support.flows import collect, one_phase, payloads


class Script:
    """A model that makes each list of tool calls in turn, and then repeats what it was last told."""

    def __init__(self, *turns):
        self.turns, self.requests = turns, 0

    async def reply(self, messages, info):
        self.requests += 1
        turn = sum(isinstance(each, ModelResponse) for each in messages)
        if turn < len(self.turns):
            parts = [ToolCallPart(*each) for each in self.turns[turn]]
        else:
            parts = [TextPart(" ".join(str(part.content) for part in messages[-1].parts))]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=90, output_tokens=10))

    def agent(self, *tools, capabilities=(), **more):
        model = FunctionModel(self.reply, model_name="m")
        return Agent(model, tools=tools, capabilities=[*capabilities, ScaffoldDurability()], **more)


def running(agent, **settings):
    @durable(name="flow", **settings)
    async def flow() -> str:
        return (await agent.run("Go.")).output

    return flow


async def double(n: int) -> int:
    return 2 * n


async def texts(runtime, name="text:delta"):
    found = {}
    for each in await payloads(runtime, "s", name):
        found[each.attempt] = found.get(each.attempt, "") + each.delta
    return found


async def test_outside_a_step_it_just_runs():
    assert (await Script([("double", {"n": 2})]).agent(double).run("Go.")).output == "4"


async def test_every_prefix_ends_the_same_with_fresh_ids_and_timestamps(runtime):
    agent = Script([], [("double", {"n": 1}), ("double", {"n": 1})], [("double", {"n": 3})]).agent(double)

    @durable
    async def flow(prompt: str) -> list[str]:
        history = [ModelRequest([UserPromptPart("Hello.")]), ModelResponse([TextPart("Hello.")])]
        both = await asyncio.gather(*(agent.run(each, message_history=history) for each in (prompt, "Two.")))
        return [each.output for each in both]

    assert len(await check_every_prefix(flow, "One.", runtime=runtime)) > 30


@pytest.mark.parametrize("changed", ["prompt", "instructions", "argument"])
async def test_a_change_diverges_before_any_effect(runtime, changed):
    code, paid, script = {"prompt": "Pay.", "instructions": "Be brief.", "argument": "1"}, [], Script([("pay", {})])

    class Stamp(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return {"timestamp": code["argument"]}

    async def pay(timestamp: str = "") -> None:
        paid.append(timestamp)

    agent = script.agent(pay, capabilities=[Stamp()], instructions=lambda: code["instructions"])

    @durable
    async def flow() -> bool:
        await agent.run(code["prompt"])
        return await context().ask(human.approval("Good?"))

    await run(flow, session_id="s", runtime=runtime)
    await runtime.sessions.respond("s", True)
    before, code[changed] = code[changed], "Another."
    with pytest.raises(ScaffoldError) as raised:
        await resume(flow, "s", runtime=runtime)
    assert (raised.value.code, paid, script.requests) == ("DIVERGED", ["1"], 2)
    code[changed] = before
    assert (await resume(flow, "s", runtime=runtime)).state.output is True


async def test_a_tool_asks_a_person(runtime):
    async def pay(amount: int) -> str:
        return "paid" if await context().ask(human.approval(f"Pay {amount}?")) else "refused"

    script = Script([("pay", {"amount": 40}), ("double", {"n": 1})])
    flow = running(script.agent(pay, double))
    assert (await run(flow, session_id="s", runtime=runtime)).status == "waiting"
    await runtime.sessions.respond("s", True)
    assert ((await resume(flow, "s", runtime=runtime)).state.output, script.requests) == ("paid 2", 2)


async def test_control_flow_survives_the_log(runtime):
    async def pay(ctx: RunContext, amount: int) -> str:
        if amount > 50:
            raise ModelRetry("Too much.")
        if not ctx.tool_call_approved:
            raise ApprovalRequired({"amount": amount})
        return "paid"

    script = Script([("pay", {"amount": 99})], [("pay", {"amount": 40})])
    agent = script.agent(pay, output_type=[str, DeferredToolRequests])

    @durable
    async def flow() -> str:
        held = await agent.run("Go.")
        ((id, metadata),) = held.output.metadata.items()
        answers = DeferredToolResults(approvals={id: await context().ask(human.approval(f"{metadata}?"))})
        return (await agent.run(message_history=held.all_messages(), deferred_tool_results=answers)).output

    forks = await check_every_prefix(flow, runtime=runtime, answers=[True])
    assert (await resume(flow, forks[-1].id, runtime=runtime)).state.output == "paid"


class Declined(Exception):
    def __init__(self, *, card):
        super().__init__(f"{card} was declined")
        self.card = card


@pytest.mark.parametrize(
    "error",
    [ModelRetry("Again."), SkipModelRequest(ModelResponse([TextPart("Cached.")])), Declined(card="visa"), KeyError(1)],
    ids=lambda error: type(error).__name__,
)
async def test_an_operations_exception_keeps_its_type(runtime, error):
    caught = []

    class Raising(AbstractCapability):
        id = "raising"

        @durable_operation("fail")
        async def fail(self) -> None:
            raise error

        async def before_run(self, ctx):
            try:
                await self.fail()
            except type(error) as again:
                caught.append(again)

    await run(running(Script().agent(capabilities=[Raising()])), runtime=runtime)
    assert [(each is error, each.args, vars(each)) for each in caught] == [(False, error.args, vars(error))]


async def test_a_resume_runs_only_the_tool_that_failed(runtime):
    faults, script = [OSError(object())], Script([("flaky", {})])

    async def flaky() -> str:
        if faults:
            raise faults.pop()
        return "fine"

    flow = running(script.agent(flaky))
    with pytest.raises(ScaffoldError, match=r"agent\.tool\.flaky.*OSError"):
        await run(flow, session_id="s", runtime=runtime)
    assert ((await resume(flow, "s", runtime=runtime)).state.output, script.requests) == ("fine", 2)


@pytest.mark.parametrize("listens", [False, True])
async def test_text_streams_and_a_retry_voids_it(runtime, listens):
    faults, seen, heard = [ModelHTTPError(500, "m")], [], []

    async def reply(messages, info):
        yield {0: DeltaThinkingPart(content="Hm.")}
        yield "Hel"
        if faults:
            raise faults.pop()
        yield "lo."

    async def listen(ctx, events):
        heard.extend([event async for event in events])

    class Observer:
        def streamed(self, chunk):
            seen.append(chunk)

    durability = ScaffoldDurability(retry=Retry(backoff=0.01), event_stream_handler=listen if listens else None)
    agent = Agent(FunctionModel(stream_function=reply), name="greeter", capabilities=[durability])
    result = await run(running(agent), session_id="s", runtime=runtime, observer=Observer())
    assert (result.state.output, await texts(runtime)) == ("Hello.", {1: "Hel", 2: "Hello."})
    assert await texts(runtime, "thinking:delta") == {1: "Hm.", 2: "Hm."}
    assert "".join(chunk.delta for chunk in seen if chunk.attempt == 2) == "Hm.Hello."
    assert (len(await payloads(runtime, "s", "step:spent")), bool(heard)) == (2, listens)


async def test_a_fallback_model_still_falls_back(runtime):
    async def down(messages, info):
        raise ModelHTTPError(500, "m")

    agent = Agent(
        FallbackModel(FunctionModel(down), FunctionModel(Script().reply)), capabilities=[ScaffoldDurability()]
    )
    await run(running(agent), session_id="s", runtime=runtime)
    assert await texts(runtime) == {1: "Go."}


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("budget", [Budget(tokens=200), Budget(usd=0.2)], ids=["tokens", "usd"])
async def test_a_spent_budget_stops_the_next_request(budget, in_child):
    script = Script(*[[("double", {"n": 1})]] * 3)
    flow = child = running(script.agent(double))
    if in_child:

        @durable(name="parent")
        async def flow() -> str:
            return (await context().run(child)).output

    async with open_runtime(database=":memory:", prices={"function:m": Price(input=1000, output=1000)}) as runtime:
        with pytest.raises(BudgetExceeded):
            await run(flow, session_id="s", runtime=runtime, budget=budget)
        assert script.requests == 2
        await resume(flow, "s", runtime=runtime, budget=Budget(tokens=1000))
        usage = (await runtime.sessions.get("s")).usage
    assert (script.requests, usage.tokens, usage.usd) == (4, 400, pytest.approx(0.4))


async def test_a_budget_in_dollars_needs_a_price(runtime):
    with pytest.raises(ScaffoldError, match="no price is known for 'function:m'"):
        await run(running(Script().agent(), budget=Budget(usd=1)), runtime=runtime)


async def test_the_log_grows_linearly(runtime):
    async def page() -> str:
        return "x" * 2000

    async def size(turns):
        result = await run(running(Script(*[[("page", {})]] * turns).agent(page)), runtime=runtime)
        return sum(len(msgspec.json.encode(each.payload)) for each in await runtime.sessions.events(result.session_id))

    assert await size(30) < 3 * await size(10)


async def test_a_kill_repeats_only_the_request_in_flight(tmp_path):
    command = [sys.executable, Path(__file__).with_name("killed.py")]
    first, second = [
        await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True) for _ in range(2)
    ]
    assert (first.returncode, second.stdout) == (-signal.SIGKILL, "Paid 40.\n"), first.stderr + second.stderr
    assert (tmp_path / "effects").read_text().splitlines() == ["request 1", "pay 40", "request 3", "request 3"]
    async with open_runtime(database=tmp_path / "log.db") as runtime:
        assert await texts(runtime) == {1: "Paid ", 2: "Paid 40."}


async def test_a_delegate_is_durable_and_counted_once(runtime):
    helper = Script([("double", {"n": 2})]).agent(double, name="helper")

    async def delegate(ctx: RunContext) -> str:
        return (await helper.run("Help.", usage=ctx.usage)).output

    flow = running(Script([("delegate", {})]).agent(delegate))
    result = await run(flow, session_id="s", runtime=runtime)
    assert (result.state.output, (await runtime.sessions.get("s")).usage.tokens) == ("4", 400)
    await check_every_prefix(flow, runtime=runtime)


async def test_a_sync_step_is_told_to_be_async(runtime):
    agent = Script().agent()
    flow = one_phase(run=collect(lambda state: asyncio.run(agent.run("Go.")).output))
    with pytest.raises(ScaffoldError, match="Make its function `async def`"):
        await run(flow, runtime=runtime)
