"""`google:`, `vertex:`, `bedrock:` and `azure:`, through their real SDKs, against recorded replies on loopback."""

import base64
import gc
import json
import ssl
import subprocess
import sys
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

import anyio
import pytest
import trustme

from open_scaffold import Price, agent, assign, open_runtime, resume, run, tool, workflow
from open_scaffold.domain.errors import ConfigError
from open_scaffold.domain.messages import File, Image, Message, Text, ToolCall
from open_scaffold.providers.registry import ProviderRegistryLive
from tests.support.model_calls import WEATHER, Heard, request
from tests.support.model_host import events, model_host, recorded

KEY = "made-up-key-for-tests"
GEMINI = "google:gemini-3-pro-preview"
VERTEX = "vertex:gemini-3-pro-preview"
NOVA = "bedrock:us.amazon.nova-micro-v1:0"
CLAUDE = "bedrock:us.anthropic.claude-sonnet-4-20250514-v1:0"
AZURE = "azure:gpt-5.5"
TEXT_REPLY = {
    GEMINI: "exchanges/gemini_signed_tool.1.sse",
    VERTEX: "exchanges/gemini_signed_tool.1.sse",
    NOVA: "exchanges/bedrock_tool.1.bin",
    AZURE: "exchanges/responses_tool.1.sse",
}
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PDF = b"%PDF-1.4 a receipt"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}

# The recordings were made on these models, whether or not their hosts still serve them.
pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def point_at(host, monkeypatch):
    for name in ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"):
        monkeypatch.setenv(name, host.url)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", host.url)


@pytest.fixture
def configured(host, monkeypatch):
    point_at(host, monkeypatch)
    for name in ("GOOGLE_API_KEY", "AWS_SECRET_ACCESS_KEY", "AZURE_OPENAI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up-id")
    monkeypatch.setenv("AWS_REGION", "us-east-1")


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture
def ask(configured, heard):
    async def ask(model, prompt="Hello", **fields):
        async with ProviderRegistryLive({}).resolve(model).unwrap() as provider:
            return await provider.complete(request(prompt, model=model, **fields), heard)

    return ask


def accepted(name):
    return json.loads(recorded(f"exchanges/{name}.request.json"))


def replay(host, *names):
    replies = iter(names)
    host.script = lambda body: recorded(f"exchanges/{next(replies)}")


def flow(model, prompt, **fields):
    asker = agent("asker", model=model, prompt=prompt, update=assign("said"), **fields)
    return workflow("asking", initial_state={"said": ""}, agent=asker)


async def across_a_resume(definition, database, **options):
    """Run to the tool's approval, and finish in another runtime."""
    async with open_runtime(database=str(database), **options) as runtime:
        waiting = await run(definition, runtime=runtime)
    async with open_runtime(database=str(database), **options) as runtime:
        await runtime.sessions.respond(waiting.session_id, True)
        return await resume(definition, waiting.session_id, runtime=runtime)


