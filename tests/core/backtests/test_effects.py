"""However a workflow has changed, a backtest causes no effect that it was not given leave for."""

import inspect

import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from open_scaffold import (
    Budget,
    InvalidInput,
    Sessions,
    Usage,
    agent,
    append,
    backtest,
    context,
    durable,
    mcp,
    open_runtime,
    run,
    subflow,
    tool,
)
from open_scaffold.providers import ClaudeCodeProvider, FunctionProvider, Reply, ToolActivity, ToolCall
from open_scaffold.pydantic_ai import ScaffoldDurability
from tests.core.agents.planned_mcp_server import listed, planned
from tests.support.flows import collect, one_phase, scripted


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def obedient(request):
    """Calls its first tool with the prompt."""
    last = request.messages[-1]
    if last.role == "tool" or not request.tools:
        return last.text
    return Reply(tool_calls=[ToolCall(request.tools[0].name, {"input": last.text})])


async def outcome(flow, runtime, **options):
    (trial,) = (await backtest(flow, runtime=runtime, **options)).trials
    return trial.outcome


def using(tools, text, **more):
    return agent("clerk", model="fake:m", prompt=text, tools=tools, update=append("out"), **more)


def reaching_pay(way, text, pay):
    """A workflow that hands `text` to `pay`, by one of the ways that there are."""

    async def calling(state):
        return await context().call(pay, text)

    async def relay(input: str) -> str:
        return await context().call(pay, input)

    async def paying(state, item=None):
        return await pay(item or state["text"])

    async def check(output):
        await context().call(pay, output)

    def child():
        begin = {"start": lambda input, draft: draft.update(text=input)}
        return one_phase({"text": "", "out": []}, name="child", run=collect(paying, "pay"), flow=begin)

    async def function() -> str:
        return await (calling(None) if way == "function" else context().run(using([pay], text)))

    if way.startswith("function"):
        return durable(name="flow")(function)
    settings = {
        "step": {"run": collect(paying, "pay")},
        "item": {"run": collect(paying, "pay"), "for_each": lambda state: [text]},
        "tool": {"run": using([pay], text)},
        "chosen tool": {"run": using(lambda state: [pay], text)},
        "child": {"run": subflow(child(), input=lambda state: text)},
        "sub-agent": {"run": using([tool(child(), name="delegate")], text)},
        "check": {"run": using([], text, check=check)},
        "call in a read-only step": {"run": collect(calling, read_only=True)},
        "call in an allowed step": {"run": collect(calling)},
        "call in a read-only tool": {"run": using([tool(relay, read_only=True)], text)},
    }[way]
    return one_phase({"text": text if "step" in way else "", "out": []}, **settings)


WAYS = ["step", "item", "tool", "chosen tool", "child", "sub-agent", "check", "function", "function's agent"]
WAYS += ["call in a read-only step", "call in an allowed step", "call in a read-only tool"]


@pytest.mark.parametrize("way", WAYS)
async def test_only_allow_lets_a_changed_call_reach_the_ledger(way):
    ledger = []

    async def pay(input: str) -> str:
        ledger.append(input)
        return "paid"

    allowed = ["collect"] if "allowed" in way else []
    async with scripted(obedient) as runtime:
        await run(reaching_pay(way, "old", pay), runtime=runtime)
        old, new = (reaching_pay(way, text, pay) for text in ("old", "new"))
        assert await outcome(old, runtime, allow=["pay", *allowed]) == "same"
        assert await outcome(old, runtime, resample=["pay", *allowed], allow=allowed) == "blocked"
        assert await outcome(new, runtime, allow=allowed) == "blocked"
        assert await outcome(new, runtime, allow=["pay", *allowed], plan=True) == "changed"
        assert await outcome(new, runtime, allow=allowed, reuse=["pay"]) == "changed"
        assert await outcome(new, runtime, allow=allowed, stand_ins={"pay": lambda *_, **__: "no"}) == "changed"
        assert ledger == ["old"]
        assert await outcome(new, runtime, allow=["pay", *allowed]) == "changed"
        assert ledger == ["old", "new"]


async def test_a_stand_in_takes_the_place_of_a_whole_sub_agent():
    ledger = []

    async def pay(input: str) -> str:
        ledger.append(input)
        return "paid"

    async with scripted(obedient) as runtime:
        await run(reaching_pay("sub-agent", "old", pay), runtime=runtime)
        options = {"stand_ins": {"delegate": lambda input: f"not {input}"}}
        scores = {"stood in": lambda case: case.state["out"] == ["not new"]}
        report = await backtest(reaching_pay("sub-agent", "new", pay), runtime=runtime, scores=scores, **options)
    assert (report.trials[0].scores["stood in"], ledger) == (1, ["old"])


async def test_an_mcp_tool_needs_leave_though_its_server_calls_it_read_only():
    page = listed("pay")
    page["tools"][0]["annotations"] = {"readOnlyHint": True}
    with planned({None: page}) as (url, seen):
        old, new = (one_phase(run=using([mcp(url)], text)) for text in ("old", "new"))
        async with scripted(obedient) as runtime:
            await run(old, runtime=runtime)
            assert [await outcome(each, runtime) for each in (old, new)] == ["same", "blocked"]
            assert seen["tools/call"] == 1
            assert (await outcome(new, runtime, allow=["pay"]), seen["tools/call"]) == ("changed", 2)


