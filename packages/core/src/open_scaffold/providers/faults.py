"""What a model host says when it fails, as a `ProviderError`."""

from __future__ import annotations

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
}
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long"
    r"|prompt exceeds max length|more than max tokens allowed",
    re.I,
)
_FILTERED = re.compile(r"content_filter|content_policy")
_NO_CREDIT = re.compile(r"insufficient[ _](quota|balance)|credit[ _]balance|spend_limit_(reached|exceeded)", re.I)
_FIXES = {
    "CONTEXT_EXCEEDED": "Shorten the prompt, or use a model with a larger context.",
    "INVALID_REQUEST": "Check the model's name and the agent's options.",
}
_LONGEST_MESSAGE = 1000


def host_error(model: str, status: int | None, body: Any, headers: Mapping[str, str] | None = None) -> ProviderError:
    """`status` is None for an error inside a stream, which says in its body what kind it is."""
    if isinstance(body, list) and body:  # as Gemini sends it
        body = body[0]
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    said = str(fields.get("message") or error or "no reason given")
    details = fields.get("details")
    labels = [fields.get("code"), fields.get("type"), details.get("error_code") if isinstance(details, dict) else None]
    if status is None:
        numbers = [label if isinstance(label, int) else _STATUS_OF.get(str(label), 0) for label in labels]
        status = next((number for number in numbers if 400 <= number < 600), None)
    code = _code(status or 500, f"{labels} {said}")
    answered = f"{model!r} failed with status {status}" if status else f"{model!r} failed"
    return ProviderError(
        code,
        f"{answered}: {said[:_LONGEST_MESSAGE].rstrip('. ')}. {_FIXES.get(code, '')}".rstrip(),
        retry_after=_retry_after(headers or {}),
        # The host's own word on it, which both SDKs obey.
        retryable={"true": True, "false": False}.get((headers or {}).get("x-should-retry", "")),
        details={"status": status} if status else None,
    )


def _code(status: int, words: str) -> str:
    if status == 402 or _NO_CREDIT.search(words):
        return "AUTH_FAILED"
    if status == 429:
        return "RATE_LIMITED"
    if status == 413 or _TOO_LONG.search(words):
        return "CONTEXT_EXCEEDED"
    if _FILTERED.search(words):
        return "REFUSED"
    if status in (401, 403):
        return "AUTH_FAILED"
    return "NETWORK" if status >= 500 or status in (408, 409) else "INVALID_REQUEST"


def _retry_after(headers: Mapping[str, str]) -> float | None:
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
