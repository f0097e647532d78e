"""Long tool loops and chats in a small window."""

import subprocess
import sys

import anyio
import pytest

from open_scaffold import AgentError, Compact, Message, ProviderError, Usage, phase, resume, run, workflow
from open_scaffold.domain.tokens import request_tokens
from open_scaffold.providers import Reply, ToolCall
from open_scaffold_testing import check_every_prefix
from tests.core.agents.parts import call, helper, using
from tests.support.flows import one_phase, payloads, scripted
from tests.support.needs import ROOT

SMALL = Compact(tokens=600, model="fake:summary")
TINY = Compact(tokens=200, model="fake:summary")
HISTORY = [Message(["user", "assistant"][n % 2], f"{n} " + "word " * 40) for n in range(40)]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Narrow:
    """A model with a small window, which reads pages up to `pages`. It goes by the request alone."""

    def __init__(self, window=700, pages=0, summary="So far."):
        self.window, self.pages, self.summary = window, pages, summary
        self.turns, self.summaries, self.sent, self.refused = [], [], [], 0

    async def __call__(self, request):
        self.sent.append(request)
        if request_tokens(request) > self.window:
            self.refused += 1
            raise ProviderError("CONTEXT_EXCEEDED")
        if request.model == "fake:summary":
            self.summaries.append(request.prompt)
            await anyio.sleep(0.002)
            return Reply(self.summary, usage=Usage(1))
        calls = [each for message in request.messages for each in message.tool_calls]
        assert [each.id for each in calls] == [each.tool_call_id for each in request.messages if each.role == "tool"]
        self.turns.append(request)
        page = calls[-1].arguments["page"] + 1 if calls else 0
        return Reply(tool_calls=[call("read", page=page)]) if page < self.pages else "word " * 20


async def read(page: int):
    return f"{page} " + "word " * 40


def chatting(turns, compact=SMALL):
    def keep(messages, draft):
        draft["out"].extend([{"role": "user", "content": f"And {len(draft['out'])}?"}, *messages])

    def prompt(state):
        return [*state["out"], Message("user", f"And {len(state['out'])}?")]

    talk = helper(prompt=prompt, transcript=keep, update=None, compact=compact)
    return one_phase(run=talk, until=lambda state: len(state["out"]) >= 2 * turns, flow={"max_steps": 2 * turns})


@pytest.mark.parametrize(
    ("flow", "pages", "turns"),
    [(using(read, max_turns=600, compact=SMALL), 499, 500), (chatting(1000), 0, 1000)],
    ids=["loop", "chat"],
)
async def test_a_long_conversation_stays_inside_the_window_and_only_grows_between_summaries(flow, pages, turns):
    async with scripted(model := Narrow(pages=pages)) as runtime:
        await run(flow, runtime=runtime)
    assert (len(model.turns), model.refused) == (turns, 0)
    assert len(model.summaries) == len(set(model.summaries)) < turns / 4
    pairs = zip(model.turns, model.turns[1:], strict=False)
    assert sum(a.messages != b.messages[: len(a.messages)] for a, b in pairs) == len(model.summaries)


@pytest.mark.parametrize(
    ("flow", "pages"), [(using(read, compact=TINY), 6), (chatting(8, TINY), 0)], ids=["loop", "chat"]
)
async def test_from_every_prefix_each_summary_is_paid_for_once(flow, pages):
    async with scripted(Narrow(pages=pages)) as runtime:
        forks = await check_every_prefix(flow, runtime=runtime)
        made = {tuple([each.count for each in await payloads(runtime, fork.id, "agent:compacted")]) for fork in forks}
    assert len(made) == 1 and made != {()}


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_fan_out_shares_its_summaries_and_the_log_gives_every_request(anyio_backend):
    work = helper(prompt=lambda state, item: [*HISTORY, Message("user", item)], compact=SMALL)
    async with scripted(model := Narrow()) as runtime:
        await run(one_phase(run=work, for_each=lambda state: "abcdef", parallel=4), runtime=runtime, session_id="s")
        starts = [event.position for event in await runtime.sessions.events("s") if event.name == "agent:started"]
        prompts = [await runtime.sessions.prompt("s", position) for position in starts]
    assert len(model.summaries) == len(set(model.summaries)) > 1
    shown = sorted(repr((each.system, each.messages)) for each in prompts if each.messages)
    assert shown == sorted(repr((each.system, each.messages)) for each in model.sent)


