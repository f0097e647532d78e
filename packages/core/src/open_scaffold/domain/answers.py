"""Whether an answer fits its question. This needs the logged question alone, and no workflow code."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from open_scaffold.domain.errors import InvalidAnswer, StateError, suggest
from open_scaffold.domain.questions import Approve, Deny, InputRequest
from open_scaffold.domain.state import from_json
from open_scaffold.domain.values import plain

_FORMATS = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID, "decimal": Decimal}


def fit_answer(request: InputRequest, answer: Any) -> Any:
    """The answer in JSON form, or `InvalidAnswer`."""
    if request.type == "form" and hasattr(answer, "model_dump"):  # as the form's schema describes it
        answer = answer.model_dump(mode="json", by_alias=True, round_trip=True)
    try:
        data = plain(answer, "the answer")
    except StateError as error:
        raise _misfit(request, error.message) from error
    match request.type:
        case "approval" if request.schema is not None and isinstance(data, dict):
            _check_decision(request, data)
        case "approval" if not isinstance(data, bool):
            raise _misfit(request, f"It takes True or False, not {_brief(data)}.")
        case "freeform" if not isinstance(data, str):
            raise _misfit(request, f"It takes text, not {_brief(data)}.")
        case "choice" if option_index(request.options or [], data) is None:
            words = [option for option in request.options or [] if isinstance(option, str)]
            hint = f" {suggest(data, words)}" if words == request.options else ""
            raise _misfit(request, f"{_brief(data)} is not one of {request.options}.{hint}")
        case "form":
            _check_schema(request, data)
    return data


def option_index(options: list[Any], answer: Any) -> int | None:
    same = (
        i for i, option in enumerate(options) if option == answer and (option is answer or _no_bool(option, answer))
    )
    return next(same, None)


def decision_of(answer: Any) -> Approve | Deny:
    """A logged answer to a tool's approval."""
    if isinstance(answer, bool):
        return Approve() if answer else Deny()
    decision: Approve | Deny = msgspec.convert(answer, Approve | Deny)
    return decision


def _no_bool(*values: Any) -> bool:
    return not any(isinstance(value, bool) for value in values)


def _check_decision(request: InputRequest, data: dict[str, Any]) -> None:
    try:
        decision = decision_of(data)
    except msgspec.ValidationError as error:
        raise _misfit(request, f"It takes True, False, Approve(arguments=) or Deny(reason): {error}.") from None
    if isinstance(decision, Approve) and decision.arguments is not None:
        _check_schema(request, {**request.data["arguments"], **decision.arguments})


def schema_fault(schema: dict[str, Any], data: Any, *, check_formats: bool = False) -> str | None:
    """Why `data` does not fit. A schema that is itself faulty, as a server's may be, refuses nothing."""
    import jsonschema  # slow to import, and only forms and servers' tools need it
    import referencing

    formats = jsonschema.FormatChecker(())
    for name, declared in _FORMATS.items() if check_formats else ():
        formats.checks(name, raises=StateError)(partial(_reads_as, declared))
    try:
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        if check_formats:
            keywords = {"type": partial(_check_type, kind.VALIDATORS["type"])}
            kind = jsonschema.validators.extend(kind, keywords)  # type: ignore[no-untyped-call]
        # An empty registry, so that a `$ref` in an imported log is never fetched.
        validator = kind(schema, registry=referencing.Registry(), format_checker=formats)
        fault = jsonschema.exceptions.best_match(validator.iter_errors(data))
    except Exception:
        return None
    if fault is None:
        return None
    place = "".join(f"/{part}" for part in fault.absolute_path)
    return f"{f'At {place}: ' if place else ''}{fault.message[:500]}."


def _check_type(usual: Any, validator: Any, types: Any, value: Any, schema: dict[str, Any]) -> Any:
    """A `Decimal` is stored as text, but is read from a number too, which is how people and models write one."""
    return usual(validator, [types, "number"] if schema.get("format") == "decimal" else types, value, schema)


def _reads_as(declared: type, value: object) -> bool:
    """The reader that will take the answer is the judge of its format."""
    return not isinstance(value, str) or from_json(value, declared) is not None


def _check_schema(request: InputRequest, data: Any) -> None:
    if fault := schema_fault(request.schema or {}, data, check_formats=True):
        raise _misfit(request, fault)


def _brief(data: Any) -> str:
    return repr(data)[:200]


def _misfit(request: InputRequest, reason: str) -> InvalidAnswer:
    return InvalidAnswer(f"That does not answer question {request.id} ({request.prompt[:200]!r}). {reason}")
