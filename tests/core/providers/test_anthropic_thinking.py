"""Claude binds its thinking to all that came before it."""

import json

import msgspec
import pytest

from open_scaffold.domain.messages import Message
from open_scaffold.services.results import unwrap
from tests.support.anthropic_host import asking, reply_of
from tests.support.model_calls import WEATHER

STALE = {"error": {"message": "messages.1.content.0: Invalid `signature` in `thinking` block."}}


@pytest.fixture
async def think(host):
    """One more round of a tool loop. The thinking of round N is signed "N"."""

    async def think(history, **fields):
        number = str(len(think.rounds))
        think.rounds.append(number)
        blocks = [
            {"type": "thinking", "thinking": "Hm.", "signature": number},
            {"type": "tool_use", "id": f"t{number}", "name": "look", "input": {"b": 1, "a": 2}},
        ]
        host.script = lambda body: think.refusal(body) or reply_of(*blocks)
        reply = unwrap(await ask(b"", history, **{"system": "Be brief.", "tools": [WEATHER], **fields}))
        said = Message("assistant", "", reply.tool_calls, provider_data=reply.provider_data)
        stored = msgspec.json.decode(msgspec.json.encode(said, order="sorted"), type=Message)
        return [*history, stored, Message("tool", "sunny", tool_call_id=f"t{number}")]

    think.rounds, think.refusal = [], lambda body: None
    async with asking(host) as ask:
        yield think


def signatures(body):
    turns = [message["content"] for message in body["messages"] if message["role"] == "assistant"]
    return [block["signature"] for blocks in turns for block in blocks if block["type"] == "thinking"]


@pytest.mark.parametrize(
    "change",
    [
        {"system": "Be long."},
        {"tools": [msgspec.structs.replace(WEATHER, description="Reworded.")]},
        {"model": "anthropic:claude-opus-5"},
    ],
    ids=["system", "tool", "model"],
)
async def test_thinking_from_before_a_change_is_left_out_and_later_thinking_is_kept(think, host, change):
    history = await think(await think([Message("user", "Go")]))
    await think(await think(history, **change), **change)
    assert [signatures(sent.json) for sent in host.requests] == [[], ["0"], [], ["2"]]


async def test_thinking_behind_a_trimmed_history_is_left_out(think, host):
    history = await think(await think(await think([Message("user", "Go")])))
    await think(history[:3] + history[5:])
    assert signatures(host.sent) == ["0"]


async def test_refused_thinking_is_left_out_from_then_on(think, host):
    think.refusal = lambda body: "0" in signatures(body) and (STALE, 400)
    await think(await think(await think([Message("user", "Go")])))
    assert [signatures(sent.json) for sent in host.requests] == [[], ["0"], [], ["1"]]


async def test_thinking_that_was_stored_without_a_digest_is_sent(think, host):
    prompt, said, result = await think([Message("user", "Go")])
    released = msgspec.structs.replace(said, provider_data={"anthropic": said.provider_data["anthropic"]})
    await think([prompt, released, result])
    assert signatures(host.sent) == ["0"]


async def test_a_model_that_needs_its_thinking_back_goes_on_without_thinking(think, host):
    options = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    history = await think([Message("user", "Go")], options=options)
    wanted = {"error": {"message": "Expected `thinking` or `redacted_thinking`, but found `tool_use`."}}
    think.refusal = lambda body: "thinking" in body and (wanted, 400)
    await think(history, system="Be long.", options=options)
    assert "thinking" not in json.dumps(host.sent)


async def test_a_refusal_that_stands_is_given_after_one_more_try(think, host):
    history = await think([Message("user", "Go")])
    think.refusal = lambda body: (STALE, 400)
    with pytest.raises(Exception, match="Invalid `signature`"):
        await think(history)
    assert len(host.requests) == 3
