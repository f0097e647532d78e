"""Reading a task from Markdown."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from open_scaffold import InvalidInput
from open_scaffold_board.loose_fields import (
    FIELDS,
    NOTHING,
    Candidate,
    field_named,
    find_candidates,
    list_item,
    read_loose_fields,
)
from open_scaffold_board.tasks import ID_RULE, IMPLEMENT, MAIN, Task, is_branch, is_id, nearest
from open_scaffold_workspace import parse_fields, read_text

T = TypeVar("T")

FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_PRIORITIES = {f"{prefix}{level}": f"P{level}" for prefix in ("p", "") for level in range(4)}
_SIZES = {"xs": "low", "s": "low", "m": "medium", "l": "high", "xl": "high"}
_COMPLEXITIES = {name: name for name in _SIZES.values()} | _SIZES
_MAX_TITLE = 200
_MAX_DOUBTS = 10
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD_LINE = re.compile(r"(?:\*\*)?([A-Za-z][\w-]*(?: [A-Za-z]+)?)(?:\*\*)? ?:(?:\*\*)?(.*)")


def read_task(path: Path, warn: Callable[[str], None] = lambda _: None, default_branch: str = MAIN) -> Task:
    """`warn` is told of each line that looks like a field, and was not read as one."""
    text = read_text(path)
    if not text.strip():
        raise InvalidInput(f"{path}: the file is empty. Describe the task in it.")
    try:
        fields, first_line, doubts = _read_fields(text, str(path))
        task = _task(fields, path.stem, first_line, text.strip(), default_branch)
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from error
    for doubt in doubts[:_MAX_DOUBTS]:
        warn(f"{path}, {doubt}")
    if len(doubts) > _MAX_DOUBTS:
        warn(f"{path}: {len(doubts) - _MAX_DOUBTS} more lines look like fields, and were not read.")
    return task


def names_a_branch(text: str) -> bool:
    """Whether a stored task's text gives BRANCH. If the text cannot be read, its stored branch is not questioned."""
    try:
        return bool(_read_fields(text, "")[0].get("branch"))
    except (InvalidInput, ValueError):
        return True


def title_of(line: str) -> str:
    return " ".join(line.split())[:_MAX_TITLE]


def _read_fields(text: str, source: str) -> tuple[dict[str, Any], str, list[str]]:
    """Front matter and leading lines are fields by their place, so a fault in them is an error. Others may be prose."""
    fields, body = _front_matter(text, source)
    doubts = []
    for key in [key for key in fields if key not in FIELDS]:
        candidate = Candidate(0, key, fields[key], in_header=True)
        doubts += [f"front matter: {doubt}" for _, doubt in read_loose_fields([candidate], fields, _meaning)]
    lines = body.split("\n")
    first_line, read = _leading_fields(lines, fields)
    for name in fields.keys() - FIELDS:
        # Other keys are the writer's own, but a misspelt field would silently take its default.
        if field_named(name) is None and (hint := nearest(name, FIELDS, cutoff=0.85)):
            raise ValueError(f"there is no field {name!r}.{hint}")
    candidates, opening = find_candidates(lines, read)
    lines_before = text.count("\n") - body.count("\n")
    found = read_loose_fields(candidates, fields, _meaning)
    doubts += [f"line {lines_before + index + 1}: {doubt}" for index, doubt in found]
    return fields, opening or first_line, doubts


def _meaning(name: str, value: object) -> object:
    """What a field's value comes to. Raises ValueError if it cannot have that value."""
    return getattr(_task({name: value}, "id", "", "", MAIN), name)


def _front_matter(text: str, path: str) -> tuple[dict[str, Any], str]:
    found = _FRONT_MATTER.match(text)
    if found is None:
        if text.lstrip().partition("\n")[0].strip() == "---":
            raise InvalidInput(f"{path}: the front matter never ends. Close it with a line of ---.")
        return {}, text
    # The padding keeps the line numbers in errors true.
    fields = parse_fields("\n" * text.count("\n", 0, found.start(1)) + found[1], path) or {}
    if not isinstance(fields, dict):
        raise InvalidInput(f"{path}: the front matter must be lines of `key: value`.")
    return fields, text[found.end() :]


def _leading_fields(lines: list[str], fields: dict[str, Any]) -> tuple[str, set[int]]:
    """Add the `KEY: value` lines, which may follow one heading.

    Gives that heading, or else the first other line, and the indexes of the lines that gave a field.
    """
    heading, name, read = "", "", set[int]()
    for index, line in enumerate(map(str.strip, lines)):
        if not line:
            continue
        if line.startswith("#") and not heading:
            heading, name = line.lstrip("# ") or "#", ""
        elif name == "blocked_by" and isinstance(fields[name], list) and line.startswith("- ") and list_item(line):
            fields[name].append(line[2:])
        elif found := _FIELD_LINE.fullmatch(line):
            name, value = re.sub("[- ]", "_", found[1].lower()), found[2].strip()
            if name in fields and name in FIELDS:
                raise ValueError(f"{name.upper()} is given twice. Remove one.")
            fields[name] = value or []
        else:
            return heading or line, read
        if name in FIELDS and fields[name]:
            read.add(index)
    return heading, read


def _task(fields: Mapping[str, Any], stem: str, first_line: str, text: str, default_branch: str) -> Task:
    id = _text(fields, "id") or re.sub(r"[^\w.-]+", "-", unicodedata.normalize("NFC", stem)).strip("-._")
    if not is_id(id):
        raise ValueError(f"{id[:120]!r} cannot be an id. Add a line `id: NAME`, with {ID_RULE}.")
    branch = _text(fields, "branch") or default_branch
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
    ids = tuple(dict.fromkeys(word for word in words if word.lower() not in {*NOTHING, "and", "&"}))
    for wrong in (id for id in ids if not is_id(id)):
        raise ValueError(f"BLOCKED_BY has {wrong[:120]!r}, which cannot be an id. An id has {ID_RULE}.")
    return ids