def gemini_says(*parts, finish="STOP"):
    return events({"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}]})


@tool(approval=True)
def get_country() -> str:
    """Get the user's country."""
    return "Mexico"


@pytest.mark.parametrize("model", [GEMINI, VERTEX])
async def test_geminis_signature_goes_back_after_a_resume(model, host, configured, tmp_path):
    replay(host, "gemini_signed_tool.0.sse", "gemini_signed_tool.1.sse")
    definition = flow(model, "What is the capital of the user country? Call the tool", tools=[get_country])
    result = await across_a_resume(definition, tmp_path / "log.db")

    assert result.state["said"] == "The capital of Mexico is Mexico City."
    assert (result.usage.input_tokens, result.usage.output_tokens) == (29 + 257, 212 + 8)
    assert result.usage.usd == pytest.approx((286 * 2 + 220 * 12) / 1e6)
    assert host.requests[0].json["contents"] == accepted("gemini_signed_tool.0")["contents"]
    expected = accepted("gemini_signed_tool.1")["contents"]
    call, answer = expected[1]["parts"][0]["functionCall"], expected[2]["parts"][0]["functionResponse"]
    sent_call = host.sent["contents"][1]["parts"][0]["functionCall"]
    call["id"] = answer["id"] = sent_call.get("id")
    if model == VERTEX and call["id"] is None:
        del call["id"], answer["id"]
    assert host.sent["contents"] == expected
    assert host.requests[0].headers["x-goog-api-key"] == KEY
    assert ("/publishers/google/" in host.requests[0].path) == (model == VERTEX)


@on_asyncio
async def test_the_same_conversation_has_the_same_recording_keys(configured, monkeypatch, tmp_path):
    definition = flow(GEMINI, "Where am I?", tools=[get_country])
    for attempt in ("first", "second"):
        with model_host() as host:
            point_at(host, monkeypatch)
            replay(host, "gemini_signed_tool.0.sse", "gemini_signed_tool.1.sse")
            await across_a_resume(definition, tmp_path / f"{attempt}.db", recordings=tmp_path / attempt)
    first, second = ({path.name for path in (tmp_path / name).glob("*.json")} for name in ("first", "second"))
    assert len(first) == 2
    assert first == second
    played = await across_a_resume(definition, tmp_path / "played.db", recordings=tmp_path / "first", mode="playback")
    assert played.state["said"] == "The capital of Mexico is Mexico City."


async def test_gemini_streams_its_thinking(ask, host, heard):
    host.answer(recorded("exchanges/gemini_thinking.0.sse"))
    options = {"google_thinking_config": {"include_thoughts": True}}
    asked = {"system": "You are a helpful assistant.", "options": options}
    reply = (await ask("google:gemini-2.5-pro", "How do I cross the street?", **asked)).unwrap()

    expected = accepted("gemini_thinking.0")
    assert host.sent["contents"] == expected["contents"]
    assert host.sent["systemInstruction"]["parts"] == expected["systemInstruction"]["parts"]
    assert list(host.sent["generationConfig"]["thinkingConfig"].values()) == [True]
    assert reply.output == heard.joined() and reply.output.endswith("might not see you.")
    assert heard.joined("thinking") and heard.joined("thinking") not in reply.output
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (34, 469 + 787)


async def test_bedrock_is_sent_what_it_accepted_after_a_resume(host, configured, tmp_path):
    @tool
    def get_capital(country: str) -> str:
        """Get the capital of a country.

        Args:
            country: The country name.
        """

    @tool(approval=True)
    def get_temperature(city: str) -> str:
        """Get the temperature in a city.

        Args:
            city: The city name.
        """
        return "30°C"

    replay(host, "bedrock_tool.0.bin", "bedrock_tool.1.bin")
    definition = flow(
        NOVA,
        "What is the temperature of the capital of France?",
        system="You are a helpful chatbot.",
        tools=[get_capital, get_temperature],
        options={"top_p": 0.5},
    )
    result = await across_a_resume(definition, tmp_path / "log.db")

    assert "30°C" in result.state["said"]
    assert result.usage.usd > 0
    assert host.requests[0].headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=made-up-id/")
    for turn, sent in enumerate(each.json for each in host.requests):
        expected = accepted(f"bedrock_tool.{turn}")
        for ours, theirs in zip(sent.pop("toolConfig")["tools"], expected.pop("toolConfig")["tools"], strict=True):
            schemas = [each["toolSpec"].pop("inputSchema")["json"] for each in (ours, theirs)]
            assert ours == theirs
            assert schemas[0]["required"] == schemas[1]["required"]
        assert sent == expected


async def test_claudes_signed_thinking_goes_back_to_bedrock(ask, host, heard):
    host.answer(recorded("exchanges/bedrock_thinking.0.bin"))
    expected = accepted("bedrock_thinking.0")
    options = {"bedrock_additional_model_requests_fields": expected["additionalModelRequestFields"], "cache": False}
    reply = (await ask(CLAUDE, options=options)).unwrap()
    assert host.sent["messages"] == expected["messages"]
    assert host.sent["additionalModelRequestFields"] == expected["additionalModelRequestFields"]

    thought = heard.joined("thinking")
    said = Message("assistant", reply.output, provider_data=json.loads(json.dumps(reply.provider_data)))
    await ask(CLAUDE, [Message("user", "Hello"), said, Message("user", "Go on")], options=options)
    reasoning, text = host.sent["messages"][1]["content"]
    signed = reasoning["reasoningContent"]["reasoningText"]
    assert (signed["text"], text) == (thought, {"text": reply.output})
    assert len(signed["signature"]) > 100
    assert signed["signature"].encode() in recorded("exchanges/bedrock_thinking.0.bin")

    host.answer(recorded(TEXT_REPLY[GEMINI]))
    (await ask(GEMINI, [Message("user", "Hello"), said, Message("user", "Go on")])).unwrap()
    assert "thoughtSignature" not in json.dumps(host.sent)


@on_asyncio
async def test_thinking_that_the_host_refuses_is_left_out(ask, host):
    thinking = recorded("exchanges/bedrock_thinking.0.bin")
    host.answer(thinking)
    reply = (await ask(CLAUDE)).unwrap()

    class RefusesThinking(host.RequestHandlerClass):
        def send_response(self, status):
            super().send_response(400 if "reasoningContent" in json.dumps(host.sent) else status)

    refusal = json.dumps({"message": "messages.1.content.0: Invalid `signature` in `thinking` block"}).encode()
    host.RequestHandlerClass = RefusesThinking
    host.script = lambda body: refusal if "reasoningContent" in json.dumps(body) else thinking
    said = Message("assistant", reply.output, provider_data=reply.provider_data)
    (await ask(CLAUDE, [Message("user", "Hello"), said, Message("user", "Go on")], system="Changed.")).unwrap()
    assert ["reasoningContent" in json.dumps(each.json) for each in host.requests] == [False, True, False]


@on_asyncio
async def test_claude_on_bedrock_is_asked_to_cache(ask, host):
    host.answer(recorded("exchanges/bedrock_thinking.0.bin"))
    (await ask(CLAUDE, system="Be brief.")).unwrap()
    assert "cachePoint" in json.dumps(host.sent)


@on_asyncio
async def test_bedrock_takes_an_api_key(ask, host, monkeypatch, tmp_path):
    # boto3 sends a key over TLS only.
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    host.socket = tls.wrap_socket(host.socket, server_side=True)
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "authority.pem"))
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", host.url.replace("http:", "https:"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    host.answer(recorded(TEXT_REPLY[NOVA]))
    (await ask(NOVA)).unwrap()
    assert host.requests[0].headers["authorization"] == f"Bearer {KEY}"


