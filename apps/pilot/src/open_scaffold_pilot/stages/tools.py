"""The tools that agents read and edit with. Every edit passes the guards, and is applied once."""

from __future__ import annotations

import codecs
import sqlite3
import weakref
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NoReturn

import anyio
import anyio.to_thread

from open_scaffold import Tool, context, tool
from open_scaffold_pilot.errors import Refused
from open_scaffold_pilot.guards.scope import Scope, path_problem, tidy
from open_scaffold_pilot.guards.verification import verify_edit
from open_scaffold_pilot.knowledge.index import Definition
from open_scaffold_pilot.knowledge.parsing import MAX_FILE_BYTES
from open_scaffold_pilot.overlays import Edits, Overlay, load_contents, save_contents
from open_scaffold_pilot.project import Project, open_project
from open_scaffold_pilot.stages.assignments import TaskRun
from open_scaffold_pilot.stages.common import Stage
from open_scaffold_pilot.words import clipped, hint
from open_scaffold_workspace import listed

_PAGE_CHARACTERS = 24_000
_MOST_MATCHES = 100


class _Turns:
    """The edits that a model asks for at once are made one by one."""

    def __init__(self) -> None:
        self.lock = anyio.Lock()


_turns: weakref.WeakValueDictionary[str, _Turns] = weakref.WeakValueDictionary()


async def current_tree(state: Stage) -> Overlay:
    """For a task, with the edits of the tasks before it and its own."""
    project = await open_project(state.root)
    edits = {**state.base, **await own_edits(project, state)} if isinstance(state, TaskRun) else {}
    with project.stores.reading() as db:
        contents = load_contents(db, edits)
    return Overlay(project, await project.index(), contents)


def workspace_of(task: TaskRun) -> str:
    return f"{task.key} in {context().session_id}"


async def own_edits(project: Project, task: TaskRun) -> Edits:
    """A fork has those that its log shows as finished, and none that the original made later."""
    call, inherited = context(), {}
    if task.session != call.session_id:
        events = await call.sessions.events(call.session_id)
        finished = {event.payload.call for event in events if event.name == "tool:result"}
        made = (event.payload for event in events if event.name == "task:edited")
        inherited = {each.data["path"]: each.data["digest"] for each in made if each.call in finished}
    with project.stores.reading() as db:
        rows = db.execute("SELECT path, digest FROM edits WHERE workspace = ? ORDER BY rowid", [workspace_of(task)])
        return inherited | dict(rows)


@tool
async def read_file(path: str, line: int = 1, last_line: int | None = None) -> str:
    """Read a text file of the project. Each line comes after its number and a tab, which are not part of the file.

    Args:
        path: From the project's root.
        line: The first line to read.
        last_line: The last line to read. Leave it out to read on to the end.
    """
    lines, first = _lines(_text(await current_tree(context().state), path)), max(line, 1)
    if not lines:
        return "[The file is empty.]"
    last = len(lines) if last_line is None else min(last_line, len(lines))
    if first > last:
        raise Refused(f"No line is in that range: {path} has the lines 1 to {len(lines)}.")
    page: list[str] = []
    room = _PAGE_CHARACTERS
    for number in range(first, last + 1):
        shown = f"{number}\t{clipped(lines[number - 1], _PAGE_CHARACTERS)}"
        room -= len(shown) + 1
        if room < 0 and page:
            return "\n".join([*page, f"[The file has {len(lines)} lines. Go on with line={number}.]"])
        page.append(shown)
    return "\n".join(page + [f"[The file has {len(lines)} lines.]"] * (last < len(lines)))


@tool
async def search(text: str = "", under: str = "") -> str:
    """Find the lines that hold some text. With no text, list files.

    Args:
        text: Exact text, not a pattern.
        under: Only files whose path starts with this.
    """
    tree = await current_tree(context().state)
    paths = [path for path in tree.paths if path.startswith(tidy(under).removesuffix("."))]

    def matches() -> Iterable[str]:
        for path in paths:
            if (data := tree.read(path)) and text.encode() in data and b"\0" not in data:
                lines = enumerate(_lines(data.decode(errors="replace")), 1)
                yield from (f"{path}:{number}: {line.strip()[:200]}" for number, line in lines if text in line)

    found = await anyio.to_thread.run_sync(lambda: list(islice(matches() if text else paths, _MOST_MATCHES + 1)))
    more = ["[There are more. Narrow the search.]"] * (len(found) > _MOST_MATCHES)
    return "\n".join(found[:_MOST_MATCHES] + more) or "Nothing was found."


@tool
async def find_symbol(name: str) -> str:
    """Find where a function, class or Class.method is defined, its signature, and the files that import it."""
    tree = await current_tree(context().state)
    if not tree.index.is_complete:
        tree = Overlay(tree.project, await tree.project.update_index(), tree.contents)
    found = [each for each in tree.index.find(name) if each.path not in tree.contents]
    for path in tree.contents:
        symbols = facts.symbols if (facts := tree.facts(path)) else []
        found += [Definition(path, each) for each in symbols if f".{each.name}".endswith(f".{name}")]
    if not found:
        return f"There is no symbol {name!r}.{hint(name, await anyio.to_thread.run_sync(tree.index.nearest, name))}"
    users = await anyio.to_thread.run_sync(lambda: tree.index.users)
    return "\n".join(f"{each}\n  used by: {listed(users.get(each.path, [])) or 'no file'}" for each in found[:20])


