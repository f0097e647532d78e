"""A goal's command must be able to start. If it cannot, and no edit can change that, every round would be wasted."""

from __future__ import annotations

import posixpath
import re
from typing import NamedTuple

from open_scaffold import ConfigError
from open_scaffold_pilot.files import ignored
from open_scaffold_pilot.goals import Check, Goal
from open_scaffold_pilot.guards.scope import Scope, tidy
from open_scaffold_pilot.measures import tally
from open_scaffold_pilot.project import Project
from open_scaffold_pilot.words import clipped

_NOT_STARTED = (126, 127)
_MAKE_NOT_STARTED = re.compile(r"^\S*make\S*: \*\*\* .* Error 12[67]$", re.MULTILINE)
_SHELL_SYNTAX = re.compile(r"^/bin/sh: (?:-c: )?(?:line )?\d+: (?:[Ss]yntax error|unexpected EOF)", re.MULTILINE)
_COMPLAINTS = {
    kind: re.compile(pattern, re.MULTILINE)
    for kind, pattern in {
        "program": r"^(?P<script>\S+?): (?:(?:line )?\d+: )?'?(?P<name>[^\s':]+)'?: "
        r"(?:(?:command )?not found|Permission denied|No such file or directory)$",
        "module": r"^\S*python[\d.]*: (?:No module named|Error while finding module specification for) "
        r"'?(?P<name>[\w.]+)",
        "file": r"^(?:\S*python[\d.]*: can't open file|ERROR: file or directory not found:|\S*sh: \d+: cannot open) "
        r"'?(?P<name>[^\s':]+)",
        "script": r"^npm (?:error|ERR!) Missing script: \"?(?P<name>[^\s\"]+)",
        "target": r"^\S*make: \*\*\* No rule to make target [`'](?P<name>[^']+)'\.",
    }.items()
}
_INSTALLED_FOLDERS = {".venv", "venv", ".tox", "node_modules"}
_INSTALLED_MODULES = {"black", "build", "coverage", "flake8", "mypy", "nox", "pylint", "pytest", "ruff", "tox"}


class _Missing(NamedTuple):
    """What a command lacks, and the files of the project whose editing could supply it."""

    kind: str
    name: str
    files: list[str]


async def require_started(
    project: Project, goal: Goal, check: Check, exit_code: int, output: str, *, after_edits: bool
) -> None:
    """For a check that does not hold. `after_edits` says that a round may be to blame, which a rollback would mend."""
    command = check.command or check.tests
    if tally(output) is not None:
        return
    if not after_edits and _SHELL_SYNTAX.match(output):
        raise ConfigError(
            f"The shell cannot read the command `{command}`: {output.splitlines()[0]}\n"
            "Correct it in the goal, and start a new mission.",
            code="INVALID_GOAL",
        )
    missing = _missing(project, output)
    in_command = missing is not None and missing.name in re.findall(r"[^\s'\"|&;()]+", command.replace("::", " "))
    not_started = exit_code in _NOT_STARTED or _MAKE_NOT_STARTED.search(output)
    if not in_command and (after_edits or not not_started):
        return
    if missing:
        scope = Scope(project.root, goal.globs)
        files = [path for path in missing.files if not scope.problem(path)]
        editable = set(files).difference(await ignored(project.root, files))
        if any(after_edits or _is_wanted(project, goal, check, missing, path) for path in editable):
            return
    raise ConfigError(
        f"The command `{command}` cannot start (it exited with {exit_code}):\n{clipped(output.strip(), 600)}\n"
        "Install what it needs, or activate the project's environment, and resume. If the command is wrong, correct "
        "the goal. If the mission is meant to write or mend the program, name that file in the goal's scope.",
        code="COMMAND_CANNOT_START",
        details={"command": command, "exitCode": exit_code},
    )


def _missing(project: Project, output: str) -> _Missing | None:
    for kind, complaint in _COMPLAINTS.items():
        if found := complaint.search(output):
            name = found["name"].removeprefix(f"{project.root}/")
            files = [tidy(path) for path in _suppliers(project, kind, name, found)]
            return _Missing(kind, name, [path for path in files if _INSTALLED_FOLDERS.isdisjoint(path.split("/"))])
    return None


def _suppliers(project: Project, kind: str, name: str, complaint: re.Match[str]) -> list[str]:
    if kind == "program":
        # The shell names the script that it was running, if any. No edit makes a file executable.
        caller = "Makefile" if complaint["script"] == "make" else complaint["script"]
        is_path = ("/" in name or "." in name) and not complaint[0].endswith("denied")
        return [name] * is_path + [caller] * (project.root / caller).is_file()
    if kind == "module":
        stem = name.removesuffix(".__main__").replace(".", "/")
        forms = (f"{stem}.py", f"{stem}/__main__.py")
        return [] if name in _INSTALLED_MODULES else [root + form for root in ("", "src/") for form in forms]
    return {"script": ["package.json"], "target": ["Makefile"]}.get(kind, [name, f"{name}/test_new.py"])


def _is_wanted(project: Project, goal: Goal, check: Check, missing: _Missing, path: str) -> bool:
    """Whether the goal is to write or mend that file. A wide scope does not ask for a test runner to be written."""
    named = [*goal.globs, goal.description, *(each.file for each in goal.checks)]
    if any(posixpath.basename(path) in text for text in named) or missing.kind not in ("program", "module"):
        return True
    return check.kind == "command" and not (project.root / path).exists()
