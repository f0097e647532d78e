"""A private copy of the project, for Claude Code: it edits real files, with tools of its own."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from open_scaffold_pilot.files import read_file
from open_scaffold_pilot.knowledge.index import digest_of
from open_scaffold_pilot.overlays import Contents, Overlay
from open_scaffold_pilot.stages.assignments import TaskRun


def copy_folder(task: TaskRun) -> Path:
    return Path(task.root, ".scaffold", "pilot", "scratch", digest_of(task.key.encode()))


def make_copy(task: TaskRun, tree: Overlay) -> None:
    """It has no symlinks, so nothing in it leads out of it."""
    folder = copy_folder(task)
    discard_copy(task)
    (folder / "pristine").mkdir(parents=True)
    for path in tree.paths:
        if (data := tree.read(path)) is not None:
            (folder / "pristine" / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / "pristine" / path).write_bytes(data)


def fresh_working_copy(task: TaskRun) -> Path:
    """Every attempt starts from the same files, so that no edit of one that crashed is there twice."""
    folder = copy_folder(task)
    shutil.rmtree(folder / "work", ignore_errors=True)
    shutil.copytree(folder / "pristine", folder / "work")
    # With this, its search does not take the ignore rules of `.scaffold/` for its own.
    (folder / "work" / ".git").mkdir()
    return folder / "work"


def changes_in_copy(task: TaskRun) -> tuple[Contents, list[str]]:
    """What differs from the pristine files, and the paths of what cannot be taken: symlinks and huge files."""
    pristine, work = (copy_folder(task) / name for name in ("pristine", "work"))
    now = _files(work)
    changes, unfit = {}, []
    for path in sorted(_files(pristine) | now):
        data = read_file(work / path) if path in now else None
        if data is None and path in now:
            unfit.append(path)
        elif data != read_file(pristine / path):
            changes[path] = data
    return changes, unfit


def discard_copy(task: TaskRun) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(copy_folder(task))


def _files(root: Path) -> set[str]:
    root.stat()  # a copy that is gone must not read as one with every file deleted
    return {
        os.path.relpath(os.path.join(folder, name), root)
        for folder, folders, names in os.walk(root)
        for name in (*names, *(each for each in folders if os.path.islink(os.path.join(folder, each))))
    }
