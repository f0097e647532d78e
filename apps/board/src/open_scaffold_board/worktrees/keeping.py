"""Saving all commits that only a worktree has, so that removing it loses none.

Git keeps a worktree's reflog and its submodules' whole repositories in a folder that it deletes with the worktree.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from open_scaffold_board.tasks import branch_of
from open_scaffold_board.worktrees.repositories import Repository, git_folder, git_without_files
from open_scaffold_workspace import Git

VISIT = "board: check the merge"
"""In a worktree's reflog, this marks a merge that the board made only to check it."""
KEPT = "refs/board/kept"
FETCH = ("-c", "protocol.version=2", "fetch", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
"""Version 2 of the protocol lets a commit be fetched by its id."""
_FETCH_FROM_ORPHAN = (*FETCH, "--update-shallow", "--upload-pack=GIT_WORK_TREE=. git upload-pack")
"""A submodule's git folder names the place of its files, and git will not read from it once that place is gone."""
_ON_NO_REF = ("--not", "--branches", "--tags", "--remotes", f"--glob={KEPT}")


async def commit_leftovers(repository: Repository, task_id: str) -> str | None:
    """Put uncommitted files in a commit on no branch, for the functions below to keep. Gives that commit."""
    git = repository.git
    if not await repository.uncommitted():
        return None
    await git("add", "--all")
    for child in map(repository.child, await repository.submodules()):
        if child.is_filled and await commit_leftovers(child, task_id):
            await git("add", "--", child.git.folder)
    message = f"Keep what {task_id} left uncommitted"
    commit = await git("commit-tree", "--no-gpg-sign", "-p", "HEAD", "-m", message, await git("write-tree"))
    await git("update-ref", "--no-deref", "HEAD", commit)
    return commit


async def keep_stray_commits(git: Git, folder: Path, task_id: str) -> None:
    """Give a ref to each commit that was made in a worktree and is on no branch. `folder` is its git folder."""
    git = git_without_files(git, folder)
    log = await git.run("log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "HEAD", "--", allow=None)
    visited = "".join(f"{line.split()[0]}\n" for line in log.text.split("\n") if line and not line.endswith(VISIT))
    for tip in await _tips(git, "HEAD", "--stdin", *_ON_NO_REF, input=visited):
        await git("update-ref", _kept_ref(task_id, tip), tip)


async def keep_submodule_commits(top: Repository, folder: Path, task_id: str) -> None:
    """Copy the commits that were made in submodules to the user's own copies. `folder` is the worktree's git folder."""
    # The git folders are searched too, since a submodule that the agent removed is no longer in the index.
    homes = {module: top.home / module.relative_to(folder) for module in _git_folders(folder / "modules")}
    if git_folder(top.git.folder) == folder and top.is_filled:
        async for each in top.walk():
            if each.prefix and (module := git_folder(each.git.folder)):
                homes[module] = each.home
    for module, home in homes.items():
        source, target = git_without_files(top.git, module), git_without_files(top.git, home)
        for tip in await _tips(source, "HEAD", "--branches", "--reflog", "--not", "--remotes"):
            if not (home / "HEAD").exists():
                await _make_home(source, target, tip)
            if not await target.resolve(tip) or await _tips(target, tip, *_ON_NO_REF):
                await target(*_FETCH_FROM_ORPHAN, module, f"{tip}:{_kept_ref(task_id, tip)}")


async def name_submodule_commits(top: Repository, base: str, task_id: str) -> list[str]:
    """Put a branch on each kept commit that the work newly points to, and no remote has. Gives those submodules."""
    found = []
    async for parent in top.walk():
        for submodule in await parent.submodules():
            child, commit = parent.child(submodule), submodule.commits[0]
            if not child.is_filled or not await _tips(child.git, commit, "--not", "--remotes"):
                continue
            path = child.prefix.rstrip("/")
            if (await top.git.run("rev-parse", "-q", "--verify", f"{base}:{path}", allow=None)).text != commit:
                # Git refuses if the user has that branch checked out. The commit is kept all the same.
                await git_without_files(top.git, child.home).run("branch", "-f", branch_of(task_id), commit, allow=None)
                found.append(path)
    return found


async def _make_home(source: Git, home: Git, tip: str) -> None:
    """Make the git folder of a submodule that the user has not cloned. `git submodule update --init` will use it."""
    unfinished = home.folder.with_name(f"{home.folder.name}~unfinished")
    unfinished.mkdir(parents=True, exist_ok=True)
    await Git(unfinished)(
        "init", "-q", "--bare", f"--object-format={await source('rev-parse', '--show-object-format')}"
    )
    git = git_without_files(home, unfinished)
    await git("config", "core.bare", "false")
    if url := (await source.run("config", "remote.origin.url", allow=[1])).text:
        await git.run("remote", "add", "--", "origin", url, allow=[3])
    await git(*_FETCH_FROM_ORPHAN, source.folder, tip, "+refs/remotes/*:refs/remotes/*")
    await git("update-ref", "--no-deref", "HEAD", tip)
    unfinished.rename(home.folder)


async def _tips(git: Git, *revisions: str, input: str = "") -> list[str]:
    """The fewest commits from which all of `revisions` can be reached."""
    listing = await git("rev-list", "--parents", "--ignore-missing", *revisions, "--", input=input)
    rows = [line.split() for line in listing.splitlines()]
    parents = {parent for row in rows for parent in row[1:]}
    return [row[0] for row in rows if row[0] not in parents]


def _git_folders(folder: Path) -> Iterator[Path]:
    """A submodule's name may have slashes, and its own submodules are under its `modules`."""
    for path in filter(Path.is_dir, folder.glob("*")):
        if (path / "HEAD").is_file():
            yield path
            yield from _git_folders(path / "modules")
        else:
            yield from _git_folders(path)


def _kept_ref(task_id: str, commit: str) -> str:
    return f"{KEPT}/{task_id}/{commit[:12]}"
