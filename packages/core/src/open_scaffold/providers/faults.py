"""What a model host says when it fails, as a `ProviderError`."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from open_scaffold.domain.errors import ProviderError, ScaffoldError
from open_scaffold.domain.usage import Usage

REFUSES_THINKING = re.compile(r"thinking`? block|\.thinking\.|signature|encrypted.content", re.I)
"""A host's words for signed reasoning that it will not take back."""
_STATUS_OF = {
    "invalid_request_error": 400,
    "invalid_request": 400,
    "not_found_error": 404,
    "request_too_large": 413,
    "authentication_error": 401,
    "authentication_failed": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "billing_error": 402,
    "insufficient_quota": 402,
    "rate_limit": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "slow_down": 429,
    "resource_exhausted": 429,
    "throttlingexception": 429,
    "invalid_argument": 400,
    "validationexception": 400,
    "overloaded_error": 529,
}
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long"
    r"|prompt exceeds max length|more than max tokens allowed|maximum (prompt|model) length"
    r"|(input|prompt) token count .{0,30}exceeds|input tokens exceed|exceeded model token limit"
    r"|reduce the length of the messages|range of input length|too many (input tokens|total text bytes)"
    r"|`inputs` tokens \+ `max_new_tokens`|string_above_max_length",
    re.I,
)
_FILTERED = re.compile(r"content_filter|content_policy")
# Gemini says "exceeded your current quota" for a minute's limit too, so those words alone do not count.
_NO_CREDIT = re.compile(
    r"insufficient[ _](quota|balance|credits|funds)|credit[ _]balance|spend_limit_(reached|exceeded)"
    r"|specified (workspace )?API usage limits|billing_(hard_limit_reached|not_active)|exceeded_current_quota"
    r"|used all available credits|credits are depleted|(monthly|project) spending (cap|limit)|arrearage|余额不足",
    re.I,
)
_BAD_KEY = re.compile(r"API key (not valid|expired)|Incorrect API key", re.I)
_SLOW_DOWN = re.compile(r"rate[ _-]?limit(ed| exceeded| reached)|too many requests|throttl(ed|ing)", re.I)
_NEVER_FITS = re.compile(r"Request too large for", re.I)
"""OpenAI's 429 for one request that is over a whole minute's tokens."""
_BUSY = re.compile(r"overloaded|high demand|over capacity|at capacity|loading model", re.I)
_WAIT = re.compile(r"(?:try again|retry) (?:in|after) (?:(\d+)m(?!s))?(\d+(?:\.\d+)?) ?(ms|s)", re.I)
_FIXES = {
    "CONTEXT_EXCEEDED": "Shorten the prompt, or use a model with a larger context.",
    "INVALID_REQUEST": "Check the model's name and the agent's options.",
}
_LONGEST_MESSAGE = 1000


def host_error(model: str, status: int | None, body: Any, headers: Mapping[str, str] | None = None) -> ProviderError:
    """`status` is None for an error inside a stream, which says in its body what kind it is."""
    fields = _fields(body)
    said = _said(fields)
    details = fields.get("details")
    labels = [fields.get(name) for name in ("code", "type", "status")]
    labels += [details.get("error_code")] if isinstance(details, dict) else []
    words = f"{labels} {said}"
    status = status or _status(labels)
    code = _code(status or 500, words)
    wait = retry_after_of(headers or {})
    if wait is None:
        wait = _wait_in_body(details, said)
    noted: dict[str, Any] = {"status": status} if status else {}
    if (code == "NETWORK" and (status == 529 or _BUSY.search(words))) or (code == "RATE_LIMITED" and wait is None):
        noted["busy"] = True
    answered = f"{model!r} failed with status {status}" if status else f"{model!r} failed"
    return ProviderError(
        code,
        f"{answered}: {said[:_LONGEST_MESSAGE].rstrip('. ')}. {_FIXES.get(code, '')}".rstrip(),
        retry_after=wait,
        # The host's own word on it, which both SDKs obey.
        retryable={"true": True, "false": False}.get((headers or {}).get("x-should-retry", "")),
        details=noted,
    )


