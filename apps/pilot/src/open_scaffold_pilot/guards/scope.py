"""Which files may change."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathspec import PathSpec

_PRIVATE = (".git", ".scaffold")
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 1024


class Scope:
    """Globs from the project's root: `*` stays in one folder, `**` crosses them, and a leading `!` excludes."""

    def __init__(self, root: Path, globs: Sequence[str]) -> None:
        self._root = root
        self._globs = globs
        self._spec = _compiled(globs)

    def covers(self, path: str) -> bool:
        return self._spec.match_file(path)

    def problem(self, path: str) -> str | None:
        """Why `path` may not change, as a sentence."""
        if problem := path_problem(path) or self._detour(tidy(path)):
            return f"{path!r} {problem}"
        if not self.covers(tidy(path)):
            return f"{path!r} is outside the scope, which is: {', '.join(self._globs)}."
        return None

    def _detour(self, path: str) -> str | None:
        place = self._root
        for part in PurePosixPath(path).parts:
            if place != self._root and place.is_file():
                return f"is below {place.name}, which is a file."
            if twin := _twin_in_other_case(place, part):
                return f"differs only in letter case from {twin}, which exists."
            place /= part
            if place.is_symlink():
                return f"leads through the symlink {part}. Name the real file, if that is in the scope."
            if os.path.lexists(place / ".git"):
                return f"is inside {part}, which is another repository."
        return "is a folder, not a file." if place.is_dir() else None


def _twin_in_other_case(folder: Path, name: str) -> str | None:
    """Where the file system ignores case, as on macOS, the two are one file, and the globs would know only one."""
    try:
        names = [unicodedata.normalize("NFC", each) for each in os.listdir(folder)]
    except OSError:
        return None
    name = unicodedata.normalize("NFC", name)
    return None if name in names else next((each for each in names if each.casefold() == name.casefold()), None)


def tidy(path: str) -> str:
    return PurePosixPath(path).as_posix()


def path_problem(path: str) -> str | None:
    """What keeps `path` from naming a file of the project, whatever is on disk."""
    pure = PurePosixPath(path)
    if pure.is_absolute() or ".." in pure.parts:
        return "may leave the project. Give a path from its root, without `..`."
    if not pure.parts or not path.isprintable() or "\\" in path:
        return "is no file name. Use printable characters, and / between folders."
    if len(path.encode()) > _MAX_PATH_BYTES or any(len(part.encode()) > _MAX_NAME_BYTES for part in pure.parts):
        return "is too long for a file name."
    if private := next((part for part in pure.parts if part.lower() in _PRIVATE), None):
        return f"is inside {private}, which is not part of the project's files."
    return None


def glob_problem(glob: str) -> str | None:
    pattern = glob.removeprefix("!")
    if not pattern.strip() or pattern.startswith("/") or ".." in pattern.split("/"):
        return "must be a glob from the project's root, such as src/**."
    try:
        _compiled([glob])
    except ValueError as error:
        return f"is no glob: {error}."
    return None


def _compiled(globs: Sequence[str]) -> PathSpec[Any]:
    from pathspec import PathSpec

    def anchored(glob: str) -> str:
        pattern = tidy(glob.removeprefix("!").strip())
        return f"{'!' if glob.startswith('!') else ''}/{'**' if pattern == '.' else pattern}"

    return PathSpec.from_lines("gitignore", map(anchored, globs))