async def test_azure_gets_its_reasoning_and_phase_back_after_a_resume(host, configured, tmp_path):
    @tool(approval=True)
    def get_capital(country: str) -> str:
        """Get a capital."""
        return "Potato City"

    replay(host, "responses_reasoning_tool.0.sse", "responses_reasoning_tool.1.sse")
    definition = flow(AZURE, "What is the capital of PotatoLand?", tools=[get_capital])
    result = await across_a_resume(definition, tmp_path / "log.db")

    assert "Potato City" in result.state["said"]
    assert (host.requests[0].path, host.sent["store"]) == ("/openai/v1/responses", False)
    expected = accepted("responses_reasoning_tool.1")["input"]
    sent = host.sent["input"]
    assert sent[1].pop("encrypted_content").encode() in recorded("exchanges/responses_reasoning_tool.0.sse")
    del expected[1]["encrypted_content"]
    # The recorded request has had its curly quotes straightened.
    expected[2]["content"][0]["text"] = "I\u2019ll check the capital lookup tool for \u201cPotatoLand.\u201d"
    for items in (sent, expected):
        items[3]["arguments"] = json.loads(items[3]["arguments"])
    assert sent == expected


@pytest.fixture
def dated_azure(monkeypatch):
    monkeypatch.setenv("OPENAI_API_VERSION", "2024-10-21")


