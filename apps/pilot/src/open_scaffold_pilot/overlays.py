"""The project as a task sees it: the files on disk, under edits that are not written yet.

Edits stay out of the working tree until a round has all of them. So tasks cannot overwrite each other, a task that
fails leaves nothing behind, and a crash while models work changes no file.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Mapping
from functools import cached_property

from open_scaffold import ScaffoldError
from open_scaffold_pilot.files import read_file
from open_scaffold_pilot.knowledge.dependencies import Dependencies, dependencies_of
from open_scaffold_pilot.knowledge.facts import Facts
from open_scaffold_pilot.knowledge.grammars import language_of
from open_scaffold_pilot.knowledge.index import Index, digest_of
from open_scaffold_pilot.knowledge.modules import Modules
from open_scaffold_pilot.knowledge.parsing import read_facts
from open_scaffold_pilot.project import Project

Edits = dict[str, str | None]
"""As state holds them: for each path, the digest of its new content, or None where it is deleted."""
Contents = Mapping[str, bytes | None]


class Overlay:
    def __init__(self, project: Project, index: Index, contents: Contents) -> None:
        self.project = project
        self.index = index
        self.contents = contents

    def under(self, contents: Contents) -> Overlay:
        return Overlay(self.project, self.index, {**self.contents, **contents})

    @cached_property
    def paths(self) -> dict[str, None]:
        if all((data is not None) == (path in self.index.paths) for path, data in self.contents.items()):
            return self.index.paths
        return {path: None for path in (*self.index.paths, *self.contents) if self.contents.get(path, b"") is not None}

    @cached_property
    def modules(self) -> Modules:
        has_new_settings = any(path.endswith(".json") for path in self.contents)
        is_unchanged = self.paths is self.index.paths and not has_new_settings
        return self.index.modules if is_unchanged else Modules(self.paths, self.read)

    @cached_property
    def dependencies(self) -> Dependencies:
        return dependencies_of(self.paths, self.read)

    def read(self, path: str) -> bytes | None:
        """None for a file that is absent, ignored, a symlink or too large."""
        if path in self.contents:
            return self.contents[path]
        return read_file(self.project.root / path) if path in self.index.paths else None

    def facts(self, path: str) -> Facts | None:
        if path not in self.contents:
            return self.index.facts_of(path)
        data = self.contents[path]
        return read_facts(path, data) if data is not None and language_of(path) else None


def save_contents(db: sqlite3.Connection, contents: Contents) -> Edits:
    edits = {path: None if data is None else digest_of(data) for path, data in contents.items()}
    rows = [(digest, contents[path]) for path, digest in edits.items() if digest]
    db.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?)", rows)
    return edits


def load_contents(db: sqlite3.Connection, edits: Mapping[str, str | None]) -> dict[str, bytes | None]:
    contents: dict[str, bytes | None] = {}
    for path, digest in edits.items():
        row = db.execute("SELECT data FROM contents WHERE digest = ?", [digest]).fetchone()
        if digest and row is None:
            raise ScaffoldError(f"The edit of {path} is gone from .scaffold/pilot. Start a new mission.")
        contents[path] = row[0] if row else None
    return contents


def is_written(project: Project, path: str, digest: str | None) -> bool:
    """Whether the working tree has exactly that edit."""
    if digest is None:
        return not os.path.lexists(project.root / path)
    return (data := read_file(project.root / path)) is not None and digest_of(data) == digest
