"""Reading a task from Markdown."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from open_scaffold import InvalidInput
from open_scaffold_board.tasks import ID_RULE, IMPLEMENT, Task, is_branch, is_id, nearest
from open_scaffold_workspace import parse_yaml, read_text

T = TypeVar("T")

FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
NOTHING = frozenset({"", "-", "\N{EN DASH}", "\N{EM DASH}", "none", "null", "n/a"})
_FIELDS = ("id", "title", "priority", "complexity", "role", "branch", "skip_pr", "blocked_by")
_PRIORITIES = {f"{prefix}{level}": f"P{level}" for prefix in ("p", "") for level in range(4)}
_SIZES = {"xs": "low", "s": "low", "m": "medium", "l": "high", "xl": "high"}
_COMPLEXITIES = {name: name for name in _SIZES.values()} | _SIZES
_MAX_TITLE = 200
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD_LINE = re.compile(r"(?:\*\*)?([A-Za-z][\w-]*(?: [A-Za-z]+)?)(?:\*\*)? ?:(?:\*\*)?(.*)")


def read_task(path: Path) -> Task:
    text = read_text(path)
    if not text.strip():
        raise InvalidInput(f"{path}: the file is empty. Describe the task in it.")
    fields, body = _front_matter(text, path)
    try:
        first_line = _leading_fields(body, fields)
        return _task(fields, path.stem, first_line, text.strip())
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from error


def title_of(line: str) -> str:
    return " ".join(line.split())[:_MAX_TITLE]


def _front_matter(text: str, path: Path) -> tuple[dict[str, Any], str]:
    found = _FRONT_MATTER.match(text)
    if found is None:
        if text.lstrip().partition("\n")[0].strip() == "---":
            raise InvalidInput(f"{path}: the front matter never ends. Close it with a line of ---.")
        return {}, text
    # The padding keeps the line numbers in errors true.
    fields = parse_yaml("\n" * text.count("\n", 0, found.start(1)) + found[1], str(path)) or {}
    if not isinstance(fields, dict):
        raise InvalidInput(f"{path}: the front matter must be lines of `key: value`.")
    return fields, text[found.end() :]


def _leading_fields(body: str, fields: dict[str, Any]) -> str:
    """Add the `KEY: value` lines, which may follow one heading. Gives that heading, or else the first other line."""
    heading = name = ""
    for line in filter(None, map(str.strip, body.split("\n"))):
        if line.startswith("#") and not heading:
            heading, name = line.lstrip("# ") or "#", ""
        elif line.startswith("- ") and name == "blocked_by" and isinstance(fields[name], list):
            fields[name].append(line[2:])
        elif found := _FIELD_LINE.fullmatch(line):
            name, value = re.sub("[- ]", "_", found[1].lower()), found[2].strip()
            if name in fields and name in _FIELDS:
                raise ValueError(f"{name.upper()} is given twice. Remove one.")
            fields[name] = value or []
        else:
            return heading or line
    return heading


def _task(fields: Mapping[str, Any], stem: str, first_line: str, text: str) -> Task:
    for name in fields.keys() - _FIELDS:
        # Other keys are the writer's own, but a misspelt field would silently take its default.
        if hint := nearest(name, _FIELDS, cutoff=0.85):
            raise ValueError(f"there is no field {name!r}.{hint}")
    id = _text(fields, "id") or re.sub(r"[^\w.-]+", "-", unicodedata.normalize("NFC", stem)).strip("-._")
    if not is_id(id):
        raise ValueError(f"{id[:120]!r} cannot be an id. Add a line `id: NAME`, with {ID_RULE}.")
    branch = _text(fields, "branch") or "main"
    if not is_branch(branch):
        raise ValueError(f"BRANCH is {branch[:120]!r}, which git does not allow as a branch's name.")
    role = _text(fields, "role").lower() or IMPLEMENT
    if not is_id(role):
        raise ValueError(f"ROLE is {role[:120]!r}. Use one word, such as {IMPLEMENT}.")
    return Task(
        id=id,
        title=title_of(_text(fields, "title") or first_line or id),
        priority=_choice(fields, "priority", _PRIORITIES, "p2", "P0, P1, P2 or P3"),
        complexity=_choice(fields, "complexity", _COMPLEXITIES, "medium", "low, medium, high, or S, M, L, XL"),
        role=role,
        branch=branch,
        skip_pr=_choice(fields, "skip_pr", FLAGS, "false", "true or false"),
        blocked_by=_blockers(fields.get("blocked_by", [])),
        text=text,
    )


def _text(fields: Mapping[str, Any], name: str) -> str:
    value = fields.get(name) or ""
    if not isinstance(value, str):
        raise ValueError(f"{name.upper()} takes one value, not a list or a mapping.")
    return value.strip() if name == "title" else value.strip().strip("\"'`")


def _choice(fields: Mapping[str, Any], name: str, choices: Mapping[str, T], default: str, wording: str) -> T:
    value = _text(fields, name) or default
    if value.lower() not in choices:
        raise ValueError(f"{name.upper()} is {value[:120]!r}. Use {wording}.")
    return choices[value.lower()]


def _blockers(value: object) -> tuple[str, ...]:
    items: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | None) for item in items):
        raise ValueError("BLOCKED_BY takes an id or a list of ids.")
    words = re.split(r"[\s,;\[\]\"'`]+", " ".join(filter(None, items)))
    ids = tuple(dict.fromkeys(word for word in words if word.lower() not in NOTHING))
    for wrong in (id for id in ids if not is_id(id)):
        raise ValueError(f"BLOCKED_BY has {wrong[:120]!r}, which cannot be an id. An id has {ID_RULE}.")
    return ids
