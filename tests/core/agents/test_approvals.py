import pytest

from open_scaffold import AlreadyAnswered, Approve, Deny, Image, InvalidAnswer, execute, resume, run, tool, verify
from open_scaffold_testing.clock import ManualClock
from tests.core.agents.parts import Script, call, helper, using
from tests.support.flows import names, one_phase, payloads, scripted


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    async def refund(order: str, amount: int = 1):
        paid.append((order, amount))
        return f"Paid {amount} for {order}."

    return refund


async def test_three_approvals_answered_in_reverse_each_reach_their_asker(refund, paid, tmp_path):
    flow = using(tool(refund, approval=True))
    model = Script([call("refund", order=order, amount=9) for order in "abc"])
    async with scripted(model, tmp_path / "db") as runtime:
        waiting = await run(flow, runtime=runtime, session_id="s")
    assert (waiting.status, paid) == ("waiting", [])
    assert [each.data for each in waiting.pending] == [
        {"tool": "refund", "arguments": {"order": order, "amount": 9}} for order in "abc"
    ]
    answers = [True, Deny("Too late."), Approve(arguments={"amount": 4})]
    for left in (2, 1, 0):
        async with scripted(model, tmp_path / "db") as runtime:
            await runtime.sessions.respond("s", answers[left], request_id=waiting.pending[left].id)
            result = await resume(flow, "s", runtime=runtime)
        assert result.pending == waiting.pending[:left]
    assert (result.status, paid, len(model.requests)) == ("completed", [("c", 4), ("a", 9)], 2)
    assert model.told == [
        "Paid 9 for a.",
        "A person denied this call, so it did not run. The reason: Too late.",
        'Paid 4 for c.\n[A person changed the arguments to {"order":"c","amount":4}.]',
    ]


async def test_an_approval_waits_for_days_and_the_tool_then_runs_once(refund, paid, tmp_path):
    flow, model, clock = using(tool(refund, approval=True)), Script(call("refund", order="a")), ManualClock()
    async with scripted(model, tmp_path / "db", clock=clock) as runtime:
        await run(flow, runtime=runtime, session_id="s")
        assert (await run(flow, runtime=runtime, session_id="s")).status == "waiting"
    clock.advance(9 * 86_400)
    async with scripted(model, tmp_path / "db", clock=clock) as runtime:
        await runtime.sessions.respond("s", Approve(), by="manager")
        async with runtime.worker([flow]):
            await runtime.sessions.wait_for("s", "workflow:completed")
        assert (await names(runtime, "s")).count("input:requested") == 1
        assert (await payloads(runtime, "s", "input:response"))[0].by == "manager"
        with pytest.raises(AlreadyAnswered):
            await runtime.sessions.respond("s", False)
    assert paid == [("a", 1)]


async def test_an_answer_that_does_not_fit_changes_nothing(refund):
    async with scripted(Script([call("refund", order=order) for order in "ab"])) as runtime:
        first, second = (await run(using(tool(refund, approval=True)), runtime=runtime, session_id="s")).pending
        before = await runtime.sessions.get("s")
        for answer, id, fault in [
            (True, None, f"{first.id}, {second.id}"),
            (True, "q0", f"{first.id}, {second.id}"),
            ("yes", first.id, "True or False"),
            ({"amount": 2}, first.id, r"Approve\(arguments=\)"),
            (Approve(arguments={"amount": "two"}), first.id, "At /amount"),
            (Approve(arguments={"amont": 2}), first.id, "amont"),
        ]:
            with pytest.raises(InvalidAnswer, match=fault):
                await runtime.sessions.respond("s", answer, request_id=id)
        assert await runtime.sessions.get("s") == before


async def test_a_rule_decides_and_other_calls_do_not_wait(refund, paid):
    amounts = {"small": 50, "large": 500, "rule raises": 0, "cannot run": "many"}
    model = Script([call("refund", order=order, amount=amount) for order, amount in amounts.items()])
    async with scripted(model) as runtime:
        result = await run(using(tool(refund, approval=lambda amount: 100 / amount < 1)), runtime=runtime)
    assert [each.data["arguments"]["order"] for each in result.pending] == ["large", "rule raises"]
    assert paid == [("small", 50)]


async def test_an_observer_or_an_execution_answers_in_place(refund, paid):
    class Manager:
        def input_requested(self, request):
            return request.data["arguments"]["order"] != "b"

    flow = using(tool(refund, approval=True))
    model = Script([call("refund", order="a"), call("refund", order="b")], call("refund", order="c"))
    async with scripted(model) as runtime:
        assert (await run(flow, runtime=runtime, observer=Manager())).status == "completed"
        assert paid == [("a", 1), ("c", 1)]
        async with execute(flow, runtime=runtime) as execution:
            async for event in execution:
                if event.name == "input:requested":
                    await execution.respond({"decision": "deny", "reason": "No."}, request_id=event.payload.id)
    assert ([each.is_error for each in model.results], len(paid)) == ([True] * 3, 2)


