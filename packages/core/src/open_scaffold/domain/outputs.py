"""Reading a typed output from a model's text."""

import re
from typing import Any

import msgspec

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.state import from_json, to_json

# Possessive, or a fence that is never closed takes quadratic time.
_FENCED = re.compile(r"```[A-Za-z0-9]*+\s*+(.*?)```", re.DOTALL)


def read_output(text: str, declared: Any) -> Any:
    """The output in JSON form. A `StateError` says what the model has to mend."""
    if declared is str:
        return text
    text = text.strip()
    misfit = not_json = None
    # The widest fence comes too, for JSON whose strings hold fences of their own.
    widest = re.sub(r"^```[A-Za-z0-9]*", "", text[text.find("```") : text.rfind("```")])
    for candidate in (text, *_FENCED.findall(text), widest):
        try:
            return _fitted(msgspec.json.decode(candidate), declared)
        except (msgspec.DecodeError, RecursionError) as error:
            not_json = not_json or error
        except StateError as error:
            misfit = misfit or error
    if misfit is not None:
        raise misfit
    try:
        return _fitted(text, declared)  # a bare word, for an Enum or a Literal
    except StateError:
        raise StateError(f"The reply is not JSON ({not_json}).") from None


def _fitted(data: Any, declared: Any) -> Any:
    return to_json(from_json(data, declared, where="the reply"), declared, where="the reply")