def not_a_stream(model: str, text: str) -> ProviderError:
    """For status 200 with a body that is no event stream: an error in JSON, or a page from the wrong address."""
    body = _decoded(text)
    error = host_error(model, None, body)
    if "status" in error.details or "busy" in error.details or error.code != "NETWORK":
        return error
    said = " ".join(_said(_fields(body)).split())[:_LONGEST_MESSAGE].rstrip(". ")
    return ProviderError(
        "INVALID_REQUEST",
        f"The host of {model!r} answered with no event stream: {said}. Check the base URL, and that the host streams.",
    )


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _fields(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:  # as Gemini sends it
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body}
    fields = {str(name).lower(): value for name, value in body.items()}  # AWS has capitals
    error = fields.pop("error", None)
    return _fields(error) if isinstance(error, dict) else {"message": error} | fields if error else fields


def _said(fields: dict[str, Any]) -> str:
    said = str(next(filter(None, map(fields.get, ("message", "msg", "detail"))), "") or _listed(fields))
    # OpenRouter's own message is only "Provider returned error".
    if isinstance(metadata := fields.get("metadata"), dict) and (raw := metadata.get("raw")):
        return f"{said.rstrip('. ')}: {_said(_fields(_decoded(raw) if isinstance(raw, str) else raw))}"
    return said


def _listed(fields: dict[str, Any]) -> str:
    return str(fields) if any(fields.values()) else "no reason given"


def _status(labels: list[Any]) -> int | None:
    numbers = [label if isinstance(label, int) else _STATUS_OF.get(str(label).lower(), 0) for label in labels]
    return next((number for number in numbers if 400 <= number < 600), None)


def _code(status: int, words: str) -> str:
    if status == 402 or _NO_CREDIT.search(words):
        return "AUTH_FAILED"
    if status == 429:
        return "CONTEXT_EXCEEDED" if _NEVER_FITS.search(words) else "RATE_LIMITED"
    if status == 413 or _TOO_LONG.search(words):
        return "CONTEXT_EXCEEDED"
    if _FILTERED.search(words):
        return "REFUSED"
    if _SLOW_DOWN.search(words):
        return "RATE_LIMITED"
    if status in (401, 403) or _BAD_KEY.search(words):
        return "AUTH_FAILED"
    return "NETWORK" if status >= 500 or status in (408, 409, 498) else "INVALID_REQUEST"


def _wait_in_body(details: Any, said: str) -> float | None:
    """Gemini gives the wait as a detail; OpenAI, Azure and Groq put it in the message of an error in a stream."""
    delays = [each.get("retryDelay") for each in details if isinstance(each, dict)] if isinstance(details, list) else []
    for text in [*(f"retry in {delay}" for delay in delays), said]:
        if found := _WAIT.search(text):
            minutes, amount, unit = found.groups()
            return float(minutes or 0) * 60 + float(amount) * (0.001 if unit.lower() == "ms" else 1)
    return None


def retry_after_of(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) * unit):
                return max(0.0, seconds)
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(headers.get("retry-after", "")) - datetime.now(UTC)).total_seconds())
    return None


def truncated(model: str) -> ProviderError:
    return ProviderError(
        "TRUNCATED", f"The reply of {model!r} was cut off at the token limit. Raise it: options={{'max_tokens': ...}}."
    )


def context_filled(model: str) -> ProviderError:
    return ProviderError("CONTEXT_EXCEEDED", f"The reply of {model!r} filled its context. Shorten the prompt.")


def refused(model: str, reason: str | None) -> ProviderError:
    return ProviderError("REFUSED", f"{model!r} refused to answer: {reason or 'no reason given'}")


def with_usage(error: ScaffoldError, usage: Usage | None) -> ScaffoldError:
    """A failed turn is paid for too."""
    if usage:
        error.details["usage"] = msgspec.to_builtins(usage)
    return error


def without_secret(error: ScaffoldError, secret: str | None) -> ScaffoldError:
    """Blank a key that a host echoed, in the error and in each of its causes, which tracebacks and the log show."""
    if not secret:
        return error
    # A short key, as local hosts take, may be part of an ordinary word.
    pattern = re.compile(re.escape(secret) if len(secret) >= 8 else rf"\b{re.escape(secret)}\b")
    error.message = pattern.sub("[key]", error.message)
    link: BaseException | None = error
    while link is not None:
        link.args = tuple(pattern.sub("[key]", str(arg)) if secret in str(arg) else arg for arg in link.args)
        link = link.__cause__ or link.__context__
    return error
