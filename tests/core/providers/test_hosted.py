"""What holds for both protocols: error codes, broken streams, cancellation and the key's secrecy."""

import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import anyio
import httpx2
import pytest

from open_scaffold.providers import AnthropicProvider, GLMProvider, OpenAIProvider
from open_scaffold.services.results import unwrap
from tests.support.model_calls import Heard, request
from tests.support.model_host import model_host, recorded

KEY = "sk-test-0123456789"


@pytest.fixture(params=[AnthropicProvider, OpenAIProvider])
def kind(request):
    return request.param


@pytest.fixture
async def provider(kind, host):
    async with kind(api_key=KEY, base_url=host.url) as provider:
        yield provider


@pytest.fixture
def halves(kind):
    """A recorded reply, split after its first text."""
    whole = recorded(f"{kind._name}/text.sse")
    first_text = whole.index(b'"Hello"' if kind is AnthropicProvider else b'"The"')
    cut = whole.index(b"\n\n", first_text) + 2
    return whole[:cut], whole[cut:]


async def failure(provider, **fields):
    return (await provider.complete(request(**fields), Heard())).failure()


async def test_each_status_has_its_code_and_is_tried_once(provider, host):
    cases = [
        (400, {"message": "prompt is too long: 300000 tokens > 200000 maximum"}, "CONTEXT_EXCEEDED"),
        (400, {"message": "Too much", "code": "context_length_exceeded"}, "CONTEXT_EXCEEDED"),
        (400, {"message": "tokens in request more than max tokens allowed"}, "CONTEXT_EXCEEDED"),
        (400, {"message": "Filtered", "code": "content_filter"}, "REFUSED"),
        (400, {"message": "Unknown parameter"}, "INVALID_REQUEST"),
        (401, {"message": "Bad key"}, "AUTH_FAILED"),
        (403, {"message": "Not yours"}, "AUTH_FAILED"),
        (404, {"message": "No such model"}, "INVALID_REQUEST"),
        (413, {"message": "Too large"}, "CONTEXT_EXCEEDED"),
        (429, {"message": "Slow down"}, "RATE_LIMITED"),
        (429, {"message": "Pay up", "code": "insufficient_quota"}, "AUTH_FAILED"),
        (429, {"message": "Pay up", "code": "credit_balance_exhausted"}, "AUTH_FAILED"),
        (429, {"message": "Capped", "code": "project_spend_limit_exceeded"}, "AUTH_FAILED"),
        (429, {"message": "Capped", "details": {"error_code": "enforced_spend_limit_reached"}}, "AUTH_FAILED"),
        (500, {"message": "Oops"}, "NETWORK"),
        (529, {"message": "Overloaded"}, "NETWORK"),
    ]
    for status, body, code in cases:
        host.answer({"error": body}, status)
        error = await failure(provider)
        assert (error.code, error.retryable) == (code, code in ("RATE_LIMITED", "NETWORK")), body
        assert body["message"] in error.message
    assert len(host.requests) == len(cases)


async def test_the_host_may_say_whether_to_try_again(provider, host):
    for status, word in [(500, "false"), (400, "true")]:
        host.answer([{"error": {"message": "In a list"}}], status, {"x-should-retry": word})
        error = await failure(provider)
        assert (error.retryable, f"{status}: In a list." in error.message) == (word == "true", True)
    assert len(host.requests) == 2


async def test_retry_after(provider, host):
    for headers, seconds in [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "1", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "soon"}, None),
    ]:
        host.answer(b"<html>Too many</html>", 429, headers)
        assert (await failure(provider)).retry_after == seconds


async def test_an_echoed_key_reaches_no_message(provider, host):
    host.answer({"error": {"message": f"Incorrect API key: {KEY}"}}, 401)
    error = await failure(provider)
    assert "Check api_key" in error.message
    assert error.__cause__ is not None
    assert KEY not in f"{error.to_dict()} {error!r} {traceback.format_exception(error)}"


async def test_a_stream_that_ends_early_is_a_network_fault(provider, host, halves):
    for body, broken in [(halves[0], False), (halves[0], True), (b"", False), (b"data: {cut\n\n", False)]:
        host.answer(body, broken=broken)
        error = await failure(provider)
        assert (error.code, error.retryable) == ("NETWORK", True)