@tool
async def edit_file(path: str, old: str, new: str) -> str:
    """Replace one passage of a file. Define a name before you use it: each edit is checked by itself.

    Args:
        path: From the project's root.
        old: Text that occurs exactly once in the file, without line numbers.
        new: What takes its place.
    """

    def edited(tree: Overlay) -> bytes:
        text, wanted = _text(tree, path), old.replace("\r\n", "\n")
        text = text.replace("\r\n", "\n") if _is_crlf(text) or wanted not in text else text
        if not wanted or text.count(wanted) != 1:
            fault = "occurs more than once; give more of it" if wanted in text else "is not there; read the file again"
            raise Refused(f"{path} was not changed: the old text {fault}.")
        return _encoded(text.replace(wanted, new), tree.read(tidy(path)))

    return await _edit(path, edited)


@tool
async def write_file(path: str, content: str) -> str:
    """Create a file, or replace all of one."""
    return await _edit(path, lambda tree: _encoded(content, tree.read(tidy(path))))


@tool
async def delete_file(path: str) -> str:
    """Delete a file."""

    def deleted(tree: Overlay) -> None:
        if tidy(path) not in tree.paths:
            raise _no_file(tree, path)

    return await _edit(path, deleted)


READING = [read_file, search, find_symbol]
TOOLS = {each.name: each for each in (*READING, edit_file, write_file, delete_file)}


def reading_tools(state: Stage, _item: object = None) -> list[Tool]:
    return [] if state.uses_claude_code else READING


def scope_problem(project: Project, task: TaskRun, path: str) -> str | None:
    if problem := Scope(project.root, task.goal.globs).problem(path):
        return problem
    if tidy(path) not in (own := task.assignment.task.paths):
        return f"{path!r} is not among the files of this task, which are: {listed(own, 20)}."
    return None


def report_refusal(db: sqlite3.Connection, key: str, task: TaskRun, guard: str, reason: str) -> None:
    row = (key, task.mission, task.round, task.assignment.task.id, workspace_of(task), guard, reason)
    db.execute("REPLACE INTO violations VALUES (?, ?, ?, ?, ?, ?, ?)", row)


async def _edit(given: str, produce: Callable[[Overlay], bytes | None]) -> str:
    call = context()
    task: TaskRun = call.state
    turns = _turns.setdefault(workspace_of(task), _Turns())
    async with turns.lock:
        tree = await current_tree(task)
        digest, warnings = await anyio.to_thread.run_sync(_guarded_edit, tree, task, call.key, given, produce)
    call.emit("task:edited", {"task": task.assignment.task.id, "path": tidy(given), "digest": digest})
    doubts = [f"Warning: {warning}" for warning in warnings[:20]]
    advice = ["These may be false alarms. Correct those that are mistakes; the project's checks decide."] * bool(doubts)
    return "\n".join([f"Done: {tidy(given)}", *doubts, *advice])


def _guarded_edit(
    tree: Overlay, task: TaskRun, key: str, given: str, produce: Callable[[Overlay], bytes | None]
) -> tuple[str | None, list[str]]:
    """Gives the digest of the file's new content, and the warnings."""
    stores, emit, path = tree.project.stores, context().emit, tidy(given)
    about = {"task": task.assignment.task.id, "path": given}

    def refuse(guard: str, reason: str) -> NoReturn:
        with stores.transaction() as db:
            report_refusal(db, key, task, guard, reason)
        raise Refused(f"Refused by the {guard} guard, so nothing was changed. {reason}")

    with stores.reading() as db:
        # The call may have been made already, just before a crash kept its result from the log.
        made = db.execute("SELECT path, digest FROM edits WHERE workspace = ? AND key = ?", (workspace_of(task), key))
        earlier: Edits = dict(made)
    if earlier:
        return earlier[path], []
    if problem := scope_problem(tree.project, task, given):
        emit("scope:violation", {**about, "reason": problem})
        refuse("scope", problem)
    emit("scope:check", {**about, "ok": True})
    data = produce(tree)
    if len(data or b"") > MAX_FILE_BYTES or (path in tree.paths and tree.read(path) is None):
        raise Refused(f"{path} was not changed: a file may have at most {MAX_FILE_BYTES:,} bytes.")
    verdict = verify_edit(path, tree, tree.under({path: data}))
    emit("verification:check", {**about, **verdict.as_event()})
    if verdict.problems:
        refuse("verification", "\n".join(verdict.problems[:20]))
    with stores.transaction() as db:
        digest = save_contents(db, {path: data})[path]
        db.execute("INSERT INTO edits VALUES (?, ?, ?, ?)", (workspace_of(task), key, path, digest))
    return digest, verdict.warnings


def _text(tree: Overlay, path: str) -> str:
    if problem := path_problem(path):
        raise Refused(f"{path!r} {problem}")
    if tidy(path) not in tree.paths:
        raise _no_file(tree, path)
    if (data := tree.read(tidy(path))) is None:
        raise Refused(f"{path} cannot be read, or has over {MAX_FILE_BYTES:,} bytes.")
    try:
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    except UnicodeError:
        pass
    raise Refused(f"{path} is not UTF-8 text.")


def _lines(text: str) -> list[str]:
    """As compilers count them. `splitlines` would also break at a form feed, and the numbers would be off."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _no_file(tree: Overlay, path: str) -> Refused:
    return Refused(f"There is no file {path!r} (symlinks and ignored files do not count).{hint(path, tree.paths)}")


def _is_crlf(text: str) -> bool:
    return 0 < text.count("\r\n") == text.count("\n")


def _encoded(text: str, old: bytes | None) -> bytes:
    """With the line endings and the BOM that the file had."""
    if old and _is_crlf(old.decode(errors="replace")):
        text = text.replace("\r\n", "\n").replace("\n", "\r\n")
    return text.removeprefix("\ufeff").encode("utf-8-sig" if old and old.startswith(codecs.BOM_UTF8) else "utf-8")
