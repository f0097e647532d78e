"""Git settings for one worktree alone: its hooks, and files that it ignores.

They reach git through the environment. Git's own way, `extensions.worktreeConfig`, would change the user's repository.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from open_scaffold_board.worktrees.repositories import Repository, git_folder

_CONFIG = "board-config"
_EXCLUDES = "board-excludes"


def settings_env(worktree: Path) -> dict[str, str]:
    """The condition keeps the settings from other repositories, such as those that a project's tests make."""
    if (folder := git_folder(worktree)) is None:
        return {}
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    return {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": f"includeIf.gitdir:{_literal(str(folder))}.path",
        f"GIT_CONFIG_VALUE_{count}": str(folder / _CONFIG),
    }


async def bring_hooks(top: Repository) -> None:
    """Git looks for a relative `core.hooksPath` in the worktree, and says nothing when it finds no hooks there."""
    user_git = replace(top.git, folder=top.checkout)
    setting = (await user_git.run("config", "--path", "core.hooksPath", allow=[1])).text
    hooks = Path(os.path.normpath(setting))
    if not setting or hooks.is_absolute() or not (top.checkout / hooks).is_dir():
        return
    if not hooks.parts or hooks.parts[0] in ("..", ".git"):
        await _set(top, "core.hooksPath", top.checkout / hooks)
        return
    # These are copied, because a hook such as husky's finds the project from its own path.
    listings = [await git.run("ls-files", "-z", "--recurse-submodules", "--", hooks) for git in (user_git, top.git)]
    tracked = {os.fsdecode(path) for listing in listings for path in listing.stdout.split(b"\0")}
    files = [str(path.relative_to(top.checkout)) for path in (top.checkout / hooks).rglob("*") if path.is_file()]
    copies = [
        path
        for path in files
        if path not in tracked and (top.git.folder / path).resolve().is_relative_to(top.git.folder)
    ]
    await ignore(top, copies)
    for path in copies:
        target = top.git.folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy(top.checkout / path, target)


async def ignore(repository: Repository, paths: Sequence[str]) -> None:
    """Have git ignore these files in one repository of a worktree, so that no agent commits them or is blamed."""
    if not paths:
        return
    file = _folder(repository) / ("info/exclude" if repository.prefix else _EXCLUDES)
    file.parent.mkdir(exist_ok=True)
    if not repository.prefix and not file.exists():
        # The setting has one value, so our file starts with the patterns of the one that it replaces.
        default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
        replaced = Path((await repository.git.run("config", "--path", "core.excludesFile", allow=[1])).text or default)
        patterns = replaced.read_bytes() if replaced.is_file() else b""
        await _set(repository, "core.excludesFile", file)
        file.write_bytes(patterns)
    with file.open("ab") as lines:
        lines.write(os.fsencode("".join(f"\n/{_literal(path)}" for path in paths)))


async def _set(top: Repository, key: str, value: Path) -> None:
    await top.git("config", "--file", _folder(top) / _CONFIG, key, value)


def _folder(repository: Repository) -> Path:
    folder = git_folder(repository.git.folder)
    assert folder is not None
    return folder


def _literal(path: str) -> str:
    """A pattern of git's that matches this path."""
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?")