async def test_a_host_that_is_down(kind):
    with model_host() as gone:
        url = gone.url
    async with kind(api_key=KEY, base_url=url) as provider:
        error = await failure(provider)
    assert error.code == "NETWORK"
    assert url.removeprefix("http://") in error.message


async def test_an_option_with_no_json_form(provider):
    assert (await failure(provider, options={"seed": object()})).code == "INVALID_REQUEST"


async def test_text_arrives_while_the_host_is_still_talking(provider, host, halves):
    host.answer(halves[0], withheld=halves[1])
    assert unwrap(await provider.complete(request(), lambda _: host.may_go_on.set())).usage.output_tokens


async def test_a_cancelled_call_leaves_the_provider_usable(provider, host, halves):
    host.answer(halves[0], withheld=halves[1])
    with anyio.CancelScope() as scope:
        await provider.complete(request(), lambda _: scope.cancel())
    assert scope.cancelled_caught
    host.answer(b"".join(halves))
    assert unwrap(await provider.complete(request(), Heard())).output


async def test_a_last_event_needs_no_blank_line_and_may_be_large(provider, host):
    host.answer(b'data: {"type": "error", "error": {"message": "Gone\xe2\x80\xa8away%s"}}' % (b" " * 2_000_000))
    assert "Gone\u2028away" in (await failure(provider)).message


async def test_a_200_that_is_no_stream_gives_its_own_message(provider, host):
    for body, code, words in [
        ({"error": "Unexpected endpoint or method."}, "INVALID_REQUEST", "Unexpected endpoint"),
        ({"code": 401, "msg": "token expired"}, "AUTH_FAILED", "token expired"),
        ({"error": {"message": "Busy", "code": 502}}, "NETWORK", "Busy"),
        (b"<html>\n<h1>Sign in to the network</h1>", "INVALID_REQUEST", "Sign in to the network"),
        (b": still working\n\n", "NETWORK", "ended before"),
    ]:
        host.answer(body)
        error = await failure(provider)
        assert (error.code, words in error.message) == (code, True), error


@pytest.mark.parametrize(
    "ping", [b'event: ping\ndata: {"type": "ping"}\n\n', b": waiting\n\n"], ids=["event", "comment"]
)
async def test_a_stream_of_only_pings_times_out(provider, host, ping):
    class Pinging(BaseHTTPRequestHandler):
        def do_POST(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            with suppress(OSError):
                while not host.may_go_on.wait(0.01):
                    self.wfile.write(ping)

    host.RequestHandlerClass = Pinging
    error = await failure(provider, options={"timeout": httpx2.Timeout(30, read=0.5)})
    assert (error.code, "timed out" in error.message) == ("NETWORK", True)


@pytest.mark.parametrize("kind", [AnthropicProvider, OpenAIProvider, GLMProvider])
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_key_function_is_asked_for_each_request(kind, host, is_async):
    tokens = iter(["token-number-1", "token-number-2"])

    async def fetch():
        return next(tokens)

    host.answer({"error": {"message": "token-number-2 has expired"}}, 401)
    async with kind(api_key=fetch if is_async else lambda: next(tokens), base_url=host.url) as provider:
        errors = [await failure(provider) for _ in range(2)]
    sent = [each.headers.get_all("x-api-key", []) + each.headers.get_all("authorization", []) for each in host.requests]
    assert [[key.removeprefix("Bearer ") for key in keys] for keys in sent] == [["token-number-1"], ["token-number-2"]]
    assert "[key] has expired" in errors[1].message


async def test_a_key_function_that_fails_is_named(kind, host):
    for function, words in [(lambda: 1 / 0, "division by zero"), (lambda: None, "must return the key")]:
        async with kind(api_key=function, base_url=host.url) as provider:
            assert words in (await failure(provider)).message
    assert host.requests == []


async def test_a_proxy_is_not_asked_for_this_machine_and_is_named_for_others(kind, host, halves, monkeypatch):
    host.answer(b"".join(halves))
    with model_host() as proxy:
        proxy.answer(b"Bad gateway", 502)
        for name in ("no_proxy", "NO_PROXY", "http_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        async with kind(api_key=KEY, base_url=host.url) as provider:
            assert unwrap(await provider.complete(request(), Heard())).output
        async with kind(api_key=KEY, base_url="http://models.invalid") as provider:
            assert "NO_PROXY=models.invalid" in (await failure(provider)).message
    assert len(proxy.requests) == 1
