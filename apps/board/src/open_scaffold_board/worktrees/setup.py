"""Running the user's `setup` commands in a worktree."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec

from open_scaffold_board.attempts import Check
from open_scaffold_board.worktrees.git_settings import ignore
from open_scaffold_board.worktrees.repositories import IGNORED, UNTRACKED, readable
from open_scaffold_board.worktrees.worktree import Worktree


class _Record(msgspec.Struct):
    done_for: list[str] = []
    """The commit and the commands of the last run, if it succeeded and nothing was uncommitted."""
    made: list[str] = []
    before: list[str] | None = None
    """While it runs, the files that are not its doing. After a crash they could not be told from its own."""


async def set_up(worktree: Worktree, commands: Sequence[str], timeout: float) -> Check | None:
    """Run the commands, unless they have run on the same files. Gives the one that failed."""
    if not commands:
        return None
    file, top = worktree.own_file("board-setup"), worktree.top
    record = msgspec.json.decode(file.read_bytes(), type=_Record) if file.exists() else _Record()
    wanted = [await top.git("rev-parse", "HEAD"), *commands]
    is_clean = not await top.uncommitted()
    if is_clean and record.done_for == wanted:
        return None
    was_interrupted = record.before is not None
    if record.before is None:
        record.before = [
            readable(each.prefix + path) async for each in top.walk() for _, path in await each.status("--ignored")
        ]
    before, record.done_for = record.before, []
    _save(record, file)

    failure = await _run(worktree, commands, timeout, before, record)
    if failure and not failure.timed_out and (was_interrupted or set(before) & set(record.made)):
        # A command such as `ln -s` or `mkdir` fails on what it made last time, so it gets one clean start.
        async for each in top.walk():
            if paths := [path.removeprefix(each.prefix) for path in record.made if path.startswith(each.prefix)]:
                await each.git.run("clean", "-qffdX", "--", *paths, allow=None)
        failure = await _run(worktree, commands, timeout, before, record)
    record.before, record.done_for = None, wanted if is_clean and not failure else []
    _save(record, file)
    return failure


def shared_install_warnings(worktree: Worktree) -> list[str]:
    """A bare `pip install -e .` points the user's own environment at a worktree that will be removed."""
    prefixes = {Path(found).parents[1] for name in ("python", "python3") if (found := shutil.which(name))}
    address = f'"{worktree.path.as_uri()}'
    return [
        f"The setup installed a worktree into your own environment, {prefix}. Install your checkout there again, and "
        "give each worktree its own, as in `python -m venv .venv && .venv/bin/pip install -e .`."
        for prefix in prefixes
        if any(
            address in file.read_text() and '"editable"' in file.read_text()
            for file in prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json")
        )
    ]


async def _run(
    worktree: Worktree, commands: Sequence[str], timeout: float, before: list[str], record: _Record
) -> Check | None:
    """New files stay, and git ignores them. Changes to committed files, such as a lock file, are taken back."""
    failure = None
    for command in commands:
        if (result := await worktree.check(command, timeout)).failed:
            failure = result
            break
    async for each in worktree.top.walk():
        changes = await each.changes_since(before, "--ignored")
        await ignore(each, [path for state, path in changes if state == UNTRACKED])
        made = {readable(each.prefix + path) for state, path in changes if state in (UNTRACKED, IGNORED)}
        record.made = sorted({*record.made, *made})
    await worktree.undo(before)
    return failure


def _save(record: _Record, file: Path) -> None:
    unfinished = file.with_suffix(".new")
    unfinished.write_bytes(msgspec.json.encode(record))
    unfinished.replace(file)