@dataclass
class Weather:
    city: str
    temperature: float
    units: str


@on_asyncio
async def test_a_dated_azure_api_gives_typed_output_at_the_users_price(host, configured, dated_azure):
    host.answer(recorded("openai/structured_output.sse"))
    forecaster = agent(
        "forecaster",
        model="azure:gpt-4o",
        prompt="Weather?",
        output=Weather,
        update=lambda weather, state: state.update(city=weather.city),
    )
    async with open_runtime(database=":memory:", prices={"azure": Price(input=1e6, output=0)}) as runtime:
        result = await run(workflow("forecast", initial_state={"city": ""}, agent=forecaster), runtime=runtime)
    assert (result.state["city"], result.usage.usd) == ("San Francisco", 79)
    assert host.requests[0].path == "/openai/deployments/gpt-4o/chat/completions?api-version=2024-10-21"
    assert host.sent["response_format"]["json_schema"]["schema"]["required"] == ["city", "temperature", "units"]


@on_asyncio
@pytest.mark.parametrize(("stream", "code"), [("length", "TRUNCATED"), ("refusal", "REFUSED")])
async def test_a_reply_that_is_not_whole_fails_and_is_paid_for(ask, host, dated_azure, stream, code):
    host.answer(recorded(f"openai/{stream}.sse"))
    error = (await ask("azure:gpt-4o")).failure()
    assert error.code == code
    assert error.details["usage"]["usd"] > 0


@on_asyncio
async def test_gemini_gives_typed_output_by_format_or_beside_tools_by_a_tool(ask, host):
    host.answer(gemini_says({"text": '{"city": "Oslo"}'}))
    assert json.loads((await ask(GEMINI, output_schema=CITY)).unwrap().output) == {"city": "Oslo"}
    assert host.sent["generationConfig"]["responseJsonSchema"]["required"] == ["city"]

    host.answer(gemini_says({"functionCall": {"name": "final_result", "args": {"city": "Oslo"}}}))
    reply = (await ask("google:gemini-2.5-pro", output_schema=CITY, tools=[WEATHER])).unwrap()
    assert (json.loads(reply.output), reply.tool_calls) == ({"city": "Oslo"}, [])
    assert "responseJsonSchema" not in host.sent["generationConfig"]


@on_asyncio
@pytest.mark.parametrize("model", [GEMINI, CLAUDE, AZURE])
@pytest.mark.parametrize("role", ["user", "tool"])
async def test_images_and_files_reach_the_host(ask, host, model, role):
    host.answer(recorded(TEXT_REPLY.get(model, TEXT_REPLY[NOVA])))
    parts = [Text("Look."), Image.from_bytes(PNG), File.from_bytes(PDF, "application/pdf", "my receipt (1).pdf")]
    called = [Message("user", "Fetch it."), Message("assistant", "", [ToolCall("get_weather", {"city": "Oslo"}, "c1")])]
    messages = [Message("user", parts)] if role == "user" else [*called, Message("tool", parts, tool_call_id="c1")]
    (await ask(model, messages, tools=[WEATHER])).unwrap()
    sent = json.dumps(host.sent)
    for data in (PNG, PDF):
        assert base64.b64encode(data).decode() in sent or base64.urlsafe_b64encode(data).decode() in sent


@on_asyncio
async def test_a_part_that_the_host_cannot_take_is_refused_before_sending(ask, host):
    error = (await ask(NOVA, [Message("user", [File.from_bytes(b"RIFF", "audio/wav", "call.wav")])])).failure()
    assert (error.code, host.requests) == ("INVALID_REQUEST", [])
    assert "call.wav" in error.message


