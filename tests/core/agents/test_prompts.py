from dataclasses import dataclass, field

import pytest

from open_scaffold import AgentError, File, Image, Message, Text, append, human, resume, run
from open_scaffold.providers import ToolCall
from tests.core.agents.parts import Script, call, helper, using
from tests.support.flows import one_phase, scripted

REPORT = File.from_bytes(b"%PDF-1.7", "application/pdf", "report.pdf")


async def sent(prompt):
    async with scripted(model := Script()) as runtime:
        await run(using(prompt=lambda state: prompt), runtime=runtime)
    return model.requests[0]


async def test_parts_make_one_user_message():
    assert (await sent(["Sum this up.", REPORT])).messages == [Message("user", [Text("Sum this up."), REPORT])]


async def test_a_history_in_the_form_of_chat_completions():
    asked = {"id": "k", "type": "function", "function": {"name": "find", "arguments": '{"what": "otters"}'}}
    parts = [
        {"type": "text", "text": "Look."},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": "low"}},
        {"type": "file", "file": {"file_data": REPORT.url, "filename": "report.pdf"}},
    ]
    request = await sent(
        [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "name": "visitor", "content": parts},
            {"role": "assistant", "content": None, "refusal": None, "annotations": [], "tool_calls": [asked]},
            {"role": "tool", "tool_call_id": "k", "name": "find", "content": "three"},
        ]
    )
    assert request.system == "Be brief."
    assert request.messages == [
        Message("user", [Text("Look."), Image("https://example.com/a.png"), REPORT]),
        Message("assistant", "", [ToolCall("find", {"what": "otters"}, "k")]),
        Message("tool", "three", tool_call_id="k"),
    ]


@pytest.mark.parametrize(
    "message", [{"role": "user", "contents": "Hi"}, {"role": "assistant", "tool_calls": [{"function": {}}]}]
)
async def test_a_message_in_neither_form_is_refused(message):
    with pytest.raises(AgentError, match="prompt must give text"):
        await sent([message])


async def test_a_file_from_a_tool_reaches_the_model_and_survives_in_the_state(tmp_path):
    @dataclass
    class Chat:
        messages: list[Message] = field(default_factory=list)

    async def fetch():
        return ["Found it.", REPORT]

    work = helper(fetch, update=None, transcript=append("messages"))
    flow = one_phase(Chat(), run=work, human=human.approval("Go?"))
    async with scripted(model := Script(call("fetch")), tmp_path / "s.db") as runtime:
        await run(flow, runtime=runtime, session_id="s")
    async with scripted(model, tmp_path / "s.db") as runtime:
        await runtime.sessions.respond("s", True)
        state = (await resume(flow, "s", runtime=runtime)).state
    assert model.told == [state.messages[1].content] == [[Text("Found it."), REPORT]]


async def test_a_file_with_a_field_of_the_wrong_type_is_an_error_for_the_model():
    async def fetch():
        return File(b"raw bytes", "application/pdf")

    async with scripted(model := Script(call("fetch"))) as runtime:
        await run(using(fetch), runtime=runtime)
    assert model.results[0].is_error
