"""Fields as people write them: in bullets, tables and sections, after the description, or under another name.

The same words can be prose, so each is read only where it can mean nothing else. The others are reported.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from open_scaffold_board.tasks import is_id

FIELDS = ("id", "title", "priority", "complexity", "role", "branch", "skip_pr", "blocked_by")
NOTHING = frozenset({"", "-", "\N{EN DASH}", "\N{EM DASH}", "none", "null", "n/a", "nothing"})

_NAMES = (
    {name.replace("_", ""): name for name in FIELDS}
    | dict.fromkeys(
        ("dependson", "dependupon", "dependsupon", "depends", "blockedon", "blocker", "blockers"), "blocked_by"
    )
    | dict.fromkeys(("basebranch", "targetbranch"), "branch")
)
_LOOSE_NAMES = dict.fromkeys(("dependencies", "dependency", "deps", "prerequisites"), "blocked_by")
"""These also list packages and tools, so they name tasks only among other fields."""
_HINTS = frozenset({"requires", "needs", "after", "waitsfor", "waitingon", "blocked"})
"""These may or may not mean BLOCKED_BY, wherever they stand."""
_ALSO_PROSE = ("id", "title", "role", "branch")
"""Almost any word is a valid value of these, and a bug report has such lines too."""

_MAX_LINE = 2000
_MARKERS = re.compile(r"(?:(?:[-*+\N{BULLET}]|\d+[.)])\s+)?(?:\[[ xX]\]\s+)?")
_KEY = r"[*_`]*(?P<key>[A-Za-z][A-Za-z_-]*?(?: [A-Za-z]+)?)[*_`]*"
_PAIR = re.compile(rf"{_KEY}(?: ?[:\N{{FULLWIDTH COLON}}]|(?<=[A-Z]{{2}}) ?=)(?:[*_]+(?=\s|$)|\*\*)?(?P<value>.*)")
_ROW = re.compile(rf"\| ?{_KEY}:?\** ?\|(?P<value>[^|]*)\|?")
_ALONE = re.compile(rf"{_KEY}(?P<value>)")
_SENTENCE = re.compile(r"(?i)\b(?:blocked by|(?:^|this |this task |it )depends on) \S")


@dataclass
class Candidate:
    """A line that has the form of a field."""

    index: int
    key: str
    value: object
    in_header: bool = False
    is_quoted: bool = False
    block: int = 0
    """Lines that follow one another with no other text between them have the same number."""


def field_named(key: str) -> str | None:
    return (_NAMES | _LOOSE_NAMES).get(_letters(key))


def list_item(line: str) -> str | None:
    """The text of a bullet, unless that is a field of its own."""
    markers = _MARKERS.match(line)
    text = line[markers.end() :] if markers and markers.end() else None
    return None if text is None or ((pair := _PAIR.fullmatch(text)) and field_named(pair["key"])) else text


def find_candidates(lines: list[str], read: Collection[int]) -> tuple[list[Candidate], str]:
    """All but the lines in `read`. Also gives the heading, or else the first line, that comes after any fields."""
    found: list[Candidate] = []
    opening, in_header, is_section, block = "", True, False, 0
    awaiting: Candidate | None = None
    for index, line, is_quoted in _prose(lines):
        if index in read:
            awaiting = None
            continue
        if awaiting and isinstance(awaiting.value, list):
            # A list may follow a key with no value, and a heading may have its value on the next line.
            is_value = is_section and not awaiting.value and not line.startswith(("#", "|")) and not _pair(line)
            if item := list_item(line) or (is_value and line):
                awaiting.value.append(item)
                continue
        awaiting, is_section = None, line.startswith("#")
        is_title = is_section and in_header and not opening
        if not is_title and (pair := _pair(line)):
            in_header = in_header and not is_section
            value = pair["value"].strip() or []
            found.append(Candidate(index, pair["key"], value, in_header and not is_quoted, is_quoted, block))
            awaiting = found[-1] if is_section or field_named(pair["key"]) == "blocked_by" else None
        elif not re.fullmatch(r"[-=|: ]+", line):
            in_header, block = is_title, block + 1
            opening = opening or (line.lstrip("# ") if is_title else line)
            if _SENTENCE.search(line) or (line.startswith("|") and sum(map(_is_field, line.split("|"))) > 1):
                found.append(Candidate(index, "", line))
    return found, opening


def read_loose_fields(
    candidates: list[Candidate], fields: dict[str, Any], meaning: Callable[[str, object], object]
) -> list[tuple[int, str]]:
    """Add to `fields` what is unambiguous. Gives the index of each other line that looks like a field, and why."""
    doubts, given = [], {name for name in FIELDS if fields.get(name)}
    among_fields = {each.block for each in candidates if _is_plainly_a_field(each, meaning)}
    for each in candidates:
        name, letters = field_named(each.key), _letters(each.key)
        is_sure = each.in_header or each.key.isupper() or each.block in among_fields
        doubt = None
        if not each.key:
            doubt = "If it gives a field, such as BLOCKED_BY, put that in a `KEY: value` line at the top."
        elif name is None:
            doubt = _doubt_of_unknown_key(each)
        elif not each.value or (name == "title" and (name in given or not each.in_header)):
            continue
        elif name == "blocked_by":
            ids = _ids(each)
            if ids is None or (ids and (each.is_quoted or (letters in _LOOSE_NAMES and not is_sure))):
                doubt = "If it names tasks to wait for, put `BLOCKED_BY: ID, ID` at the top."
            else:
                earlier = fields.get(name) or []
                fields[name] = [*(earlier if isinstance(earlier, list) else [earlier]), *ids]
        elif each.is_quoted or (name in _ALSO_PROSE and not is_sure):
            doubt = f"If it is the task's {name.upper()}, move it to the top."
        else:
            doubt = _read_value(name, _scalar(each.value), fields, given, meaning)
        if doubt:
            shown = f"{each.key}: {_scalar(each.value)}" if each.key else str(each.value)
            doubts.append((each.index, f"{shown[:80]!r} was not read as a field. {doubt}"))
    return doubts


def _read_value(
    name: str, value: str, fields: dict[str, Any], given: set[str], meaning: Callable[[str, object], object]
) -> str | None:
    """The first value stands. Gives the reason if this one differs from it, or is not valid."""
    try:
        meant = meaning(name, value)
    except ValueError as error:
        return str(error)
    if name not in given:
        given.add(name)
        fields[name] = value
    elif meant != meaning(name, fields[name]):
        return f"{name.upper()} is already {fields[name]!r}."
    return None


def _doubt_of_unknown_key(candidate: Candidate) -> str | None:
    letters = _letters(candidate.key)
    if letters == "blocks" and _ids(candidate):
        return "Give BLOCKED_BY in the task that has to wait."
    if letters in _HINTS and _ids(candidate):
        return "If it names tasks to wait for, put `BLOCKED_BY: ID, ID` at the top."
    close = difflib.get_close_matches(letters, _NAMES, 1, 0.85)
    return f"Did you mean {_NAMES[close[0]].upper()}?" if close else None


def _is_plainly_a_field(candidate: Candidate, meaning: Callable[[str, object], object]) -> bool:
    name = _NAMES.get(_letters(candidate.key))
    if name is None or name in _ALSO_PROSE or candidate.is_quoted or not candidate.value:
        return False
    if name == "blocked_by":
        return _ids(candidate) is not None
    return _read_value(name, _scalar(candidate.value), {}, set(), meaning) is None


def _ids(candidate: Candidate) -> list[str] | None:
    """None unless the value is plainly a list of ids. Spaces alone part them only after a key such as DEPENDS_ON."""
    items: list[Any] = candidate.value if isinstance(candidate.value, list) else [candidate.value]
    if not all(isinstance(item, str) for item in items):
        return None
    text = re.sub(r"\[([^\[\]]*)\]\([^()]*\)", r"\1", ",".join(items))  # a link stands for its text
    text = re.sub(r" \([^()]*\)", "", text)
    separator = r"[,;&]| and " + ("| " if "_" in candidate.key and isinstance(candidate.value, str) else "")
    words = [word.strip(" \"'`*[]").removesuffix(".").strip("`*") for word in re.split(separator, text)]
    ids = [word.removesuffix(".md") for word in words if word.lower() not in NOTHING]
    return ids if all(map(is_id, ids)) else None


def _prose(lines: list[str]) -> Iterator[tuple[int, str, bool]]:
    """Each line with text outside fenced code, and whether it is quoted, indented as code, or in a comment."""
    fence, in_comment = "", False
    for index, raw in enumerate(lines):
        line = " ".join(raw[:_MAX_LINE].split())
        if fence:
            fence = "" if line.startswith(fence) and not line.strip(fence[0]) else fence
        elif opened := re.match(r"`{3,}(?!.*`)|~{3,}", line):
            fence = opened[0]
        elif line:
            in_comment = in_comment or line.startswith("<!--")
            is_code = raw.startswith(("    ", "\t")) and not line.startswith(("- ", "* ", "+ "))
            if text := re.sub(r"^(> ?|<!-- ?)+|<!--.*|-->$", "", line).strip():
                yield index, text, in_comment or is_code or line.startswith(">")
            in_comment = in_comment and "-->" not in line


def _pair(line: str) -> re.Match[str] | None:
    if line.startswith("#"):
        heading = line.lstrip("# ")
        found = _PAIR.fullmatch(heading) or _ALONE.fullmatch(heading)
        return found if found and field_named(found["key"]) else None
    return _ROW.fullmatch(line) or _PAIR.fullmatch(_MARKERS.sub("", line, count=1))


def _is_field(cell: str) -> bool:
    return _letters(cell) in _NAMES


def _scalar(value: object) -> str:
    return (", ".join(map(str, value)) if isinstance(value, list) else str(value)).strip("*` ")


def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())
