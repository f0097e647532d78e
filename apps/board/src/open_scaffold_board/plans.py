"""Reading a plan as models write them. A strict Markdown parser would stop at a blank line in the table."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from open_scaffold import InvalidInput
from open_scaffold_board.loose_fields import NOTHING
from open_scaffold_board.tasks import is_id, nearest

START = "<!-- MICROTASKS START -->"
END = "<!-- MICROTASKS END -->"
MAX_ROWS = 200
_MAX_ROW_ID_BYTES = 40
_COLUMNS = {"id": "ID", "desc": "Description", "file": "Files", "dep": "Depends"}
_MARKER = re.compile(r"<!--\s*micro[- _]?tasks[\s_:-]+(start|end)\s*-->", re.IGNORECASE)
_SECTION = re.compile(r"task\s+#?([^\s:]+)", re.IGNORECASE)
_FILES_LINE = re.compile(r"^(?:- )?\*\*files?(?::\*\*|\*\*:)(.*)", re.IGNORECASE | re.MULTILINE)


class MicroTask(msgspec.Struct, frozen=True):
    id: str
    description: str
    files: list[str]
    depends: list[str]
    section: str


class Plan(msgspec.Struct, frozen=True):
    analysis: str
    """All that comes before the table: the root cause and the code path."""
    tasks: list[MicroTask]


def has_table(text: str) -> bool:
    return any(_MARKER.fullmatch(line.strip()) for line in _lines(text))


def parse_plan(text: str) -> Plan:
    """Raises `InvalidInput` with a reason that the plan's writer can act on."""
    lines = _lines(text)
    start, end = _markers(lines)
    rows = _rows(lines[start + 1 : end])
    ids = _ids(rows)
    sections = dict([*_sections(lines[:start]), *_sections(lines[end + 1 :])])
    tasks = []
    for (key, id), row in zip(ids.items(), rows, strict=True):
        section = sections.get(key) or sections.get(f"task-{key}")
        if section is None:
            raise InvalidInput(f"Row {id} has no section. Add one headed `### Task {id}: title`.")
        if not row["desc"]:
            raise InvalidInput(f"Row {id} has no description.")
        files = _paths(row["file"]) or _paths(",".join(_FILES_LINE.findall(section)))
        tasks.append(MicroTask(id, row["desc"], files, _dependencies(id, row["dep"], ids), section))
    try:
        graphlib.TopologicalSorter({task.id: task.depends for task in tasks}).prepare()
    except graphlib.CycleError as error:
        raise InvalidInput(f"The dependencies are circular: {' -> '.join(reversed(error.args[1]))}.") from error
    return Plan("\n".join(lines[:start]).strip(), tasks)


def _lines(text: str) -> list[str]:
    """A command's output may come in colour."""
    return re.sub(r"\x1b\[[0-9;]*m|\ufeff", "", text).splitlines()


def _markers(lines: Sequence[str]) -> tuple[int, int]:
    """The last table counts: a model that corrects itself writes it again."""
    marks = [(at, found[1].lower()) for at, line in enumerate(lines) if (found := _MARKER.fullmatch(line.strip()))]
    start = max((at for at, mark in marks if mark == "start"), default=None)
    if start is None:
        raise InvalidInput(f"The marker {START} is missing. Put it on a line of its own, before the table.")
    for end in (at for at, _ in marks if at > start):
        return start, end
    raise InvalidInput(f"The marker {END} is missing. Put it on a line of its own, after the table.")