async def test_a_denial_frees_its_agent_while_another_agent_asks(refund):
    agents = [helper(tool(refund, approval=True), name=name) for name in ("first", "second")]
    flow = one_phase(run=agents)
    async with scripted(Script(call("refund", order="a"))) as runtime:
        await run(flow, runtime=runtime, session_id="s")
        events = await runtime.sessions.events("s")
        first = next(event for event in events if event.name == "input:requested")
        fork = await runtime.sessions.fork("s", first.position + 1)
        await runtime.sessions.respond(fork.id, False)
        result = await resume(flow, fork.id, runtime=runtime)
        assert (result.status, len(result.pending)) == ("waiting", 1)
        assert len(await payloads(runtime, fork.id, "agent:completed")) == 1


async def test_a_fork_is_answered_apart_from_its_source(refund, paid):
    flow = using(tool(refund, approval=True))
    async with scripted(Script(call("refund", order="a"))) as runtime:
        await run(flow, runtime=runtime, session_id="s")
        fork = await runtime.sessions.fork("s")
        await runtime.sessions.respond(fork.id, Approve(arguments={"amount": 7}))
        assert (await resume(flow, fork.id, runtime=runtime)).status == "completed"
        assert (await resume(flow, "s", runtime=runtime)).status == "waiting"
    assert paid == [("a", 7)]


@pytest.mark.parametrize("approval", [True, lambda order: order == "a"])
@pytest.mark.parametrize("last", ["agent:replied", "tool:called"])
async def test_a_tool_that_came_to_need_approval_asks_for_it(refund, paid, approval, last):
    model, guarded = Script(call("refund", order="a")), using(tool(refund, approval=approval))
    async with scripted(model) as runtime:
        await run(using(refund), runtime=runtime, session_id="s")
        paid.clear()
        fork = await runtime.sessions.fork("s", (await runtime.sessions.wait_for("s", last)).position + 1)
        (request,) = (await resume(guarded, fork.id, runtime=runtime)).pending
        assert (paid, request.data["arguments"]) == ([], {"order": "a"})
        await runtime.sessions.respond(fork.id, True)
        assert (await resume(guarded, fork.id, runtime=runtime)).status == "completed"
        assert (await verify(guarded, fork.id, runtime=runtime)).ok
    assert (paid, model.told) == ([("a", 1)], ["Paid 1 for a."])


async def test_a_rule_that_a_function_of_tools_adds_after_the_reply_is_consulted(refund, paid):
    model = Script(call("refund", order="a"))

    def tools(state):
        return [tool(refund, approval=(lambda order: True) if model.requests else False)]

    async with scripted(model) as runtime:
        assert ((await run(using(tools=tools), runtime=runtime)).status, paid) == ("waiting", [])


async def test_a_rule_that_cannot_have_changed_is_consulted_once(refund):
    seen = []
    async with scripted(Script(call("refund", order="a"))) as runtime:
        await run(using(tool(refund, approval=lambda *arguments: seen.append(arguments))), runtime=runtime)
    assert seen == [("a", 1)]


def test_a_tool_that_is_made_from_another_keeps_its_approval(refund):
    guarded = tool(refund, name="pay", approval=True)
    again = tool(guarded, timeout=5)
    assert (again.name, again.approval, again.timeout) == ("pay", True, 5)
    assert tool(guarded, approval=False).approval is False


async def test_arguments_that_are_edited_in_the_event_count_only_as_an_answer(refund, paid):
    model = Script(call("refund", order="a", amount=9))
    flow = using(tool(refund, approval=True))
    async with scripted(model) as runtime, execute(flow, runtime=runtime) as execution:
        async for event in execution:
            if event.name == "input:requested":
                event.payload.data["arguments"]["amount"] = 4
                await execution.respond(Approve(arguments=event.payload.data["arguments"]))
    assert paid == [("a", 4)]
    assert model.requests[-1].messages[1].tool_calls[0].arguments["amount"] == 9
    assert "A person changed the arguments" in model.told[0]


async def test_abort_closes_an_open_approval(refund):
    async with scripted(Script(call("refund", order="a"))) as runtime:
        await run(using(tool(refund, approval=True)), runtime=runtime, session_id="s")
        await runtime.sessions.abort("s", "Withdrawn.")
        with pytest.raises(AlreadyAnswered):
            await runtime.sessions.respond("s", True)


async def test_a_turn_long_enough_for_a_snapshot_is_taken_up_whole_by_a_new_runtime(refund, paid, tmp_path):
    async def draw():
        return Image.from_bytes(b"picture")

    flow = using(draw, tool(refund, approval=True))
    model = Script([call("refund", order="a"), call("refund", order="b"), *[call("draw")] * 1_100])
    async with scripted(model, tmp_path / "db") as runtime:
        first, second = (await run(flow, runtime=runtime, session_id="s")).pending
        await runtime.sessions.respond("s", Approve(arguments={"amount": 2}), request_id=first.id)
    async with scripted(model, tmp_path / "db") as runtime:
        await runtime.sessions.respond("s", Deny("No."), request_id=second.id)
        await resume(flow, "s", runtime=runtime)
    assert (paid, model.told[2:]) == ([("a", 2)], [[await draw()]] * 1_100)
