"""What pydantic-ai raises, and how its responses end, as our errors."""

from __future__ import annotations

from typing import Any

from pydantic_ai import exceptions as raised
from pydantic_ai.messages import ModelResponse

from open_scaffold.domain.errors import ProviderError, describe
from open_scaffold.providers.faults import context_filled, host_error, refused, truncated
from open_scaffold.providers.hosts import Host

_STATUS_OF: dict[type[Exception], int] = {
    raised.ModelQuotaExceededError: 402,
    raised.ModelRateLimitError: 429,
    raised.ModelContextWindowExceededError: 413,
    raised.ModelAuthenticationError: 401,
    raised.ModelRequestRejectedError: 400,
}
"""The status that usually says what pydantic-ai has understood. Gemini, for one, answers a wrong key with 400."""


def failure(model: str, error: Exception, credentials: str) -> ProviderError:
    match error:
        case raised.FallbackExceptionGroup():
            return failure(model, error.exceptions[-1], credentials)
        case raised.ContentFilterError():
            return refused(model, error.message)
        case raised.OutputTokenLimitExceeded():
            return truncated(model)
        case raised.UserError() | TypeError() | ValueError() | NotImplementedError():
            return ProviderError("INVALID_REQUEST", f"The request to {model!r} cannot be sent: {describe(error)}")
        case raised.ModelConnectionError():
            return ProviderError("NETWORK", f"The connection for {model!r} failed: {describe(error)}")
        case raised.ModelAPIError():
            return _answered(model, error, credentials)
        case raised.UnexpectedModelBehavior():
            return ProviderError("NETWORK", f"{model!r} sent a reply that cannot be read: {error.message[:1000]}")
    return ProviderError("PROVIDER_FAILED", f"The pydantic-ai model for {model!r} raised {describe(error)}")


def _answered(model: str, error: raised.ModelAPIError, credentials: str) -> ProviderError:
    status: int | None = getattr(error, "status_code", None)
    usual = next((number for kind, number in _STATUS_OF.items() if isinstance(error, kind)), None)
    body, headers = _body(error), getattr(error, "headers", None)
    found = host_error(model, status or usual, body, headers)
    if usual and found.code in ("INVALID_REQUEST", "NETWORK"):
        understood = host_error(model, usual, body, headers)
        found = ProviderError(
            understood.code,
            understood.message.replace(f"status {usual}", f"status {status or usual}", 1),
            retryable=understood.retryable,
            details=found.details,
        )
    return ProviderError(
        found.code,
        f"{found.message} Check {credentials}." if usual == 401 or status in (401, 403) else found.message,
        retry_after=error.retry_after if found.retry_after is None else found.retry_after,
        retryable=found.retryable,
        details=found.details,
    )


def _body(error: raised.ModelAPIError) -> Any:
    if isinstance(error.body, dict) and isinstance(aws := error.body.get("Error"), dict):
        return {"message": aws.get("Message"), "code": aws.get("Code")}
    return error.body or error.message


def check_ending(model: str, response: ModelResponse, host: Host) -> None:
    """Raises unless the reply is whole. Cut-off arguments may still parse, so this comes before any tool runs."""
    details = response.provider_details or {}
    reason = details.get("finish_reason")
    if reason == "model_context_window_exceeded":
        raise context_filled(model)
    if response.finish_reason == "length":
        raise truncated(model)
    if response.finish_reason == "content_filter":
        raise refused(model, details.get("refusal") or details.get("block_reason") or reason)
    if response.finish_reason == "error":
        # Such as a malformed tool call, which another attempt usually gets right.
        message = f"{model!r} gave up on its reply: {reason or 'no reason given'}."
        raise ProviderError("PROVIDER_FAILED", message, retryable=True)
    if response.state == "suspended":
        raise ProviderError("TRUNCATED", f"{model!r} paused before its reply was whole. Ask for less at once.")
    if response.state != "complete" or (host.says_why_it_stops and not reason):
        raise ProviderError("NETWORK", f"The stream ended before the reply of {model!r} did.")