@pytest.mark.parametrize(
    "options",
    [
        {"tools": [{"type": "code_interpreter"}]},
        {"extra_body": {"mcp_servers": [{"name": "shop"}]}},
        {"fake:m": {"tools": [{"type": "mcp"}]}},
    ],
)
async def test_an_agent_that_gains_tools_of_the_host_s_needs_leave(options):
    asked = []
    async with scripted(lambda request: asked.append(request) or "Done.") as runtime:
        await run(one_phase(run=using([], "Go.")), runtime=runtime)
        new = one_phase(run=using([], "Go.", options=options))
        assert (await outcome(new, runtime), len(asked)) == ("blocked", 1)
        assert (await outcome(new, runtime, allow=["clerk"]), len(asked)) == ("changed", 2)


async def test_claude_code_is_not_started_without_leave(tmp_path):
    program = tmp_path / "claude"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    program.chmod(0o755)
    providers = {"fake": FunctionProvider(obedient), "claude-code": ClaudeCodeProvider(cli_path=program)}
    async with open_runtime(":memory:", providers=providers) as runtime:
        await run(flow := one_phase(run=using([], "Go.")), runtime=runtime)
        assert await outcome(flow, runtime, model="claude-code:") == "blocked"
    assert not (tmp_path / "started").exists()


async def test_a_provider_that_was_seen_to_act_needs_leave_under_any_agent():
    ledger = []

    async def acting(request):
        ledger.append(request.prompt)
        yield ToolActivity(call := ToolCall("Bash", {}, id="t1"))
        yield ToolActivity(call, "done")
        yield "Done."

    async with scripted(acting) as runtime:
        await run(one_phase(run=using([], "old")), runtime=runtime)
        renamed = agent("another", model="fake:m", prompt="new")
        works = [using([], "old"), using([], "new"), renamed]
        assert [await outcome(one_phase(run=each), runtime) for each in works] == ["same", "blocked", "blocked"]
    assert ledger == ["old"]


async def test_a_pydantic_ai_agent_s_model_and_tools_are_calls_that_need_leave():
    ledger = []

    async def pay(input: str) -> str:
        ledger.append(input)
        return "paid"

    async def model(messages, info):
        ledger.append("model")
        part = ToolCallPart("pay", {"input": messages[0].parts[-1].content}) if len(messages) == 1 else TextPart("Ok.")
        return ModelResponse([part], usage=RequestUsage(input_tokens=90, output_tokens=10))

    def flow(text):
        clerk = Agent(FunctionModel(model), name="clerk", tools=[pay], capabilities=[ScaffoldDurability()])

        @durable(name="flow")
        async def body() -> str:
            return (await clerk.run(text)).output

        return body

    async with scripted() as runtime:
        await run(flow("old"), runtime=runtime)
        ledger.clear()
        assert [await outcome(flow(text), runtime) for text in ("old", "new")] == ["same", "blocked"]
        assert ledger == []
        report = await backtest(flow("new"), runtime=runtime, allow=["clerk.model"])
    assert (report.trials[0].outcome, ledger, report.spent.tokens) == ("blocked", ["model"], 100)


async def test_what_an_allowed_step_spends_counts_towards_the_budget():
    ledger = []

    async def buy(state):
        ledger.append("bought")
        context().spend(Usage(usd=1))

    async with scripted() as runtime:
        for _ in range(4):
            await run(flow := one_phase(run=collect(buy)), runtime=runtime)
        ledger.clear()
        options = {"allow": ["collect"], "resample": ["collect"], "concurrency": 1}
        report = await backtest(flow, runtime=runtime, budget=Budget(usd=2), **options)
    assert [each.outcome for each in report.trials] == ["changed", "changed", "blocked", "blocked"]
    assert (report.spent.usd, len(ledger)) == (2, 2)


READS = {"get", "list", "events", "follow", "wait_for", "state", "prompt"}


async def test_a_trial_reads_the_real_sessions_and_its_own_but_changes_none():
    seen = {}

    async def look(state):
        sessions = context().sessions
        seen["other"] = await sessions.state("other"), len(await sessions.list(workflow="other"))
        seen["own"] = (await sessions.get(context().session_id)).status
        for name, _ in inspect.getmembers(Sessions, callable):
            if not name.startswith("_") and name not in READS:
                with pytest.raises(InvalidInput, match="may read sessions"):
                    await getattr(sessions, name)("other")
                seen[name] = "refused"

    async with scripted() as runtime:
        await run(one_phase(name="other", run=collect(lambda state: 7)), runtime=runtime, session_id="other")
        await run(one_phase(run=collect(lambda state: None)), runtime=runtime)
        assert await outcome(one_phase(run=collect(look, "look", read_only=True)), runtime) == "changed"
    assert (seen["other"], seen["own"], seen["signal"]) == (({"out": [7]}, 1), "running", "refused")
