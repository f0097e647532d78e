"""An exception's way through the log, so that pydantic-ai's hooks and fallbacks, and an `except`, see its own type."""

from __future__ import annotations

import json
from typing import Any

from pydantic_ai.durable_exec import JSON_CODEC
from pydantic_ai.durable_exec._model_error_codec import decode_model_error, encode_model_error
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelResponse

from open_scaffold.domain.errors import MAX_ERROR_TEXT, ScaffoldError, StepError, describe
from open_scaffold.providers.bridge.failures import failure

_DETAIL = "exception"


def as_logged(error: Exception, model: str | None) -> ScaffoldError:
    """A model's fault becomes a `ProviderError`, which tells the runtime whether and when to try again."""
    logged = StepError(describe(error)) if model is None else failure(model, error, "the model's credentials")
    try:
        text = json.dumps(_encoded(error), default=_response)
    except (TypeError, ValueError):
        return logged  # It holds something that cannot be stored.
    if len(text) <= MAX_ERROR_TEXT:
        logged.details[_DETAIL] = text
    return logged


def as_raised(logged: ScaffoldError) -> Exception | None:
    """The original, if it was stored and its class is loaded. Nothing is imported on a log's word."""
    if (text := logged.details.get(_DETAIL)) is None:
        return None
    try:
        return _decoded(json.loads(text, object_hook=_with_response))
    except (LookupError, TypeError, ValueError):
        return None


def _encoded(error: BaseException) -> dict[str, Any]:
    if isinstance(error, ModelAPIError) and (own_form := encode_model_error(error)):
        return {"model_error": own_form}
    if isinstance(error, ExceptionGroup):
        return {"type": _name(type(error)), "message": error.message, "group": list(map(_encoded, error.exceptions))}
    state = {name: each for name, each in vars(error).items() if not name.startswith("_pydantic_ai_")}
    return {"type": _name(type(error)), "args": error.args, "state": state}


def _decoded(stored: dict[str, Any]) -> Exception:
    if "model_error" in stored:
        if (model_error := decode_model_error(stored["model_error"])) is None:
            raise LookupError(stored)
        return model_error
    kind = _loaded_class(stored["type"])
    if "group" in stored:
        return kind(stored["message"], [_decoded(each) for each in stored["group"]])
    error = kind.__new__(kind, *stored["args"])  # Its `__init__` may take other arguments than it keeps.
    error.args = tuple(stored["args"])
    vars(error).update(stored["state"])
    return error


def _loaded_class(name: str) -> type[Exception]:
    kinds: list[type[Exception]] = [Exception]
    while kinds:
        if _name(kind := kinds.pop()) == name:
            return kind
        kinds.extend(type.__subclasses__(kind))
    raise LookupError(name)


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _response(value: object) -> object:
    """`SkipModelRequest` carries the response that takes the request's place."""
    if not isinstance(value, ModelResponse):
        raise TypeError(value)
    return {"$response": JSON_CODEC.dump(ModelResponse, value)}


def _with_response(stored: dict[str, Any]) -> Any:
    return JSON_CODEC.load(ModelResponse, stored["$response"]) if "$response" in stored else stored
