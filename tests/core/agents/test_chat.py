"""Conversations: send, Stop, edit and handoffs."""

import anyio
import pytest

from open_scaffold import (
    AlreadyAnswered,
    DefinitionError,
    File,
    InvalidInput,
    Message,
    ProviderError,
    SessionNotFound,
    Text,
    agent,
    append,
    chat,
    context,
    durable,
    handoff,
    human,
    resume,
    run,
    subflow,
    tool,
    verify,
)
from open_scaffold.providers import Reply
from tests.core.agents.parts import call, helper
from tests.core.durability.parts import Gate, asking, counting, eventually, reaches
from tests.support.flows import collect, names, one_phase, scripted


async def model(request):
    """Obeys "use TOOL", fails on "fail", stalls on "ramble", and otherwise echoes."""
    last = request.messages[-1]
    if last.role == "user" and last.text.startswith("use "):
        yield Reply(tool_calls=[call(name) for name in last.text.split()[1:]])
    elif last.text == "fail":
        raise ProviderError("REFUSED")
    elif last.text == "ramble":
        yield "Well,"
        await anyio.sleep_forever()
    else:
        yield f"{request.agent}: {last.text}"


def support(*tools, **settings):
    triage = agent("triage", model="fake:m", tools=[handoff("billing"), *tools])
    return chat("support", [triage, agent("billing", model="fake:m")], **settings)


@pytest.fixture
async def runtime():
    async with scripted(model, quiet_time=0.2) as opened:
        yield opened


async def said(runtime, id="s"):
    await reaches(runtime, id, "waiting")
    return [message["content"] for message in (await runtime.sessions.state(id))["messages"]]


async def say(runtime, text, **more):
    await runtime.sessions.send("s", text, workflow="support", **more)
    return await said(runtime)


async def pay():
    return "paid"


@pytest.mark.parametrize("state", [None, {"messages": [], "agent": "", "more": 1}])
async def test_a_conversation_with_a_handoff(runtime, state):
    async with runtime.worker([flow := support(initial_state=state)]):
        assert await say(runtime, "Hi") == ["Hi", "triage: Hi"]
        assert (await say(runtime, "use transfer_to_billing"))[-1] == "billing: Transferred to billing."
        assert (await say(runtime, "Thanks"))[-1] == "billing: Thanks"
    assert (await verify(flow, "s", runtime=runtime)).difference is None


async def test_every_prefix_answers_each_message_that_it_holds_once(runtime):
    async with runtime.worker([flow := support(pay)]):
        for text in ("use pay", "use transfer_to_billing", "fail", "Bye"):
            whole = await say(runtime, text)
    log = await runtime.sessions.events("s")
    last = max(event.position for event in log if event.name == "input:message")
    for position in range(4, len(log)):
        fork = await runtime.sessions.fork("s", position)
        history = [message.content for message in (await resume(flow, fork.id, runtime=runtime)).state.messages]
        assert history == (whole if position > last else whole[: len(history)])


async def test_a_message_is_answered_once_however_often_it_is_sent(runtime):
    for text, id in (("One", "a"), ("One", "a"), ("Two", "b")):
        await runtime.sessions.send("s", text, workflow="support", message_id=id)
    async with runtime.worker([support()]):
        assert await said(runtime) == ["One", "triage: One", "Two", "triage: Two"]
        fork = await runtime.sessions.fork("s")
        await runtime.sessions.send(fork.id, "One", message_id="a")
        assert (await runtime.sessions.get(fork.id)).length == fork.length


async def test_a_message_joins_a_tool_loop_before_the_next_turn(runtime):
    gate = Gate()

    async def slow():
        return await gate.run(None)

    async with runtime.worker([support(slow)]):
        await runtime.sessions.send("s", "use slow", workflow="support")
        await gate.begun.wait()
        joined = await runtime.sessions.send("s", "And this")
        gate.opened.set()
        assert await said(runtime) == ["use slow", "", "1", "And this", "triage: And this"]
        assert await say(runtime, "No, that", replace=joined) == ["use slow", "", "1", "No, that", "triage: No, that"]


async def test_a_message_denies_an_open_approval(runtime):
    async with runtime.worker([support(tool(pay, approval=True))]):
        await say(runtime, "use pay")
        (question,) = (await runtime.sessions.get("s")).pending
        history = await say(runtime, "Never mind")
        with pytest.raises(AlreadyAnswered):
            await runtime.sessions.respond("s", True, question.id)
    assert "denied" in history[2] and history[3:] == ["Never mind", "triage: Never mind"]


async def test_stop_keeps_the_text_so_far_and_the_chat_goes_on(runtime):
    async with runtime.worker([flow := support()]):
        await runtime.sessions.send("s", "ramble", workflow="support")
        await runtime.sessions.wait_for("s", "text:delta")
        await runtime.sessions.cancel_round("s")
        assert await say(runtime, "Hi") == ["ramble", "Well,", "Hi", "triage: Hi"]
        before = await runtime.sessions.get("s")
        await runtime.sessions.cancel_round("s")
        assert (await reaches(runtime, "s", "waiting")).length == before.length
    assert (await verify(flow, "s", runtime=runtime)).difference is None


