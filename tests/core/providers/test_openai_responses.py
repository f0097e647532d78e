"""The Responses API, and how `openai:` chooses it. Each request is checked against the SDK's types."""

import json
from types import SimpleNamespace

import anyio
import msgspec
import pytest
from msgspec.structs import replace

from open_scaffold import Budget, open_runtime, resume, run, tool
from open_scaffold.domain.messages import File, Image, Message, Text, ToolCall
from open_scaffold.domain.usage import Usage
from open_scaffold.engine.models.prices import PriceList
from open_scaffold.providers import OpenAIChatProvider, OpenAIProvider, OpenAIResponsesProvider
from open_scaffold.providers.openai.options import CHAT_ONLY, for_responses
from open_scaffold.providers.registry import ProviderRegistryLive
from open_scaffold.services.results import unwrap
from tests.core.agents.parts import using
from tests.support.model_calls import WEATHER, Heard, request
from tests.support.model_host import events, recorded
from tests.support.openai_host import assert_fits_the_sdk, openai_host, response, said

MODEL = "openai:gpt-5.5"
PDF = File.from_bytes(b"%PDF-1.7", "application/pdf", "terms")
SOUND = File.from_bytes(b"ID3", "audio/mpeg")
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "look", "arguments": "{}"}


class Mood(msgspec.Struct):
    happy: bool


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def host():
    with openai_host() as host:
        yield host
    for sent in host.requests:
        assert_fits_the_sdk(sent)


def provider_on(host, kind=OpenAIProvider, **more):
    return kind(api_key="test-key-123", http_client=host.http_client(), **more)


@pytest.fixture
async def ask(host):
    async def ask(body=None, prompt="Hello", model=MODEL, **fields):
        host.answer(body or response(said("Hi")))
        return await provider.complete(request(prompt, model=model, **fields), ask.heard)

    ask.heard = Heard()
    async with provider_on(host) as provider:
        yield ask


def accepted(name):
    return json.loads(recorded(f"exchanges/{name}.request.json"))


def turn_of(reply):
    return Message("assistant", reply.output, reply.tool_calls, provider_data=reply.provider_data)


def comparable(body):
    """Without what the two clients choose differently, or write with other quotes or spaces."""
    body = json.loads(json.dumps(body).replace("\\u2019", "'").replace("\\u201c", '\\"').replace("\\u201d", '\\"'))
    for item in body["input"]:
        if "arguments" in item:
            item["arguments"] = json.loads(item["arguments"])
    body["tools"] = [(each["type"], each["name"], each["parameters"]["required"]) for each in body["tools"]]
    return {name: value for name, value in body.items() if value and name not in ("store", "tool_choice")}


async def test_reasoning_and_phase_go_back_after_a_resume_as_the_real_service_accepted_them(host, tmp_path):
    def get_capital(country: str):
        return "Potato City"

    first = accepted("responses_reasoning_tool.0")
    settings = {"model": MODEL, "system": first["instructions"], "prompt": first["input"][0]["content"]}
    flow = using(tool(get_capital, approval=True), **settings)
    host.script = lambda _: recorded(f"exchanges/responses_reasoning_tool.{len(host.requests) - 1}.sse")
    async with provider_on(host) as model, open_runtime(tmp_path / "db", providers={"openai": model}) as runtime:
        assert (await run(flow, runtime=runtime, session_id="s", budget=Budget(usd=1))).status == "waiting"
    async with provider_on(host) as model, open_runtime(tmp_path / "db", providers={"openai": model}) as runtime:
        await runtime.sessions.respond("s", True)
        result = await resume(flow, "s", runtime=runtime)
    assert result.state["out"] == ["The capital of PotatoLand is **Potato City**."]
    assert (result.usage.input_tokens, result.usage.output_tokens, result.usage.usd > 0) == (210, 85, True)
    assert [(sent.path, sent.json["store"]) for sent in host.requests] == [("/v1/responses", False)] * 2
    ours = [comparable(sent.json) for sent in host.requests]
    theirs = [comparable(accepted(f"responses_reasoning_tool.{turn}")) for turn in (0, 1)]
    # The stream seals its reasoning twice, and the SDK says to send the finished item's.
    stream = recorded("exchanges/responses_reasoning_tool.0.sse").decode().splitlines()
    finished = next(json.loads(line[5:]) for line in stream if '"type":"response.output_item.done"' in line)
    theirs[1]["input"][1]["encrypted_content"] = finished["item"]["encrypted_content"]
    assert ours == theirs


