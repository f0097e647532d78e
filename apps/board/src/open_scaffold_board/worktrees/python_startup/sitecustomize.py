"""Makes Python in a task's worktree import that worktree's code, where an editable install points to another copy.

The board puts this folder on PYTHONPATH. That reaches whichever interpreter a command starts, and every kind of
editable install. So this file runs in the user's Python, from 3.7 on, and imports only the standard library.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

CHECKOUT = os.environ.get("SCAFFOLD_CHECKOUT", "")
WORKTREE = os.environ.get("SCAFFOLD_WORKTREE", "")


def in_worktree(path: str) -> str | None:
    """The worktree's counterpart of a path in the checkout, or in another task's worktree."""
    path = os.path.realpath(path)
    if _is_inside(path, WORKTREE) or {"site-packages", "dist-packages"} & set(path.split(os.sep)):
        return None
    if any(_is_inside(path, prefix) for prefix in _PYTHONS_IN_CHECKOUT):
        return None
    worktrees = os.path.dirname(WORKTREE)
    if _is_inside(path, worktrees):
        return os.path.join(WORKTREE, *os.path.relpath(path, worktrees).split(os.sep)[1:])
    if _is_inside(path, CHECKOUT):
        return os.path.normpath(os.path.join(WORKTREE, os.path.relpath(path, CHECKOUT)))
    return None


class WorktreeFinder:
    """Corrects what the other finders find, for installs that use an import hook or links in place of `sys.path`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        finders: list[object] = list(sys.meta_path)
        for finder in finders[finders.index(self) + 1 :]:
            find_spec = getattr(finder, "find_spec", None)
            spec = find_spec(name, path, target) if find_spec else None
            if spec is not None:
                return _corrected(spec)
        return None


def _corrected(spec: importlib.machinery.ModuleSpec) -> importlib.machinery.ModuleSpec | None:
    counterpart = in_worktree(spec.origin) if spec.has_location and spec.origin else None
    if counterpart is None or spec.origin is None:
        return spec
    if os.path.exists(counterpart):
        return importlib.util.spec_from_file_location(spec.name, counterpart)
    if _is_ignored(spec.origin):
        return spec
    raise ModuleNotFoundError(f"No module named {spec.name!r}: this worktree has no {counterpart}", name=spec.name)


def _is_ignored(path: str) -> bool:
    """Such a file, a built extension or a private tool, is in no commit, so the worktree cannot have it."""
    import subprocess

    folder, name = os.path.split(os.path.realpath(path))
    return subprocess.run(["git", "check-ignore", "-q", "--", name], cwd=folder, capture_output=True).returncode == 0


def _is_inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def _run_the_hidden_sitecustomize() -> None:
    """Debian, Homebrew and others have a module of this name too."""
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_PYTHONS_IN_CHECKOUT = [
    prefix
    for prefix in map(os.path.realpath, (sys.prefix, sys.base_prefix))
    if prefix != CHECKOUT and _is_inside(prefix, CHECKOUT)
]

if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    if CHECKOUT and WORKTREE:
        for index, entry in enumerate(sys.path):
            counterpart = in_worktree(entry)
            if counterpart and os.path.isdir(counterpart):
                sys.path[index] = counterpart
        sys.meta_path.insert(0, WorktreeFinder())
    _run_the_hidden_sitecustomize()