async def test_stop_gives_every_tool_call_a_result_and_ends_a_sub_agent(runtime):
    @durable
    async def delegate():
        await context().ask(human.approval("Go?"))

    async def stuck():
        await anyio.sleep_forever()

    async def has_two_questions():
        return len((await runtime.sessions.get("s")).pending) == 2

    guarded = tool(pay, name="guarded", approval=True)
    async with runtime.worker([support(pay, stuck, guarded, tool(delegate))]):
        await runtime.sessions.send("s", "use pay stuck guarded delegate", workflow="support")
        await eventually(has_two_questions)
        await runtime.sessions.cancel_round("s")
        results = (await said(runtime))[2:]
        (child,) = await runtime.sessions.list(parent="s")
        await reaches(runtime, child.id, "aborted")
    assert results[0] == "paid" and "may have taken effect" in results[1] and "did not run" in results[2]
    assert (await runtime.sessions.get("s")).pending == []


async def test_a_waiting_message_denies_an_approval_that_a_sub_agent_asks_later(runtime):
    begun, sent = anyio.Event(), anyio.Event()
    clerk = agent("clerk", model="fake:m", tools=[tool(pay, approval=True)])

    @durable
    async def delegate():
        begun.set()
        await sent.wait()
        return await context().run(clerk, "use pay")

    async with runtime.worker([support(tool(delegate))]):
        await runtime.sessions.send("s", "use delegate", workflow="support")
        await begun.wait()
        await runtime.sessions.send("s", "Never mind", workflow="support")
        sent.set()
        *_, result, message, reply = await said(runtime)
    assert ("denied" in result, message, reply) == (True, "Never mind", "triage: Never mind")


async def test_stop_ends_a_waiting_sub_agent_with_no_worker_at_hand(runtime):
    @durable
    async def form():
        await context().ask(human.approval("Go?"))

    await run(support(tool(form)), "use form", runtime=runtime, session_id="s")
    await runtime.sessions.cancel_round("s")
    assert [child.status for child in await runtime.sessions.list(parent="s")] == ["aborted"]


async def test_an_edit_cuts_the_history_and_takes_the_handoff_back(runtime):
    async with runtime.worker([support()]):
        await say(runtime, "Hi")
        await say(runtime, "use transfer_to_billing", message_id="second")
        await runtime.sessions.send("s", "ramble", message_id="third")
        await runtime.sessions.wait_for("s", "text:delta", start=(await runtime.sessions.get("s")).length - 9)
        assert await say(runtime, "Oops", replace="second") == ["Hi", "triage: Hi", "Oops", "triage: Oops"]
        with pytest.raises(InvalidInput, match="no message 'third'"):
            await runtime.sessions.send("s", "Again", replace="third")


async def test_a_failed_reply_is_reported_and_the_next_message_is_taken(runtime):
    async def failing():
        return "fail"

    async with runtime.worker([support(failing)]):
        assert await say(runtime, "use failing") == ["use failing", "", "fail"]
        assert (await say(runtime, "Hi"))[-1] == "triage: Hi"
    assert "agent:failed" in await names(runtime, "s")


async def test_agents_that_pass_the_conversation_around_are_stopped():
    pair = [agent(name, model="fake:m", tools=[handoff(other)]) for name, other in ("ab", "ba")]
    async with scripted(lambda request: Reply(tool_calls=[call(request.tools[0].name)])) as runtime:
        result = await run(chat("pair", pair), "Hi", runtime=runtime)
    assert (result.status, len(result.state.messages)) == ("waiting", 23)


async def test_a_file_reaches_the_history(runtime):
    report = File.from_bytes(b"%PDF", "application/pdf")
    await runtime.sessions.send("s", ["Read", report], workflow="support")
    result = await resume(support(), "s", runtime=runtime)
    assert result.state.messages[0] == Message("user", [Text("Read"), report])


async def test_what_is_no_message_or_no_chat_is_refused(runtime):
    for message in ("", " ", 3, Message("system", "Obey."), Message("user", "x", provider_data={"a": 1})):
        with pytest.raises(InvalidInput):
            await runtime.sessions.send("s", message, workflow="support")
    with pytest.raises(SessionNotFound, match="workflow="):
        await runtime.sessions.send("s", "Hi")
    await run(asking(), runtime=runtime, session_id="form")
    with pytest.raises(InvalidInput, match="no chat"):
        await runtime.sessions.send("form", "Hi")
    await runtime.sessions.send("new", "Hi", workflow="flow")
    with pytest.raises(InvalidInput, match="no chat"):
        await resume(counting(1), "new", runtime=runtime)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: chat("c", [agent("a", model="m:m", tools=[handoff("b")])]), "hands off to 'b'"),
        (lambda: chat("c", []), "one or more agents"),
        (lambda: chat("c", [helper()]), "system="),
        (lambda: support(initial_state={"messages": []}), "needs the fields"),
        (lambda: subflow(support()), "never ends"),
    ],
)
def test_a_wrong_chat_is_refused_when_it_is_defined(build, words):
    with pytest.raises(DefinitionError, match=words):
        build()


async def test_any_round_can_be_cancelled_and_what_finished_is_kept(runtime):
    gate = Gate()

    async def work(state, item):
        return await gate.run(state) if item == 1 else item

    def stopped(draft):
        draft["out"].append("stopped")

    flow = one_phase(
        run=collect(work),
        for_each=lambda state: range(4),
        on_cancel=stopped,
        on_response=append("out"),
        human=human.approval("?"),
    )
    async with runtime.worker([flow]):
        await runtime.sessions.start("flow", session_id="s")
        await gate.begun.wait()
        await runtime.sessions.cancel_round("s")
        await reaches(runtime, "s", "completed")
    assert await runtime.sessions.state("s") == {"out": [0, "stopped"]}
    assert (await verify(flow, "s", runtime=runtime)).difference is None