async def test_a_model_that_does_not_reason_is_asked_as_the_real_service_accepted(host):
    def get_capital(country: str):
        return "Paris"

    flow = using(get_capital, model="openai:gpt-4o", prompt="What is the capital of France?")
    host.script = lambda _: recorded(f"exchanges/responses_tool.{len(host.requests) - 1}.sse")
    async with provider_on(host) as model, open_runtime(":memory:", providers={"openai": model}) as runtime:
        assert (await run(flow, runtime=runtime)).state["out"] == ["The capital of France is Paris."]
    theirs = [comparable(accepted(f"responses_tool.{turn}")) for turn in (0, 1)]
    for item in theirs[1]["input"][1:]:
        item["call_id"] = "call_kL0PCQV7M2WMoVX8V8OtYSAL"  # That client sent the item's id in its place.
    assert [comparable(sent.json) for sent in host.requests] == theirs


async def test_text_and_reasoning_are_streamed(ask):
    deltas = [
        {"type": "response.reasoning_summary_text.delta", "output_index": 0, "summary_index": at, "delta": delta}
        for at, delta in ((0, "One"), (0, "."), (1, "Two."))
    ]
    await ask(response(THOUGHT, said(""), deltas=deltas))
    assert ask.heard.joined("thinking") == "One.\n\nTwo."
    reply = unwrap(await ask(recorded("exchanges/responses_tool.1.sse")))
    assert (ask.heard.joined(), replace(reply.usage, usd=None)) == (reply.output, Usage(278, 9))


async def test_typed_output_is_the_final_answer_beside_tools(ask, host):
    body = response(said("Let me see.", phase="commentary"), said('{"value": [1]}', phase="final_answer"))
    reply = unwrap(await ask(body, output_schema=msgspec.json.schema(list[int]), tools=[WEATHER]))
    assert (reply.output, host.sent["text"]["format"]["strict"], len(host.sent["tools"])) == ("[1]", True, 1)
    await ask(None, [turn_of(reply), Message("user", "More.")])
    assert [item.get("phase") for item in host.sent["input"]] == ["commentary", "final_answer", None]