async def test_many_histories_each_keep_their_summary_for_another_agent():
    def prompt(state, item):
        return [Message("user", f"Thread {item}"), *HISTORY[:15]]

    def each(name, next):
        return phase(run=helper(name=name, prompt=prompt, compact=SMALL), for_each=lambda state: range(30), next=next)

    phases = {"a": each("a", "b"), "b": each("b", "done"), "done": phase.terminal()}
    async with scripted(model := Narrow()) as runtime:
        await run(workflow("threads", initial_state={"out": []}, phases=phases), runtime=runtime)
    assert len(model.summaries) == 30


async def test_a_long_tool_loop_does_not_cost_the_next_call_its_summary():
    work = helper(read, prompt=lambda state: HISTORY[:15], max_turns=200, compact=SMALL)
    async with scripted(model := Narrow(pages=120)) as runtime:
        await run(one_phase(run=work, until=lambda state: len(state["out"]) == 2), runtime=runtime)
    assert len(model.summaries) > 32 and model.summaries.count(model.summaries[0]) == 1


@pytest.mark.parametrize("word", ["blah ", "長い"])
async def test_a_wordy_summary_is_cut_short(word):
    async with scripted(model := Narrow(pages=40, summary=word * 5000)) as runtime:
        await run(using(read, max_turns=50, compact=SMALL), runtime=runtime)
    assert model.refused == 0 and len(model.summaries) < 25


async def test_a_huge_older_message_does_not_stop_compaction():
    asking = Message("assistant", "", [ToolCall("read", {"page": 0}, id) for id in "ab"])
    results = [Message("tool", "word " * 5000, tool_call_id="a"), Message("tool", "Seat 12", tool_call_id="b")]
    prompt = [Message("user", "Hi"), asking, *results, *HISTORY[:3]]
    async with scripted(model := Narrow(window=10_000)) as runtime:
        await run(using(prompt=lambda state: prompt, compact=SMALL), runtime=runtime)
    assert request_tokens(model.turns[0]) <= SMALL.tokens and "Seat 12" in model.summaries[0]


@pytest.mark.parametrize("tokens", [600, None])
async def test_a_last_message_larger_than_the_window_is_a_typed_error(tokens):
    flow = using(
        prompt=lambda state: [*HISTORY, Message("user", "word " * 5000)],
        compact=Compact(tokens=tokens, model="fake:summary"),
    )
    async with scripted(model := Narrow()) as runtime:
        with pytest.raises(AgentError) as raised:
            await run(flow, runtime=runtime)
    assert raised.value.code == "CONTEXT_EXCEEDED" and len(model.sent) < 20


async def test_a_summarys_own_model_is_not_asked_again_for_each_of_the_agents():
    asked = []

    def model(request):
        asked.append(request.model)
        raise ProviderError("AUTH_FAILED")

    async with scripted(model) as runtime:
        with pytest.raises(AgentError):
            await run(using(prompt=lambda state: HISTORY, model=["fake:a", "fake:b"], compact=SMALL), runtime=runtime)
    assert asked == ["fake:summary"]


LOOP = using(read, max_turns=50, compact=SMALL, model=["fake:down", "fake:m"])
KILLED = """
import os, signal, sys, anyio
from tests.core.agents.test_compaction import *

async def dying(request):
    if request.model == "fake:down":
        raise ProviderError("NETWORK")
    if len(model.summaries) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return await model(request)

async def main():
    async with scripted(dying, sys.argv[1], lock_timeout=1) as runtime:
        await run(LOOP, runtime=runtime, session_id="s")

model = Narrow(pages=30)
anyio.run(main)
"""


async def test_a_kill_just_after_a_summary_and_a_fallback_repeats_neither(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "s.db"], cwd=ROOT, timeout=60)
    assert killed.returncode == -9
    await anyio.sleep(1)
    async with scripted(model := Narrow(pages=30), tmp_path / "s.db") as runtime:
        await resume(LOOP, "s", runtime=runtime)
        assert len(await payloads(runtime, "s", "agent:compacted")) == 2 + len(model.summaries)
        assert len(await payloads(runtime, "s", "tool:called")) == 30
    assert model.sent[0].model == "fake:m"
