"""A turn works out only what is new in its history, and gets what it would have got from nothing."""

import hashlib
from dataclasses import dataclass, field

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from open_scaffold import AgentError, Message, agent, append, chat, open_runtime, phase, run, verify, workflow
from open_scaffold.domain.edits import apply_edits, edits_between
from open_scaffold.domain.messages import Image, ModelRequest, Prompt, Text, ToolCall
from open_scaffold.domain.prompt_text import PromptText, json_text, text_after
from open_scaffold.domain.state import freeze
from open_scaffold.engine.machine.histories import DecodedMessages, GivenMessages, RunningHash
from open_scaffold.engine.models.request_keys import key_and_size
from open_scaffold.providers import FunctionProvider

SAID = [
    Message("user", "a" * 90),
    Message("assistant", 'ü"},{\n' * 20),
    Message("user", ""),
    Message("assistant", "", [ToolCall("t", {"b": 1, "a": 2}, "id")]),
    Message("assistant", "", [ToolCall("t", {"b": True, "a": 2}, "id")]),
]
changes = st.lists(
    st.tuples(
        st.integers(0, 3),
        st.lists(st.sampled_from(SAID), min_size=1, max_size=4),
        st.sampled_from([0, 0, 0, 1]),
        st.sampled_from([None, None, "Be brief. " * 9]),
    ),
    min_size=2,
    max_size=8,
)


def prompts(changes):
    """Each drops some messages from the end of the last, adds others, and may drop the first."""
    messages = []
    for dropped, added, first, system in changes:
        messages = [*messages[first : max(0, len(messages) - dropped)], *added]
        yield Prompt(messages, system)


def shared(old, new):
    return max(count for count in range(min(len(old), len(new)) + 1) if old[:count] == new[:count])


@given(changes)
def test_edits_are_those_of_the_whole_text(changes):
    first, *later = prompts(changes)
    held, old = PromptText.of(first), json_text(first)
    for prompt in later:
        new, wanted = json_text(prompt), PromptText.of(prompt)
        kept = shared(held.messages, wanted.messages)
        edits = held.edits_to(kept, text_after(kept, wanted.messages, prompt.system))
        assert apply_edits(old, edits) == new
        assert held.edited(edits) == held.edited(edits_between(old, new)) == wanted
        assert wanted.length == len(new)
        held, old = wanted, new


STATE = freeze({"said": msgspec.to_builtins(SAID)})["said"]


@given(changes, st.lists(st.booleans(), min_size=8, max_size=8), st.integers(0, 5))
@settings(max_examples=300)
def test_remembered_texts_and_messages_are_those_of_the_whole_prompt(changes, are_logged, writable):
    forms = {id(message): message if index == writable else STATE[index] for index, message in enumerate(SAID)}
    known, decoded, logged = GivenMessages(), DecodedMessages(), []
    for prompt, is_logged in zip(prompts(changes), are_logged, strict=False):
        wanted = PromptText.of(prompt)
        kept = known.update([forms[id(message)] for message in prompt.messages], logged)
        assert known.texts == wanted.messages
        assert kept == shared(logged, wanted.messages)
        assert json_text(decoded.of(wanted)[1]) == json_text(prompt.messages)
        logged = wanted.messages if is_logged else logged


def key_from_nothing(request):
    parts = (request.model, request.system, request.messages, request.tools, request.output_schema, request.options)
    encoded = msgspec.json.encode(parts, order="deterministic")
    return hashlib.sha256(encoded).hexdigest()[:16], len(encoded)


@given(changes)
@settings(max_examples=200)
def test_a_continued_key_is_that_of_the_whole_request(changes):
    running = RunningHash()
    for prompt in prompts(changes):
        request = ModelRequest(agent="a", model="m:m", messages=prompt.messages, system=prompt.system, options={"n": 1})
        assert key_and_size(request, running) == key_from_nothing(request)


@dataclass
class Typed:
    messages: list[Message] = field(default_factory=list)


def messages_of(state):
    return state["messages"] if isinstance(state, dict) else state.messages


def talking(state, turns, **settings):
    talker = agent("talker", model="fake:m", **{"transcript": append("messages"), **settings})
    talk = phase(run=talker, until=lambda state: len(messages_of(state)) >= turns, next="done")
    return workflow("talk", initial_state=state, max_steps=None, phases={"talk": talk, "done": phase.terminal()})


class Model:
    def __init__(self):
        self.requests = []

    async def reply(self, request):
        self.requests.append(request)
        return f"Reply {len(self.requests)}. " + "word " * 20

    def runtime(self, **options):
        return open_runtime(":memory:", providers={"fake": FunctionProvider(self.reply)}, **options)