async def test_an_edited_turn_goes_back_as_edited(ask, host):
    turn = turn_of(unwrap(await ask(response(THOUGHT, said("Secret", phase="commentary"), CALL))))
    await ask(None, [replace(turn, content="[redacted]"), Message("tool", "ok", tool_call_id="a")])
    assert host.sent["input"][:2] == [
        {"type": "message", "role": "assistant", "content": "[redacted]", "phase": "commentary"},
        {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"},
    ]
    await ask(None, [replace(turn, tool_calls=[])])
    assert host.sent["input"] == [{"type": "message", "role": "assistant", "content": "Secret", "phase": "commentary"}]


@pytest.mark.parametrize("items", [[THOUGHT], [THOUGHT | {"encrypted_content": None}, said("Hi")]])
async def test_reasoning_that_the_host_would_refuse_stays_behind(ask, host, items):
    await ask(None, [turn_of(unwrap(await ask(response(*items)))), Message("user", "Go on.")])
    assert [item for item in host.sent["input"] if "id" in item] == []


async def test_reasoning_that_the_host_cannot_decrypt_is_left_out(ask, host):
    turn = turn_of(unwrap(await ask(response(THOUGHT, said("Hi", phase="final_answer")))))
    refusal = events({"type": "error", "code": "invalid_encrypted_content", "message": "The encrypted content is bad"})
    host.script = lambda body: refusal if "sealed" in str(body) else response(said("Still here"))
    assert unwrap(await ask(None, [turn, Message("user", "Go on.")])).output == "Still here"
    assert host.sent["input"][0] == {"type": "message", "role": "assistant", "content": "Hi", "phase": "final_answer"}
    host.script = lambda _: refusal
    assert (await ask(None, [turn])).failure().code == "INVALID_REQUEST"


async def test_files_and_images_in_prompts_and_tool_results(ask, host):
    image, linked = Image.from_bytes(b"png"), File("https://files.example/a.pdf", "application/pdf")
    history = [
        Message("user", [PDF, linked, File.from_bytes(b"a,b", "text/csv")]),
        Message("assistant", "", [ToolCall("look", {}, "a")]),
        Message("tool", [Text("Here"), image, PDF, SOUND], tool_call_id="a"),
    ]
    await ask(None, history)
    prompt, _, result = host.sent["input"]
    pdf = {"type": "input_file", "filename": "terms.pdf", "file_data": PDF.url}
    assert prompt["content"][:2] == [pdf, {"type": "input_file", "file_url": linked.url}]
    assert "a,b" in prompt["content"][2]["text"]
    assert result["output"][1:3] == [{"type": "input_image", "image_url": image.url, "detail": "auto"}, pdf]
    assert "audio/mpeg" in result["output"][3]["text"]


async def test_sound_goes_only_to_a_model_that_hears(ask, host):
    error = (await ask(None, [Message("user", [SOUND])])).failure()
    assert (error.code, "audio/mpeg" in error.message, host.requests) == ("INVALID_REQUEST", True, [])
    unwrap(await ask(recorded("openai/text.sse"), [Message("user", [SOUND, PDF])], model="openai:gpt-audio"))
    assert host.sent["messages"][0]["content"] == [
        {"type": "input_audio", "input_audio": {"data": "SUQz", "format": "mp3"}},
        {"type": "file", "file": {"filename": "terms.pdf", "file_data": PDF.url}},
    ]


FUNCTION = {"type": "function", "function": {"name": "f"}}
FLAT = {"type": "function", "name": "f"}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"max_tokens": 99, "temperature": 0}, {"max_output_tokens": 99, "temperature": 0}),
        ({"extra_body": {"max_completion_tokens": 99}}, {"max_output_tokens": 99}),
        (
            {"reasoning_effort": "low", "reasoning": {"summary": "auto"}},
            {"reasoning": {"effort": "low", "summary": "auto"}},
        ),
        (
            {
                "verbosity": "low",
                "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": {}}},
            },
            {"text": {"verbosity": "low", "format": {"type": "json_schema", "name": "n", "schema": {}}}},
        ),
        (
            {"tools": [FUNCTION], "tool_choice": FUNCTION},
            {"tools": [FLAT | {"strict": False, "parameters": None}], "tool_choice": FLAT},
        ),
        (
            {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [FUNCTION]}}},
            {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [FLAT]}},
        ),
        ({"stream_options": {"include_usage": True}, "n": 1, "stop": None, "presence_penalty": 0.0}, {}),
    ],
)
async def test_the_older_option_names_are_translated(ask, host, given, sent):
    before = json.dumps(given)
    unwrap(await ask(options=given))
    always = ("model", "input", "stream", "store", "include")
    assert {name: value for name, value in host.sent.items() if name not in always} == sent
    assert json.dumps(given) == before


def test_each_option_of_the_sdk_is_translated_or_known_to_have_no_equivalent():
    from openai.types.chat.completion_create_params import CompletionCreateParamsBase as Chat
    from openai.types.responses.response_create_params import ResponseCreateParamsBase as Responses

    older = Chat.__annotations__.keys() - Responses.__annotations__.keys() - {"messages"}
    assert for_responses(dict.fromkeys(older, "x")).keys() - Responses.__annotations__.keys() == CHAT_ONLY


async def test_json_mode_finds_the_system_prompt_in_the_input(ask, host):
    await ask(system="Answer in JSON.", options={"response_format": {"type": "json_object"}})
    assert host.sent["input"][0] == {"role": "system", "content": "Answer in JSON."}


