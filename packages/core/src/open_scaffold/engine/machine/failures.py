"""What a failed attempt becomes: another attempt, or an error that names the work."""

from __future__ import annotations

import logging
import random
from datetime import datetime, timedelta
from typing import Any

from open_scaffold.domain.definitions.retry import BUSY_RETRY, PROVIDER_RETRY, Retry
from open_scaffold.domain.definitions.work import Agent, Step
from open_scaffold.domain.errors import (
    AgentError,
    BudgetExceeded,
    ConfigError,
    ProviderError,
    RecordingNotFound,
    ScaffoldError,
    StepError,
    StoreError,
    caused,
    describe,
)
from open_scaffold.engine.machine.user_code import CallbackFault, with_origin

logger = logging.getLogger("open_scaffold.failures")
"""For what is also an event, so that a program that shows the log can hide these."""

_LONGEST_RETRY_AFTER = 86_400


def work_error(work: Agent[Any] | Step[Any], item: int | None, cause: BaseException) -> ScaffoldError:
    """Faults of the budget, the set-up or the recordings are not the work's own, so they keep their types."""
    if isinstance(cause, StoreError):
        raise cause  # it stops the run, and fails nothing
    if isinstance(cause, BudgetExceeded | ConfigError | RecordingNotFound):
        return cause
    reason = str(cause) if isinstance(cause, CallbackFault) else describe(cause)
    typed = cause if isinstance(cause, ScaffoldError) else None
    place = "" if item is None else f" on item {item}"
    error = (AgentError if isinstance(work, Agent) else StepError)(
        f"{work.kind.capitalize()} {work.name!r} failed{place}: {reason}",
        code=typed.code if typed else None,
        retryable=bool(typed and typed.retryable),
        details={**(typed.details if typed else {}), "name": work.name, **({} if item is None else {"item": item})},
    )
    if typed is not None:
        error.category = typed.category
    return with_origin(caused(error, cause.__cause__ if isinstance(cause, CallbackFault) else cause))


def retry_at(policy: Retry | None, failures: int, cause: BaseException, now: datetime) -> datetime | None:
    """When to try again after that many failures, this one included; None for never."""
    if policy is None and isinstance(cause, ProviderError) and cause.code != "TIMEOUT":
        policy = BUSY_RETRY if cause.details.get("busy") else PROVIDER_RETRY
    if policy is None or failures >= policy.attempts or (isinstance(cause, ScaffoldError) and not cause.retryable):
        return None
    asked = cause.retry_after if isinstance(cause, ProviderError) else None
    return now + timedelta(seconds=max(policy.delay(failures, random.random()), min(asked or 0, _LONGEST_RETRY_AFTER)))


def report(session_id: str, error: ScaffoldError, attempt: int, wake_at: datetime | None) -> None:
    if wake_at is None:
        logger.warning("Session %s: %s", session_id, error, exc_info=error.__cause__)
    else:
        logger.warning("Session %s: %s (attempt %d; the next is at %s)", session_id, error, attempt, wake_at)
