"""A chat among other processes, imports and deploys, none of which its runtime's memory of it may hide."""

import gc
import re
import subprocess
import sys
import weakref
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from open_scaffold import CannotResume, Message, agent, chat, context, resume
from open_scaffold.engine.log import recent
from open_scaffold.providers import Reply, ToolCall
from tests.core.durability.parts import Gate, reaches
from tests.support.flows import names, scripted


def recite(request):
    return "+".join(message.text for message in request.messages if message.role == "user")


def support(**settings):
    return chat("support", agent("helper", model="fake:m"), **settings)


FLOW = support()


@pytest.fixture
async def here(tmp_path):
    async with scripted(recite, tmp_path / "chats.db") as runtime:
        yield runtime


@pytest.fixture
async def there(here, tmp_path):
    async with scripted(recite, tmp_path / "chats.db") as runtime:
        yield runtime


async def say(runtime, *texts, flow=FLOW, id="s"):
    for text in texts:
        await runtime.sessions.send(id, text, workflow="support", message_id=text)
        state = (await resume(flow, id, runtime=runtime)).state
    return state.messages[-1].text


@pytest.mark.timeout(300)
def test_random_orders_of_send_stop_edit_answer_and_kill():
    command = [sys.executable, "-m", "tests.core.durability.chats", "3"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| conversations that held | 3 |" in done.stdout


async def test_a_recent_chat_is_not_read_back(here, there):
    await say(here, "a", "b")
    before, starts, read = (await here.sessions.get("s")).length, [], here.store.read

    async def reading(id, start=0, stop=None):
        starts.extend([] if stop == 1 else [start])
        return await read(id, start, stop)

    here.store.read = reading
    await there.sessions.send("s", "c")
    assert (await resume(FLOW, "s", runtime=here)).state.messages[-1].text == "a+b+c"
    assert min(starts) == before - 1


async def test_what_another_process_answered_is_seen(here, there):
    await say(here, "a", "b")
    await say(there, "c")
    assert await say(here, "d") == "a+b+c+d"
    assert await say(there, "e") == "a+b+c+d+e"


async def test_a_chat_that_was_deleted_and_begun_again_is_another(here, there):
    await say(here, "a", "b")
    await there.sessions.delete("s")
    await say(there, "x", "y")
    assert await say(here, "z") == "x+y+z"


async def test_an_edited_export_that_is_imported_again_is_read_anew(here, there, tmp_path):
    await say(here, "secret", "b")
    await there.sessions.export("s", file := tmp_path / "s.jsonl")
    await there.sessions.delete("s")
    file.write_text(re.sub(r',\s*"checksum":\s*"\w+"', "", file.read_text()).replace("secret", "hidden"))
    await there.sessions.import_(file)
    assert await say(here, "c") == "hidden+b+c"


async def test_an_imported_chat_still_answers_a_message_once(here, tmp_path):
    await say(here, "a")
    await here.sessions.export("s", file := tmp_path / "s.jsonl")
    await here.sessions.delete("s")
    await here.sessions.import_(file)
    assert await say(here, "a", "b") == "a+b"


@dataclass
class Newer:
    messages: list[Message] = field(default_factory=list)
    agent: str = ""
    mood: str = "calm"


async def test_a_deploy_migrates_a_recent_chat_and_older_code_is_then_refused(here):
    await say(here, "a", "b")
    newer = support(initial_state=Newer(), version=2, migrate=lambda old, _: {**old, "messages": old["messages"][2:]})
    assert await say(here, "c", "d", "e", flow=newer) == "b+c+d+e"
    with pytest.raises(CannotResume, match="version 2"):
        await say(here, "f")
    assert await say(here, "g", flow=newer) == "b+c+d+e+f+g"


async def test_changing_a_result_changes_nothing_that_is_kept(here):
    await say(here, "a", "b")
    (await resume(FLOW, "s", runtime=here)).state.messages.clear()
    assert await say(here, "c") == "a+b+c"


@pytest.mark.parametrize(("limit", "value"), [("MAX_SESSIONS", 2), ("MAX_WEIGHT", 2_200)])
async def test_only_the_latest_chats_stay_in_memory(here, monkeypatch, limit, value):
    monkeypatch.setattr(recent, limit, value)
    flows = []
    for id in "stuvw":
        flows.append(weakref.ref(flow := support()))
        await say(here, "a", "b", flow=flow, id=id)
    del flow
    gc.collect()
    assert [each() is not None for each in flows] == [False, False, False, True, True]


def using(gate, **settings):
    async def slow():
        return await gate.run(context())

    return chat("support", agent("helper", model="fake:m", tools=[slow], **settings))


def calls_once(request):
    return Reply(tool_calls=[ToolCall("slow", {})]) if len(request.messages) == 1 else recite(request)


async def test_editing_a_message_that_still_waits_leaves_the_reply_to_an_earlier_one_alone():
    async with scripted(calls_once) as runtime, runtime.worker([using(gate := Gate())]):
        await runtime.sessions.send("s", "a", workflow="support")
        await gate.begun.wait()
        await runtime.sessions.send("s", "b", replace=await runtime.sessions.send("s", "typo"))
        gate.opened.set()
        await reaches(runtime, "s", "waiting")
        assert "phase:cancelled" not in await names(runtime, "s")
        assert (await runtime.sessions.state("s"))["messages"][-1]["content"] == "a+b"


async def test_a_message_does_not_join_a_reply_that_has_no_turn_left():
    async with scripted(calls_once) as runtime, runtime.worker([using(gate := Gate(), max_turns=1)]):
        await runtime.sessions.send("s", "a", workflow="support")
        await gate.begun.wait()
        await runtime.sessions.send("s", "b")
        gate.opened.set()
        await reaches(runtime, "s", "waiting")
        assert (await runtime.sessions.state("s"))["messages"][-1]["content"] == "a+b"
