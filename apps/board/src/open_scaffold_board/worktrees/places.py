"""Where a board's worktrees are: outside the checkout, so that its test runners and watchers do not collect them."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from open_scaffold import ConfigError
from open_scaffold_board.database import Database

_OWNER_LINK = ".board"
"""In a folder of worktrees, a link to the checkout that has the board. No task's id starts with a dot."""


class Places:
    def __init__(self, root: Path, database: Database) -> None:
        self._root = root
        self._db = database
        self._inside = root / ".scaffold" / "worktrees"
        """Where version 0.1 put worktrees. They stay there, since what is installed in one does not survive a move."""

    def path(self, task_id: str) -> Path:
        inside, outside = self.candidates(task_id)
        return inside if inside.exists() else outside

    def candidates(self, task_id: str) -> tuple[Path, Path]:
        return self._inside / task_id, self._folder() / task_id

    def names(self) -> list[str]:
        return [path.name for folder in (self._inside, self._folder()) for path in folder.glob("[!.]*")]

    def make_folder(self) -> None:
        """Record the folder too, so that a process with another environment finds the same worktrees."""
        folder = self._folder()
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            if _owner(folder) != self._root:
                (folder / _OWNER_LINK).unlink(missing_ok=True)
                (folder / _OWNER_LINK).symlink_to(self._root)
        except OSError as error:
            raise ConfigError(
                f"Cannot keep worktrees in {folder}: {error.strerror}. Set XDG_DATA_HOME to a writable folder."
            ) from error
        self._db("INSERT OR REPLACE INTO settings VALUES ('worktrees', ?)", os.fsencode(folder))

    def remove_empty_folders(self) -> None:
        folder = self._folder()
        if [path.name for path in folder.glob("*")] == [_OWNER_LINK]:
            (folder / _OWNER_LINK).unlink()
        for empty in (folder, self._inside):
            with suppress(OSError):
                empty.rmdir()

    def _folder(self) -> Path:
        for stored in self._db.column("SELECT value FROM settings WHERE name = 'worktrees'"):
            folder = Path(os.fsdecode(stored))
            # A checkout that was moved keeps its worktrees. A copy must not share those of the original.
            if (owner := _owner(folder)) and (owner == self._root or not owner.exists()):
                return folder
        data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
        digest = hashlib.sha256(os.fsencode(self._root)).hexdigest()[:8]
        return (data / "open-scaffold" / "worktrees" / f"{self._root.name[:50]}-{digest}").resolve()


def board_of(checkout: Path) -> Path:
    """The checkout whose board made this worktree, or else `checkout` itself."""
    for folder in checkout.parents:
        if folder.parts[-2:] == (".scaffold", "worktrees"):
            return folder.parents[1]
        if folder.parent.name == "worktrees" and (owner := _owner(folder)):
            return owner
    return checkout


def _owner(folder: Path) -> Path | None:
    link = folder / _OWNER_LINK
    return link.readlink() if link.is_symlink() else None