def _rows(lines: Sequence[str]) -> list[dict[str, str]]:
    table = [line.strip() for line in lines if "|" in line and line.strip(" \t|:-")]
    if len(table) < 2:
        raise InvalidInput("The table has no rows. Give it a header, and a row for each micro-task.")
    if len(table) - 1 > MAX_ROWS:
        raise InvalidInput(f"The table has {len(table) - 1} rows, and the limit is {MAX_ROWS}. Make fewer tasks.")
    header = [_bare(cell).lower() or "id" for cell in _cells(table[0])]
    places = {}
    for key, name in _COLUMNS.items():
        places[key] = next((at for at, cell in enumerate(header) if cell.startswith(key)), -1)
        if places[key] < 0:
            raise InvalidInput(f"The table has no column {name}. Its header is | {' | '.join(_COLUMNS.values())} |.")
    rows = []
    for line in table[1:]:
        cells = _cells(line)
        if len(cells) != len(header):
            cells = _cells(re.sub(r"`[^`]*`", lambda code: re.sub(r"(?<!\\)\|", r"\\|", code[0]), line))
        if len(cells) != len(header):
            raise InvalidInput(
                f"A row has {len(cells)} cells, not {len(header)}. Write a | in a cell as \\|. The row: {line[:200]}"
            )
        rows.append({key: cells[at] for key, at in places.items()})
    return rows


def _cells(line: str) -> list[str]:
    inner = re.sub(r"^\||(?<!\\)\|$", "", line)
    return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", inner)]


def _bare(text: str) -> str:
    """A name without the emphasis and the word "Task" around it."""
    return re.sub(r"(?i)^task\s+#?", "", text.strip(" \t`*#[]()")).strip(" `*.")


def _ids(rows: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """The rows' ids, by their lower case."""
    ids: dict[str, str] = {}
    for id in (_bare(row["id"]) for row in rows):
        if not is_id(id) or len(id.encode()) > _MAX_ROW_ID_BYTES:
            raise InvalidInput(f"{id[:80]!r} cannot be a row's ID. Use a short name such as 1 or T1.")
        if id.lower() in ids:
            raise InvalidInput(f"Two rows have the ID {id}.")
        ids[id.lower()] = id
    return ids


def _paths(cell: str) -> list[str]:
    found = (
        quoted or plain for quoted, plain in re.findall(r"`([^`]+)`|([^`,;]+)", re.sub(r"(?i)<br ?/?>", ",", cell))
    )
    paths = (re.sub(r"(^|\s)\([^()]*\)$", "", path.strip()).strip() for path in found)
    return list(dict.fromkeys(path for path in paths if path.lower() not in NOTHING | {"and"}))


def _dependencies(id: str, cell: str, ids: Mapping[str, str]) -> list[str]:
    order = list(ids)
    found: list[str] = []
    for word in map(_bare, re.split(r"(?i)<br ?/?>|[\s,;&+]", cell)):
        ends = re.split("[-\N{EN DASH}]", word.lower())
        if word.lower() in ids:
            found.append(word.lower())
        elif len(ends) == 2 and all(end in ids for end in ends):
            first, last = sorted(map(order.index, ends))
            found += order[first : last + 1]
        elif word.lower() not in NOTHING | {"--", "and", "task", "tasks"}:
            hint = nearest(word, ids.values())
            raise InvalidInput(f"Row {id} depends on {word[:80]!r}, which is unknown: no row has that ID.{hint}")
    return [ids[key] for key in dict.fromkeys(found)]


def _sections(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each `Task` heading's id in lower case, and its text up to the next heading of its rank."""
    headings = list(_headings(lines))
    open_section: tuple[int, int, str] | None = None
    for at, level, title in [*headings, (len(lines), 0, "")]:
        named = _SECTION.match(title.strip("*` "))
        if open_section and (level <= open_section[1] or (named and ":" in title)):
            yield open_section[2], "\n".join(lines[open_section[0] : at]).strip()
            open_section = None
        if named and not open_section:
            open_section = at, level, _bare(named[1]).lower()


def _headings(lines: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    fence = ""
    for at, line in enumerate(map(str.strip, lines)):
        if fence:
            fence = "" if line.startswith(fence) and not line.strip(fence[0]) else fence
        elif opening := re.fullmatch(r"(```+|~~~+)[^`]*", line):
            fence = opening[1]
        elif heading := re.match(r"(#{1,6})\s+(.*)", line):
            yield at, len(heading[1]), heading[2]
