"""Each host's own words for a failure. The bodies are written for this test, after what users have reported."""

import json

import pytest

from open_scaffold.providers.faults import host_error


@pytest.mark.parametrize(
    ("status", "error", "code"),
    [
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed", "CONTEXT_EXCEEDED"),
        (400, {"Code": "ValidationException", "Message": "Input is too long for requested model."}, "CONTEXT_EXCEEDED"),
        (400, "This model's maximum prompt length is 131072", "CONTEXT_EXCEEDED"),
        (400, "Please reduce the length of the messages or completion.", "CONTEXT_EXCEEDED"),
        (400, "Your request exceeded model token limit: 262144", "CONTEXT_EXCEEDED"),
        (400, "The decoder prompt is longer than the maximum model length of 4096", "CONTEXT_EXCEEDED"),
        (500, "the request exceeds the available context size", "CONTEXT_EXCEEDED"),
        (429, "Request too large for a-model on tokens per min (TPM)", "CONTEXT_EXCEEDED"),
        (400, "Your credit balance is too low to access the Anthropic API", "AUTH_FAILED"),
        (400, "You have reached your specified API usage limits", "AUTH_FAILED"),
        (429, {"code": "1113", "message": "Insufficient balance or no resource package"}, "AUTH_FAILED"),
        (429, "Your team has either used all available credits or reached its limit", "AUTH_FAILED"),
        (429, {"type": "exceeded_current_quota_error", "message": "Suspended"}, "AUTH_FAILED"),
        (400, "API key not valid. Please pass a valid API key.", "AUTH_FAILED"),
        (429, {"status": "RESOURCE_EXHAUSTED", "message": "You exceeded your current quota"}, "RATE_LIMITED"),
        (None, {"Code": "ThrottlingException", "Message": "Too many tokens, please wait"}, "RATE_LIMITED"),
        (None, {"status": "RESOURCE_EXHAUSTED", "message": "Later"}, "RATE_LIMITED"),
        (403, "Rate limit exceeded", "RATE_LIMITED"),
    ],
)
def test_the_code(status, error, code):
    assert host_error("a:b", status, {"error": error}).code == code


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        ({"message": "Quota", "details": [{"violations": []}, {"retryDelay": "34s"}]}, 34),
        ({"message": "Please try again in 1m2.5s."}, 62.5),
        ({"message": "Please try again in 250ms."}, 0.25),
        ({"message": "Please retry after 20 seconds."}, 20),
        ({"message": "Please try again later."}, None),
    ],
)
def test_a_wait_that_is_named_in_the_body(error, seconds):
    assert host_error("a:b", 429, [{"error": error}]).retry_after == seconds


def test_openrouter_passes_on_the_reason_of_the_host_behind_it():
    raw = json.dumps({"error": {"message": "prompt is too long"}})
    error = host_error("a:b", 400, {"error": {"message": "Provider returned error", "metadata": {"raw": raw}}})
    assert (error.code, "Provider returned error: prompt is too long." in error.message) == ("CONTEXT_EXCEEDED", True)


def test_only_a_busy_host_is_marked_for_a_long_wait():
    errors = [(529, "?"), (None, {"type": "overloaded_error"}), (503, "The model is overloaded"), (500, "Oops")]
    marks = [host_error("a:b", status, {"error": error}).details.get("busy") for status, error in errors]
    assert marks == [True, True, True, None]