@pytest.mark.parametrize("state", [{"messages": []}, Typed()], ids=["dicts", "messages"])
async def test_unchanged_messages_are_not_built_again(state):
    model = Model()
    flow = talking(state, 30, prompt=lambda s: [{"role": "user", "content": "Go"}, *messages_of(s)])
    async with model.runtime() as runtime:
        await run(flow, runtime=runtime, session_id="s")
        events = await runtime.sessions.events("s")
        assert (await verify(flow, "s", runtime=runtime)).ok
    before, last = model.requests[-2:]
    assert all(old is new for old, new in zip(before.messages, last.messages[:-1], strict=True))
    keys = [event.payload.recording for event in events if event.name == "agent:completed"]
    assert keys == [key_from_nothing(request)[0] for request in model.requests]


async def test_nor_are_they_from_one_message_of_a_chat_to_the_next():
    model, support = Model(), chat("support", agent("helper", model="fake:m"))
    async with model.runtime() as runtime:
        for number in range(12):
            await runtime.sessions.send("s", f"Question {number}", workflow="support")
            await runtime.advance(support, "s")
    before, last = model.requests[-2:]
    assert all(old is new for old, new in zip(before.messages, last.messages[:-2], strict=True))


@pytest.mark.parametrize(
    "form",
    [
        lambda calls: Message("assistant", "", calls),
        lambda calls: {"role": "assistant", "content": "", "tool_calls": calls},
    ],
)
async def test_a_message_that_is_changed_in_place_is_sent_as_it_is_now(form):
    model, calls = Model(), []
    mine = form(calls)

    def prompt(state):
        calls[:] = [ToolCall("t", {"turn": len(state["messages"])})]
        return [mine, *state["messages"]]

    async with model.runtime() as runtime:
        await run(talking({"messages": []}, 14, prompt=prompt), runtime=runtime)
    assert [request.messages[0].tool_calls[0].arguments["turn"] for request in model.requests] == [*range(14)]


async def test_an_edit_to_an_equal_value_of_another_type_is_sent():
    def transcript(messages, draft):
        draft["messages"] += messages
        draft["messages"][0]["provider_data"]["seen"] = True if len(draft["messages"]) > 12 else 1

    model, first = Model(), {"role": "user", "content": "Go", "provider_data": {"seen": 1}}
    async with model.runtime() as runtime:
        await run(talking({"messages": [first]}, 15, prompt=messages_of, transcript=transcript), runtime=runtime)
    assert [type(request.messages[0].provider_data["seen"]) for request in model.requests] == [int] * 12 + [bool] * 2


async def test_what_a_provider_changes_in_a_message_does_not_reach_later_turns():
    parts = []

    async def reply(request):
        request.messages[0].content.append(Text("Be brief."))
        parts.append(len(request.messages[0].content))
        return "Yes."

    first = Message("user", [Text("Go")])
    async with open_runtime(":memory:", providers={"fake": FunctionProvider(reply)}) as runtime:
        await run(talking(Typed([first]), 14, prompt=messages_of), runtime=runtime)
    assert parts == [2] * 13


@dataclass
class Said:
    role: str
    content: str = field(compare=False)


@dataclass
class OwnMessages:
    messages: list[Said]


async def test_an_edit_to_a_message_that_still_compares_equal_is_sent():
    def transcript(messages, draft):
        draft.messages += [Said(**message) for message in messages]
        draft.messages[0].content = str(len(draft.messages))

    model, state = Model(), OwnMessages([Said("user", "1")])
    async with model.runtime() as runtime:
        await run(talking(state, 14, prompt=messages_of, transcript=transcript), runtime=runtime)
    assert [request.messages[0].content for request in model.requests] == [*map(str, range(1, 14))]


async def test_system_messages_and_ignored_text_keep_their_keys_in_a_long_history():
    def prompt(state):
        notes = [Message("system", f"Note {len(state['messages']) // 5}")]
        return [*state["messages"][:3], *notes, *state["messages"][3:], Message("user", "Next")]

    model = Model()
    async with model.runtime(ignore_in_recordings=[r"\d+"]) as runtime:
        await run(talking({"messages": []}, 16, prompt=prompt), runtime=runtime, session_id="s")
        keys = [each.payload.recording for each in await runtime.sessions.events("s") if each.name == "agent:completed"]
    assert [(request.system, len(request.messages)) for request in model.requests] == [
        (f"Note {turn // 5}", turn + 1) for turn in range(16)
    ]
    masked = [*[Message("assistant", "Reply <ignored>. " + "word " * 20)] * 15, Message("user", "Next")]
    last = ModelRequest(agent="talker", model="fake:m", system="Note <ignored>", messages=masked)
    assert keys[-1] == key_from_nothing(last)[0]


@pytest.mark.parametrize(
    ("wrong", "named"),
    [({"role": "robot", "content": ""}, r"\[12\]"), (Message("robot", ""), r"\[12\]"), (Image("x"), "prompt must")],
)
async def test_a_wrong_message_is_named_by_its_place_in_the_whole_history(wrong, named):
    def prompt(state):
        return [*state["messages"], *[wrong] * (len(state["messages"]) == 12)]

    flow = talking({"messages": [{"role": "user", "content": "Go"}]}, 20, prompt=prompt)
    async with Model().runtime() as runtime:
        with pytest.raises(AgentError, match=named):
            await run(flow, runtime=runtime)
