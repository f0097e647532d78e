"""Every error that the runtime raises, and its JSON form."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping
from datetime import timedelta
from itertools import islice
from typing import Any, ClassVar, Literal, TypeVar

from open_scaffold.domain.text import shortened, storable

E = TypeVar("E", bound="ScaffoldError")
MAX_ERROR_TEXT = 20_000
"""Longer text in an error is cut, as a session's summary holds its error and is read for every list."""
_MOST_DETAILS = 200
Category = Literal["validation", "verification", "execution", "infrastructure", "integration", "user"]


class ScaffoldError(Exception):
    """The base of every error. `details` holds further facts, in JSON form.

    Where the user's code raised it or its cause, `origin` holds that code's `file` and `line`, and the `traceback`.
    """

    code: str = "ERROR"
    category: Category = "execution"
    retryable: bool = False
    origin: dict[str, Any] | None = None
    _by_name: ClassVar[dict[str, type[ScaffoldError]]] = {}

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        retryable: bool | None = None,
        session_id: str | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        self.message = storable(shortened(str(message), MAX_ERROR_TEXT))
        super().__init__(self.message)
        self.session_id = session_id
        self.details = dict(details or {})
        if code is not None:
            self.code = code
        if retryable is not None:
            self.retryable = retryable

    def __init_subclass__(cls) -> None:
        ScaffoldError._by_name.setdefault(cls.__name__, cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return ScaffoldError.from_dict, (self.to_dict(),)

    def to_dict(self) -> dict[str, Any]:
        """The form that the log and the wire hold."""
        return self._as_dict(())

    def _as_dict(self, effects: tuple[BaseException, ...]) -> dict[str, Any]:
        """`effects` are the errors that this one caused. `raise error from error` makes it one of its own causes."""
        data: dict[str, Any] = {
            "type": type(self).__name__,
            "code": self.code,
            "category": self.category,
            "message": self.message,
            "retryable": self.retryable,
        }
        if self.session_id is not None:
            data["sessionId"] = self.session_id
        if self.details:
            data["details"] = _bounded(self.details)
        if self.origin is not None and not effects:
            data["origin"] = self.origin
        cause, chain = self.__cause__, (*effects, self)
        if isinstance(cause, ScaffoldError):
            if cause not in chain:
                data["cause"] = cause._as_dict(chain)
        elif cause is not None:
            data["cause"] = {"type": type(cause).__name__, "message": storable(_text(cause))}
        return data

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> ScaffoldError:
        """Rebuild an error. It imports nothing, so a class that is not loaded comes back as `ScaffoldError`."""
        kind = ScaffoldError._by_name.get(data.get("type", ""), ScaffoldError)
        error = kind.__new__(kind)
        ScaffoldError.__init__(
            error,
            data.get("message", ""),
            code=data.get("code"),
            retryable=data.get("retryable"),
            session_id=data.get("sessionId"),
            details=copy.deepcopy(data.get("details")),  # Whoever catches it may change them.
        )
        error.category = data.get("category", kind.category)
        error.origin = data.get("origin")
        if cause := data.get("cause"):
            error.__cause__ = ScaffoldError.from_dict(cause)
        return error


class DefinitionError(ScaffoldError):
    """An agent, step, phase, tool or workflow is defined wrongly."""

    code = "INVALID_DEFINITION"
    category = "validation"


class ConfigError(ScaffoldError):
    """The runtime is set up wrongly: an unknown model prefix, a missing extra, an unpriced model."""

    code = "INVALID_CONFIG"
    category = "validation"


class InvalidInput(ScaffoldError):
    """An argument does not fit: a workflow's input, a position, a session id."""

    code = "INVALID_INPUT"
    category = "validation"


class StateError(ScaffoldError):
    """A value cannot be stored, read-only state was written to, or a patch does not apply."""

    code = "INVALID_STATE"
    category = "validation"


class FormatError(ScaffoldError):
    """An export or recording is damaged, or it or a database comes from a newer release."""

    code = "INVALID_FORMAT"
    category = "validation"


class CannotResume(ScaffoldError):
    """Today's code cannot continue a stored session. Nothing was changed."""

    code = "CANNOT_RESUME"
    category = "verification"


class RecordingNotFound(ScaffoldError):
    """Playback has no reply for a prompt."""

    code = "RECORDING_NOT_FOUND"
    category = "verification"


class SessionNotFound(ScaffoldError):
    """No session has that id."""

    code = "SESSION_NOT_FOUND"
    category = "user"


class SessionExists(ScaffoldError):
    """The id belongs to a session with another workflow or input."""

    code = "SESSION_EXISTS"
    category = "user"


class SessionBusy(ScaffoldError):
    """Another writer holds the session, or has taken it over."""

    code = "SESSION_BUSY"
    category = "user"
    retryable = True


class SessionFinished(ScaffoldError):
    """The session has ended, so it takes nothing more."""

    code = "SESSION_FINISHED"
    category = "user"


class InvalidAnswer(ScaffoldError):
    """The answer fits no open question. The question stays open."""

    code = "INVALID_ANSWER"
    category = "user"


class AlreadyAnswered(ScaffoldError):
    """The question took another answer first, or is past its deadline."""

    code = "ALREADY_ANSWERED"
    category = "user"


class WaitTimeout(ScaffoldError, TimeoutError):
    """`sessions.wait_for` saw no such event in time."""

    code = "TIMEOUT"
    retryable = True


class StoreError(ScaffoldError):
    """The database failed. The session is not marked failed, and can be resumed."""

    code = "STORE_FAILED"
    category = "infrastructure"
    retryable = True


class ProviderError(ScaffoldError):
    """A model call failed.

    `code` is RATE_LIMITED, CONTEXT_EXCEEDED, AUTH_FAILED, NETWORK, REFUSED, TRUNCATED, INVALID_OUTPUT,
    INVALID_REQUEST for anything else that the provider turns down, or PROVIDER_FAILED where the adapter itself raised.
    Claude Code also gives MAX_TURNS.
    """

    category = "integration"

    def __init__(
        self,
        code: str,
        message: str = "",
        *,
        retry_after: float | timedelta | None = None,
        retryable: bool | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            message or code.replace("_", " ").capitalize(),
            code=code,
            retryable=code in ("RATE_LIMITED", "NETWORK") if retryable is None else retryable,
            details=details,
        )
        if retry_after is not None:
            waited = retry_after.total_seconds() if isinstance(retry_after, timedelta) else retry_after
            self.details["retryAfter"] = waited

    @property
    def retry_after(self) -> float | None:
        """Seconds that the provider asked us to wait."""
        return self.details.get("retryAfter")


class AgentError(ScaffoldError):
    """An agent's call failed. It takes the code of its cause, where that has one."""

    code = "AGENT_FAILED"

    @property
    def agent(self) -> str:
        """The name of the agent that failed."""
        return str(self.details.get("name", ""))


class StepError(ScaffoldError):
    """A step failed. It takes the code of its cause, where that has one."""

    code = "STEP_FAILED"

    @property
    def step(self) -> str:
        """The name of the step that failed."""
        return str(self.details.get("name", ""))


class ToolError(ScaffoldError):
    """A tool failed, or a server of tools cannot be reached."""

    code = "TOOL_FAILED"
    category = "integration"


class Rejected(ScaffoldError):
    """Raise this in an agent's `check`. The reason goes back to the model, which answers again."""

    code = "REJECTED"
    category = "verification"

    def __init__(self, reason: str = "It was not accepted.") -> None:
        super().__init__(reason)


class WorkflowError(ScaffoldError):
    """A callback raised (CALLBACK_FAILED), MAX_STEPS or CRASH_LOOP was reached, or the workflow ended as failed."""

    code = "WORKFLOW_FAILED"


class BudgetExceeded(ScaffoldError):
    """The budget is spent. No handler sees this; resume with a larger budget."""

    code = "BUDGET_EXCEEDED"


def caused(error: E, cause: BaseException | None) -> E:
    """Chain a cause onto an error that is passed on as a value, not raised."""
    error.__cause__ = cause
    return error


def describe(error: BaseException) -> str:
    """An exception as one phrase for a message."""
    if isinstance(error, ScaffoldError):
        return error.message
    if isinstance(error, BaseExceptionGroup):  # its own text only counts them
        return "; ".join(dict.fromkeys(map(describe, error.exceptions[:10])))
    return f"{type(error).__name__}: {_text(error)}".removesuffix(": ")


def nearest(wrong: object, valid: Iterable[str], likeness: float = 0.5) -> str | None:
    """The valid name that is most like `wrong`, if any is that alike, from 0 to 1."""
    import difflib  # only a name that is not found needs it

    return next(iter(difflib.get_close_matches(str(wrong), valid, n=1, cutoff=likeness)), None)


def suggest(wrong: object, valid: Iterable[str]) -> str:
    """Return the sentence that follows "there is no such name": the nearest valid name, or the names to choose from."""
    names = list(valid)
    if (name := nearest(wrong, names)) is not None:
        return f"Did you mean {name!r}?"
    return f"Choose from: {', '.join(map(repr, names))}." if names else "There are none."


def missing_extra(feature: str, extra: str) -> ConfigError:
    """The error for an optional dependency that is not installed."""
    return ConfigError(
        f"{feature} needs the '{extra}' extra. Install it with: pip install 'open-scaffold[{extra}]'",
        code="MISSING_EXTRA",
    )


def _bounded(value: Any, depth: int = 0) -> Any:
    """An error that user code raised may have anything in its `details`. What JSON cannot hold becomes text."""
    if isinstance(value, Mapping) and depth < 20:
        return {storable(str(key)): _bounded(each, depth + 1) for key, each in islice(value.items(), _MOST_DETAILS)}
    if isinstance(value, list | tuple) and depth < 20:
        return [_bounded(each, depth + 1) for each in value[:_MOST_DETAILS]]
    if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    return storable(_text(value))


def _text(value: object) -> str:
    try:
        return shortened(str(value), MAX_ERROR_TEXT)
    except Exception:  # a faulty `__str__` must not keep a failure out of the log
        return ""