def google_error(status, name, message, *details):
    return status, {"error": {"code": status, "status": name, "message": message, "details": details}}, {}


def aws_error(status, name, message):
    return status, {"message": message}, {"x-amzn-errortype": name}


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}
BAD_KEY = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"}
TOO_MANY = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."


@pytest.mark.parametrize(
    ("model", "answer", "code", "retry_after"),
    [
        (GEMINI, google_error(429, "RESOURCE_EXHAUSTED", "Slow down", RETRY_INFO), "RATE_LIMITED", 37),
        (GEMINI, google_error(503, "UNAVAILABLE", "The model is overloaded"), "NETWORK", None),
        (GEMINI, google_error(400, "INVALID_ARGUMENT", "API key not valid", BAD_KEY), "AUTH_FAILED", None),
        (GEMINI, google_error(400, "INVALID_ARGUMENT", TOO_MANY), "CONTEXT_EXCEEDED", None),
        (VERTEX, google_error(404, "NOT_FOUND", "No such model"), "INVALID_REQUEST", None),
        (NOVA, aws_error(429, "ThrottlingException", "Too many tokens, please wait"), "RATE_LIMITED", None),
        (NOVA, aws_error(503, "ServiceUnavailableException", "Try again"), "NETWORK", None),
        (NOVA, aws_error(403, "AccessDeniedException", f"Not for {KEY}"), "AUTH_FAILED", None),
        (
            NOVA,
            aws_error(400, "ValidationException", "Input is too long for requested model"),
            "CONTEXT_EXCEEDED",
            None,
        ),
        (AZURE, (429, {"error": {"message": "Slow down"}}, {"retry-after": "7"}), "RATE_LIMITED", 7),
        (AZURE, (500, {"error": {"message": "Sorry"}}, {}), "NETWORK", None),
        (AZURE, (401, {"error": {"message": f"Wrong key {KEY}"}}, {}), "AUTH_FAILED", None),
        (AZURE, (400, {"error": {"message": "Filtered", "code": "content_filter"}}, {}), "REFUSED", None),
    ],
)
async def test_a_hosts_error_has_its_code_and_is_not_retried_by_the_sdk(ask, host, model, answer, code, retry_after):
    status, body, headers = answer
    host.answer(body, status, headers)
    error = (await ask(model)).failure()
    assert (error.code, error.retry_after, len(host.requests)) == (code, retry_after, 1)
    assert error.retryable == (code in ("RATE_LIMITED", "NETWORK"))
    assert KEY not in error.message
    assert code != "AUTH_FAILED" or "Check " in error.message