@pytest.mark.parametrize(
    ("kind", "url", "options", "path"),
    [
        (OpenAIProvider, "https://eu.api.openai.com/v1", {"max_tokens": 99}, "/v1/responses"),
        (OpenAIProvider, None, {"max_tokens": 99, "seed": 0}, "/v1/chat/completions"),
        (OpenAIProvider, None, {"max_tokens": 99, "extra_body": {"stop": ["."]}}, "/v1/chat/completions"),
        (OpenAIProvider, None, {"max_tokens": 1}, "/v1/chat/completions"),
        (OpenAIChatProvider, None, {"max_tokens": 99}, "/v1/chat/completions"),
        (OpenAIResponsesProvider, None, {"max_tokens": 99}, "/v1/responses"),
    ],
)
async def test_which_protocol_is_spoken(host, kind, url, options, path):
    host.script = lambda body: response(said("Hi")) if "input" in body else recorded("openai/text.sse")
    async with provider_on(host, kind, base_url=url) as provider:
        unwrap(await provider.complete(request(model=MODEL, options=options, tools=[WEATHER]), Heard()))
    limit = "max_output_tokens" if "responses" in path else "max_completion_tokens"
    assert (host.requests[0].path, host.sent[limit]) == (path, options["max_tokens"])


async def test_one_provider_speaks_both_at_once(host):
    async def call(options):
        await provider.complete(request(model=MODEL, options=options), Heard())

    host.answer(events("[DONE]"))
    async with provider_on(host) as provider, anyio.create_task_group() as calls:
        calls.start_soon(call, {})
        calls.start_soon(call, {"seed": 1})
    paths = {sent.path: "seed" in sent.json for sent in host.requests}
    assert paths == {"/v1/responses": False, "/v1/chat/completions": True}


def stopped(reason):
    return response(CALL, status="incomplete", incomplete_details={"reason": reason})


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (stopped("max_output_tokens"), "TRUNCATED", "max_tokens"),
        (stopped("reasoning_deadline_exceeded"), "TRUNCATED", "deadline"),
        (stopped("content_filter"), "REFUSED", "filter"),
        (response(said("") | {"content": [{"type": "refusal", "refusal": "I won't"}]}), "REFUSED", "I won't"),
        (response(status="failed", error={"code": "server_error", "message": "Oops"}), "NETWORK", "Oops"),
        (response(status="failed", error={"code": "invalid_prompt", "message": "Bad"}), "INVALID_REQUEST", "Bad"),
        (response(status="failed", error={"code": "bio_policy", "message": "No"}), "REFUSED", "No"),
        (events({"type": "error", "code": "rate_limit_exceeded", "message": "Slow"}), "RATE_LIMITED", "Slow"),
        (events({"type": "error", "error": {"code": "context_length_exceeded"}}), "CONTEXT_EXCEEDED", "Shorten"),
        (events({"type": "response.output_item.done", "item": CALL}), "NETWORK", "ended before"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_reply_that_is_not_whole_fails(ask, body, code, words):
    error = (await ask(body)).failure()
    assert (error.code, words in error.message, "usage" in error.details) == (code, True, b"usage" in body)


@pytest.mark.parametrize("options", [{}, {"seed": 1}], ids=["responses", "chat"])
async def test_the_service_tier_that_served_sets_the_price(ask, options):
    async def cost(tier):
        chat = events({"service_tier": tier, "usage": {"prompt_tokens": 10, "completion_tokens": 5}}, "[DONE]")
        return unwrap(await ask(chat if options else response(service_tier=tier), options=options)).usage.usd

    assert 0 < await cost("flex") < await cost("default") < await cost("priority")


async def test_each_prefix_has_prices():
    prefixes = ("openai:", "openai-responses:", "openai-chat:", "openrouter:openai/")
    costs = [
        (await PriceList({}, ProviderRegistryLive({})).priced(f"{prefix}gpt-4o", Usage(1000, 1000))).usd
        for prefix in prefixes
    ]
    assert costs == [pytest.approx(0.0125)] * 4


@pytest.mark.parametrize("wrong", [{"max_tokens": 9}, {"store": "no"}, {"input": [{"role": "user"}]}])
def test_the_check_against_the_sdk_can_fail(wrong):
    body = accepted("responses_reasoning_tool.1")
    assert_fits_the_sdk(SimpleNamespace(path="/responses", json=body))
    with pytest.raises(AssertionError):
        assert_fits_the_sdk(SimpleNamespace(path="/responses", json=body | wrong))
