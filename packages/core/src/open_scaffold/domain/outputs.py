"""Reading a typed output from a model's text."""

import json
import re
from typing import Any

import msgspec

from open_scaffold.domain.errors import StateError
from open_scaffold.domain.state import from_json
from open_scaffold.domain.text import storable
from open_scaffold.domain.values import store_value

REPAIR_REQUEST = "Reply again, with only JSON that fits the schema."
"""Ends the message that sends a misfit output back."""

# Possessive, or a fence that is never closed takes quadratic time.
_FENCED = re.compile(r"```[A-Za-z0-9]*+\s*+(.*?)```", re.DOTALL)
# The opening tag may be missing, as some chat templates put it into the prompt.
_THOUGHT = re.compile(r".*?</(?:think|thinking|reasoning)>", re.DOTALL | re.IGNORECASE)
_BRACKET = re.compile(r"[{\[]")
_SURELY_JSON = re.compile(r"""[{\[]\s*+["'{\[\d]""")
_MOST_BRACKETS = 100


def read_output(text: str, declared: Any) -> tuple[Any, Any]:
    """The output in JSON form, and its shape. A `StateError` says what the model has to mend."""
    if declared is str:
        return text, None
    answer = _without_thought(text.strip())
    misfit = not_json = None
    # The widest fence comes too, for JSON whose strings hold fences of their own.
    widest = re.sub(r"^```[A-Za-z0-9]*", "", answer[answer.find("```") : answer.rfind("```")])
    for candidate in dict.fromkeys(map(str.strip, (answer, *_FENCED.findall(answer), widest))):
        try:
            return _fitted(msgspec.json.decode(candidate), declared)
        except (msgspec.DecodeError, RecursionError) as error:
            not_json = not_json or error
        except StateError as error:
            misfit = misfit or error
    if misfit is not None:
        raise misfit
    if len(in_prose := list(dict.fromkeys(_json_in_prose(answer)))) == 1:  # of several, none is surely the answer
        return read_output(in_prose[0], declared)
    try:
        return _fitted(answer, declared)  # a bare word, for an Enum or a Literal
    except StateError:
        raise StateError(f"The reply is not JSON ({not_json}).") from None


def _without_thought(text: str) -> str:
    """Reasoning that a model put before its answer may hold drafts, which must not be taken for the answer."""
    thought = None if text.startswith(("{", "[", '"', "```")) else _THOUGHT.match(text)
    return text[thought.end() :].strip() if thought else text


def _json_in_prose(text: str) -> list[str]:
    """The outermost JSON objects and arrays. Broken JSON gives none, or a piece of it could pass for the whole."""
    found: list[str] = []
    position = 0
    for _attempt in range(_MOST_BRACKETS):
        if (bracket := _BRACKET.search(text, position)) is None:
            return found
        try:
            _, position = json.JSONDecoder().raw_decode(text, bracket.start())
            msgspec.json.decode(candidate := text[bracket.start() : position])  # `json` alone would let NaN pass
            found.append(candidate)
        except (ValueError, RecursionError, msgspec.DecodeError):
            if _SURELY_JSON.match(text, bracket.start()):
                break
            position = bracket.end()
    return []


def _fitted(data: Any, declared: Any) -> tuple[Any, Any]:
    value = from_json(data, declared, where="the reply", lenient=True)
    return store_value(value, declared, (), "the reply", is_valid=True)


def partial_output(text: str) -> Any:
    """The JSON value of a typed reply so far, from the text that has been streamed. It is None until one has begun.

    An unfinished string is included as far as it goes. Nothing is validated.
    """
    import jiter  # Only a program that shows unfinished output needs it.

    answer = _without_thought(text.lstrip())
    if answer.lower().startswith(("<think", "<reasoning")) or (bracket := _BRACKET.search(answer)) is None:
        return None
    try:
        return jiter.from_json(storable(answer[bracket.start() :]).encode(), partial_mode="trailing-strings")
    except ValueError:
        return None