def first_half(model):
    """Whole events, so that only the missing end tells that the reply was cut."""
    body = recorded(TEXT_REPLY[model])
    if model != NOVA:
        lines = body.splitlines(keepends=True)
        return b"".join(lines[: len(lines) // 4 * 2])
    end = 0
    while end < len(body) // 2:
        end += int.from_bytes(body[end : end + 4])
    return body[:end]


@pytest.mark.parametrize("model", [GEMINI, NOVA, AZURE])
@pytest.mark.parametrize("broken", [False, True])
async def test_a_stream_that_ends_early_is_a_network_error(ask, host, model, broken):
    host.answer(first_half(model), broken=broken)
    error = (await ask(model)).failure()
    assert (error.code, error.retryable) == ("NETWORK", True)


class Stalls(BaseHTTPRequestHandler):
    """Sends the reply's body as one chunk and no more. Without chunks, boto3 would read nothing until the end."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        self.wfile.write(b"%s%x\r\n%s\r\n" % (head, len(self.server.reply.body), self.server.reply.body))
        self.server.outwaited = not self.server.may_go_on.wait(20)
        self.close_connection = True


@pytest.mark.parametrize("model", [GEMINI, NOVA, AZURE])
# The SDKs leave their generators to the collector when they are cancelled, which trio warns of.
@pytest.mark.filterwarnings("ignore:Async generator .* was garbage collected:ResourceWarning")
async def test_a_call_streams_as_it_goes_and_can_be_cancelled(configured, host, model):
    host.answer(first_half(model))
    host.RequestHandlerClass, host.outwaited = Stalls, False
    async with ProviderRegistryLive({}).resolve(model).unwrap() as provider:
        with anyio.CancelScope() as scope:
            await provider.complete(request(model=model), lambda piece: scope.cancel())
    gc.collect()
    assert (scope.cancelled_caught, host.outwaited) == (True, False)


@on_asyncio
@pytest.mark.parametrize(
    ("finish", "code"),
    [("MAX_TOKENS", "TRUNCATED"), ("SAFETY", "REFUSED"), ("MALFORMED_FUNCTION_CALL", "PROVIDER_FAILED")],
)
async def test_geminis_reason_for_stopping_is_checked_before_a_tool_runs(ask, host, finish, code):
    host.answer(gemini_says({"functionCall": {"name": "get_weather", "args": {}}}, finish=finish))
    assert (await ask(GEMINI, tools=[WEATHER])).failure().code == code


@on_asyncio
@pytest.mark.parametrize(
    ("model", "option", "meant"),
    [
        (GEMINI, "google_thinkng_config", "google_thinking_config"),
        (AZURE, "reasoning_effort", "openai_reasoning_effort"),
    ],
)
async def test_an_unknown_option_is_refused(ask, host, model, option, meant):
    error = (await ask(model, options={option: "low"})).failure()
    assert (error.code, host.requests) == ("INVALID_REQUEST", [])
    assert meant in error.message


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (GEMINI, "GEMINI_API_KEY"),
        (VERTEX, "GOOGLE_CLOUD_PROJECT"),
        (NOVA, "AWS_REGION"),
        (AZURE, "AZURE_OPENAI_ENDPOINT and AZURE_OPENAI_API_KEY"),
        ("bedrok:x", "Did you mean 'bedrock'?"),
        ("gemini:x", "PydanticAIProvider"),
    ],
)
def test_what_is_missing_is_named(model, words):
    error = ProviderRegistryLive({}).resolve(model).failure()
    assert isinstance(error, ConfigError)
    assert words in error.message


@pytest.mark.parametrize(
    ("model", "package"), [(GEMINI, "google.genai"), (VERTEX, "pydantic_ai"), (NOVA, "boto3"), (AZURE, "tiktoken")]
)
def test_a_missing_extra_is_named(configured, monkeypatch, model, package):
    monkeypatch.setitem(sys.modules, package, None)
    error = ProviderRegistryLive({}).resolve(model).failure()
    assert f"open-scaffold[{model.partition(':')[0]}]" in error.message


@on_asyncio
async def test_credentials_that_only_the_sdk_can_look_for_are_named_at_the_first_call(ask, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "made-up")
    # With this set, Google's SDK looks nowhere else.
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    for model, fix in ((NOVA, "AWS_PROFILE"), (VERTEX, "gcloud auth application-default login")):
        error = (await ask(model)).failure()
        assert error.code == "MISSING_KEY"
        assert fix in error.message


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_a_vertex_project_says_that_it_needs_asyncio(ask, monkeypatch, tmp_path):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "made-up")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    assert "Run 'vertex:' on asyncio" in (await ask(VERTEX)).failure().message


def test_status_loads_no_sdk(configured, host):
    script = """
import sys
from open_scaffold.providers import PydanticAIProvider
from open_scaffold.providers.registry import ProviderRegistryLive
status = ProviderRegistryLive({"mine": PydanticAIProvider("test")}).status()
print({"google", "vertex", "bedrock", "azure", "mine"} <= {each.name for each in status if each.ready})
print(sorted({"pydantic_ai", "google.genai", "google.auth", "botocore", "openai"} & sys.modules.keys()))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert (printed.splitlines(), host.requests) == (["True", "[]"], [])
