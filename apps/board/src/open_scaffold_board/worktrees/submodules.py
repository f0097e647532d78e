"""Filling a worktree's submodules, from the user's own copies where there are any."""

from __future__ import annotations

import anyio

from open_scaffold_board.worktrees.keeping import FETCH
from open_scaffold_board.worktrees.repositories import Repository, Submodule, git_folder, git_without_files

_NETWORK_SECONDS = 600


async def fill_submodules(parent: Repository, *, move_all: bool) -> list[str]:
    """Check out the commits that the index points to. Gives a warning for each submodule that could not be.

    Without `move_all`, a submodule stays where it is unless it is only behind, since an agent may have moved it.
    """
    warnings = []
    for submodule in await parent.submodules():
        child = parent.child(submodule)
        if submodule.name is None or await _is_unwanted(parent, submodule):
            continue
        has_home = (child.home / "HEAD").exists()
        if has_home and not child.is_filled:
            await _clone_from_home(parent, submodule)
        if has_home and git_folder(child.git.folder):
            await _follow_home(parent, submodule)
        if await _must_move(child, submodule, move_all) and (fault := await _update(parent, submodule)):
            path = child.prefix.rstrip("/")
            warnings.append(
                f"The submodule {path} could not be filled in a worktree. Fetch it in your checkout with "
                f"`git submodule update --init --recursive`. Git said: {fault}"
            )
        if child.is_filled:
            warnings += await fill_submodules(child, move_all=move_all)
    return warnings


async def _is_unwanted(parent: Repository, submodule: Submodule) -> bool:
    key = f"submodule.{submodule.name}.update"
    chosen = await parent.git.run("config", key, allow=[1])
    way = chosen.text or (await parent.git.run("config", "-f", ".gitmodules", key, allow=[1])).text
    return way == "none" and not git_folder(parent.child(submodule).checkout)


async def _clone_from_home(parent: Repository, submodule: Submodule) -> None:
    """This needs no network, and finds commits that were never pushed. If one is missing, the remote is asked later."""
    address = f"submodule.{submodule.name}.url={parent.child(submodule).home}"
    await _update(parent, submodule, "-c", address, "-c", "protocol.file.allow=always")


async def _follow_home(parent: Repository, submodule: Submodule) -> None:
    """Give a clone the remote, author and hooks of the user's copy, and the commits that it lacks."""
    child = parent.child(submodule)
    git, home = child.git, git_without_files(child.git, child.home)
    if (await git.run("config", "remote.origin.url", allow=[1])).text == str(child.home):
        for key in ("user.name", "user.email"):
            for source in (parent.git, home):
                if value := (await source.run("config", "--local", key, allow=[1])).text:
                    await git("config", key, value)
        hooks = (await home.run("config", "--path", "core.hooksPath", allow=[1])).text
        await git("config", "core.hooksPath", child.checkout / hooks if hooks else child.home / "hooks")
        # What is on a remote's branch counts as safe, so the user's local branches must not pass for those.
        await git("remote", "remove", "origin")
        if url := (await home.run("config", "remote.origin.url", allow=[1])).text:
            await git("remote", "add", "--", "origin", url)
        await git(*FETCH, child.home, "+refs/remotes/*:refs/remotes/*")
    for commit in submodule.commits:
        if not await git.resolve(commit):
            await git.run(*FETCH, "--update-shallow", child.home, commit, allow=None)


async def _must_move(child: Repository, submodule: Submodule, move_all: bool) -> bool:
    if len(submodule.commits) > 1:
        return False
    if not child.is_filled:
        return True
    if await child.git.resolve("HEAD") == submodule.commits[0]:
        return False
    behind = await child.git.run("merge-base", "--is-ancestor", "HEAD", submodule.commits[0], allow=None)
    return move_all or behind.exit_code == 0


async def _update(parent: Repository, submodule: Submodule, *config: str) -> str | None:
    """Gives what went wrong. There is no `--init`, which would write to the settings of the user's repository."""
    force = [] if parent.child(submodule).is_filled else ["--force"]
    active = ("-c", f"submodule.{submodule.name}.active=true")
    with anyio.move_on_after(_NETWORK_SECONDS):
        update = ("submodule", "update", "-q", "--checkout", *force, "--", submodule.path)
        done = await parent.git.run(*active, *config, *update, allow=None)
        return done.stderr.partition("\n")[0][:500] or "nothing" if done.exit_code else None
    return f"no answer in {_NETWORK_SECONDS} s"
