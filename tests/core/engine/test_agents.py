from dataclasses import dataclass, field
from typing import Literal

import anyio
import pytest

from open_scaffold import (
    AgentError,
    ConfigError,
    Message,
    ProviderError,
    RecordingNotFound,
    Usage,
    agent,
    append,
    open_runtime,
    resume,
    run,
)
from open_scaffold.providers import Reply
from tests.support.flows import one_phase, payloads, scripted


@dataclass
class Verdict:
    label: Literal["spam", "ham"]


def asking(prompt="?", rounds=1, **settings):
    settings = {"model": "fake:m", "update": lambda output, draft: draft["out"].append(repr(output)), **settings}
    return one_phase(run=agent("asker", prompt=prompt, **settings), until=lambda state: len(state["out"]) >= rounds)


@pytest.mark.parametrize(
    "reply",
    ['{"label": "ham"}', 'Sure!\n```json\n{"label": "ham"}\n```\nDone.', '```\n{"label":"ham"}```', Verdict("ham")],
)
async def test_a_typed_output_is_read_from_json(reply):
    async with scripted(lambda request: reply) as runtime:
        assert (await run(asking(output=Verdict), runtime=runtime)).state["out"] == ["Verdict(label='ham')"]


async def test_output_that_does_not_fit_is_sent_back_with_the_reason():
    requests, replies = [], iter(["ham, I think", '{"label": "eggs"}', '{"label": "spam"}'])

    def model(request):
        requests.append(request)
        return Reply(next(replies), usage=Usage(10, 1))

    async with scripted(model) as runtime:
        result = await run(asking(output=Verdict), runtime=runtime)
    assert (result.state["out"], result.usage.input_tokens) == (["Verdict(label='spam')"], 30)
    assert "not JSON" in requests[1].prompt
    assert "eggs" in requests[2].prompt
    assert [message.role for message in requests[2].messages] == ["user", "assistant", "user", "assistant", "user"]


async def test_sending_back_is_bounded():
    requests = []
    async with scripted(lambda request: requests.append(request) or Reply("no", usage=Usage(1, 1))) as runtime:
        with pytest.raises(AgentError) as failure:
            await run(asking(output=Verdict), runtime=runtime, session_id="s")
        assert (await runtime.sessions.get("s")).usage.tokens == 6
    assert (failure.value.code, failure.value.agent, len(requests)) == ("INVALID_OUTPUT", "asker", 3)
    assert isinstance(failure.value.__cause__, ProviderError)


async def test_settings_may_be_functions_of_the_state_and_prompts_may_be_messages():
    requests = []
    flow = asking(
        prompt=lambda state: [Message("system", "Two."), {"role": "user", "content": "lone \ud800"}],
        model=lambda state: "fake:chosen",
        system=lambda state: "One.",
        options=lambda state: {"temperature": len(state["out"])},
    )
    async with scripted(lambda request: requests.append(request) or "ok") as runtime:
        await run(flow, runtime=runtime)
    (request,) = requests
    assert (request.model, request.system, request.options) == ("fake:chosen", "One.\n\nTwo.", {"temperature": 0})
    assert request.messages == [Message("user", "lone \ufffd")]


@pytest.mark.parametrize("prompt", [lambda s: 1 / 0, lambda s: None, lambda s: [], lambda s: [Message("boss", "x")]])
async def test_a_broken_prompt_fails_its_agent_and_mended_code_goes_on(prompt):
    async with scripted() as runtime:
        with pytest.raises(AgentError, match="Agent 'asker' failed"):
            await run(asking(prompt), runtime=runtime, session_id="s")
        assert (await resume(asking("mended"), "s", runtime=runtime)).state["out"] == ["'On: mended'"]


async def test_an_unknown_model_prefix_names_the_nearest():
    with pytest.raises(ConfigError, match="openai"):
        await run(asking(model="opnai:gpt-5-mini"))


@dataclass
class Chat:
    history: list[Message] = field(default_factory=lambda: [Message("user", "Hello. " * 100)])


async def test_a_growing_history_is_logged_as_edits_and_read_back_whole():
    requests = []
    chat = agent("chat", model="fake:m", prompt=lambda state: state.history, transcript=append("history"))
    async with scripted(lambda request: requests.append(request) or f"Reply {len(requests)}") as runtime:
        result = await run(one_phase(Chat(), run=chat, until=lambda s: len(s.history) > 5), runtime=runtime)
        starts = [event for event in await runtime.sessions.events(result.session_id) if event.name == "agent:started"]
        assert [event.payload.prompt is None for event in starts] == [False, True, True, True, True]
        for event, request in zip(starts, requests, strict=True):
            assert (await runtime.sessions.prompt(result.session_id, event.position)).messages == request.messages
    assert result.state.history[-1] == Message("assistant", "Reply 5")


async def test_one_prompt_sent_three_times_plays_back_its_three_replies_also_across_a_resume(tmp_path):
    replies = iter("abc")
    async with scripted(lambda request: next(replies), recordings=tmp_path / "tape") as runtime:
        recorded = await run(asking(rounds=3), runtime=runtime)
    async with open_runtime(":memory:", mode="playback", recordings=tmp_path / "tape") as runtime:
        played = await run(asking(rounds=3), runtime=runtime)
        assert [delta.delta for delta in await payloads(runtime, played.session_id, "text:delta")] == ["a", "b", "c"]
        first = await runtime.sessions.wait_for(played.session_id, "agent:completed")
        fork = await runtime.sessions.fork(played.session_id, first.position + 1)
        assert (await resume(asking(rounds=3), fork.id, runtime=runtime)).state == played.state == recorded.state
        with pytest.raises(RecordingNotFound):
            await run(asking("something else"), runtime=runtime)


async def test_a_timeout_may_be_a_function_of_the_state():
    async def silent(request):
        await anyio.sleep_forever()

    async with scripted(silent) as runtime:
        with pytest.raises(AgentError) as failure:
            await run(asking(timeout=lambda state: 0.01), runtime=runtime)
    assert failure.value.code == "TIMEOUT"
