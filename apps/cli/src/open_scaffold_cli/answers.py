"""Typed words as the answer to a question. Whether that answer fits is for the runtime to say."""

from __future__ import annotations

import json
import re
from typing import Any

from open_scaffold import Approve, Deny, InputRequest, InvalidAnswer
from open_scaffold_cli.files import parse_json
from open_scaffold_cli.text import brief

_VERDICTS = dict.fromkeys(("y", "yes", "true", "approve"), True) | dict.fromkeys(("n", "no", "false", "deny"), False)


def read_answer(request: InputRequest, text: str) -> Any:
    match request.type:
        case "approval":
            return _decision(text) if is_for_tool(request) else yes_or_no(text)
        case "choice":
            return option(request.options or [], text)
        case "form":
            answer = parse_json(text, "The answer to a form")
            return request.data | answer if isinstance(request.data, dict) and isinstance(answer, dict) else answer
    return text


def is_for_tool(request: InputRequest) -> bool:
    return request.type == "approval" and request.schema is not None


def yes_or_no(text: str) -> bool:
    if (verdict := _VERDICTS.get(text.strip().lower())) is None:
        raise InvalidAnswer(f"Answer yes or no, not {brief(text, 40)!r}.")
    return verdict


def option(options: list[Any], text: str) -> Any:
    """The option that is spelt so, or else spelt so in another case, or else has that number."""
    text, labels = text.strip(), [label(each) for each in options]
    numbers = [str(index + 1) for index in range(len(options))] if is_numbered(options) else []
    for spellings, wanted in ((labels, text), ([each.casefold() for each in labels], text.casefold()), (numbers, text)):
        if wanted in spellings:
            return options[spellings.index(wanted)]
    if text.startswith(("{", "[", '"')) and (value := parse_json(text, "The answer")) in options:
        return value
    raise InvalidAnswer(f"{brief(text, 40)!r} is not an option. Choose from: {brief(', '.join(labels), 300)}.")


def label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_numbered(options: list[Any]) -> bool:
    """Where an option is itself a number, "2" could mean two things."""
    return not any(label(each).isdigit() for each in options)


def _decision(text: str) -> Any:
    if text.lstrip().startswith("{"):
        return Approve(arguments=parse_json(text, "The tool's arguments"))
    if refusal := re.fullmatch(r"\s*(?:no?|deny)\s*[:,]\s*(\S.*)", text, re.IGNORECASE | re.DOTALL):
        return Deny(refusal[1].strip())
    try:
        return yes_or_no(text)
    except InvalidAnswer:
        raise InvalidAnswer("Answer yes, no, 'no: REASON', or changed arguments as a JSON object.") from None
