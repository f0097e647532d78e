"""A worktree as a tree of repositories: itself, its submodules, and theirs."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from open_scaffold_workspace import Git

UNTRACKED = "??"
IGNORED = "!!"
_GITLINK = b"160000 "
QUIET_CHECKOUT = ("-c", f"core.hooksPath={os.devnull}", "checkout", "-q", "--no-recurse-submodules")


@dataclass(frozen=True)
class Submodule:
    path: str
    name: str | None
    """None for a repository that was committed with no entry in .gitmodules."""
    commits: list[str]
    """The commit that the index points to. A merge conflict has several."""


@dataclass(frozen=True)
class Repository:
    git: Git
    prefix: str
    """Its path from the top of the worktree, with a closing slash. It is empty for the top."""
    checkout: Path
    """The same place in the user's checkout."""
    home: Path
    """The git folder of the user's own copy, which outlasts the worktree. That of a submodule may not exist yet."""

    async def submodules(self) -> list[Submodule]:
        commits: dict[str, list[str]] = {}
        for line in (await self.git.run("ls-files", "--stage", "-z")).stdout.split(b"\0"):
            if line.startswith(_GITLINK):
                commits.setdefault(os.fsdecode(line.partition(b"\t")[2]), []).append(line.split()[1].decode())
        names = await self._submodule_names() if commits else {}
        return [Submodule(path, names.get(path), commits[path]) for path in commits]

    def child(self, submodule: Submodule) -> Repository:
        checkout = self.checkout / submodule.path
        home = git_folder(checkout) or self.home / "modules" / (submodule.name or submodule.path)
        git = replace(self.git, folder=self.git.folder / submodule.path)
        return Repository(git, f"{self.prefix}{submodule.path}/", checkout, home)

    @property
    def is_filled(self) -> bool:
        folder = git_folder(self.git.folder)
        return folder is not None and (folder / "index").exists()

    async def walk(self) -> AsyncIterator[Repository]:
        """Each repository that has files, before those inside it."""
        yield self
        for child in map(self.child, await self.submodules()):
            if child.is_filled:
                async for each in child.walk():
                    yield each

    async def status(self, *options: str) -> list[tuple[str, str]]:
        """Each state and path in this repository alone. No `ignore` setting can hide a submodule that has moved."""
        always = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty")
        listing = await self.git.run("status", *always, *options)
        return [(line[:2].decode(), os.fsdecode(line[3:])) for line in listing.stdout.split(b"\0") if line]

    async def uncommitted(self) -> list[str]:
        return [readable(each.prefix + path) async for each in self.walk() for _, path in await each.status()]

    async def changes_since(self, before: Sequence[str], *options: str) -> list[tuple[str, str]]:
        """The part of `status` that `before`, which came from `uncommitted`, does not account for."""
        known = {path.rstrip("/") for path in before}
        return [
            (state, path)
            for state, path in await self.status(*options)
            if known.isdisjoint(map(str, [whole := PurePath(readable(self.prefix + path)), *whole.parents]))
        ]

    async def undo(self, before: Sequence[str]) -> None:
        """Take back every change, also inside submodules, but those to the paths in `before`."""
        async for each in self.walk():
            changes = await each.changes_since(before)
            if untracked := [path for state, path in changes if state == UNTRACKED]:
                await each.git("clean", "-qffd", "--", *untracked)
            if tracked := [path for state, path in changes if state != UNTRACKED]:
                to_head = ("--source=HEAD", "--staged", "--worktree", "--no-recurse-submodules")
                from_input = ("--pathspec-from-file=-", "--pathspec-file-nul")
                await each.git("restore", *to_head, *from_input, input=os.fsencode("\0".join(tracked)))
                for submodule in await each.submodules():
                    if submodule.path in tracked and (child := each.child(submodule)).is_filled:
                        await child.git(*QUIET_CHECKOUT, "--force", "--detach", submodule.commits[0])

    async def _submodule_names(self) -> dict[str, str]:
        found = await self.git.run("config", "-zf", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$", allow=None)
        names = {}
        for key, _, path in (entry.partition("\n") for entry in os.fsdecode(found.stdout).split("\0") if entry):
            name = key.removeprefix("submodule.").removesuffix(".path")
            # A name becomes the path of a git folder, which must stay under `modules`.
            if ".." not in PurePath(name).parts and not os.path.isabs(name):
                names[path] = name
        return names


def git_folder(checkout: Path) -> Path | None:
    """Git's folder for the repository at exactly this place. Git itself would answer for one further up."""
    entry = checkout / ".git"
    if entry.is_file():
        entry = checkout / os.fsdecode(entry.read_bytes()).removeprefix("gitdir: ").rstrip("\n")
    return entry.resolve() if os.path.isfile(entry / "HEAD") else None


def git_without_files(git: Git, folder: Path) -> Git:
    """Git in a git folder whose working files may be gone."""
    return replace(git, folder=folder).with_env(GIT_DIR=str(folder), GIT_WORK_TREE=str(folder))


def readable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
