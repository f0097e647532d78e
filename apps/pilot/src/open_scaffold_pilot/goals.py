"""A goal: what must be true, in a form that can be measured."""

from __future__ import annotations

import math
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from open_scaffold import InvalidInput
from open_scaffold_pilot.errors import require_extra
from open_scaffold_pilot.guards.scope import glob_problem, path_problem
from open_scaffold_workspace import read_yaml

Kind = Literal["command", "tests", "symbol", "file", "judge"]

MAX_CRITERIA = 100
_KINDS: tuple[Kind, ...] = ("command", "tests", "symbol", "file", "judge")
_VAGUE = re.compile(r"\b(better|improv(e|es|ed|ing)|optimi[sz](e|es|ed|ing)|enhanc(e|es|ed|ing))\b", re.IGNORECASE)
# A word is a name when it is quoted, joined to others as code is, or followed by what kind of thing it names.
_NAMES = re.compile(
    r"`[^`]*`|\"[^\"]*\"|\u201c[^\u201d]*\u201d|(?<!\w)'[^']*'|[./@-]\w+|\b\w+(?=\(|[./-]\w|::)|::\w+"
    r"|\b\w+ (?=(?:function|method|class|module|package|command|subcommand|flag|option|button|endpoint)\b)"
)


class Check(Struct, frozen=True, forbid_unknown_fields=True):
    """A criterion or constraint. It has exactly one of command, tests, symbol, file and judge."""

    description: str
    command: Annotated[str, Meta(description="A shell command that must exit with exit_code.")] = ""
    tests: Annotated[str, Meta(description="A shell command that runs tests. Gives the share that pass.")] = ""
    symbol: Annotated[str, Meta(description="A function, class or Class.method that must be defined.")] = ""
    file: Annotated[str, Meta(description="A file that must exist.")] = ""
    judge: Annotated[str, Meta(description="A question for a model, where nothing else can tell.")] = ""
    matches: Annotated[
        str, Meta(description="A regular expression to find in the command's output, the file or the signature.")
    ] = ""
    exit_code: int = 0
    weight: float = 1.0
    timeout: Annotated[float, Meta(description="Seconds that the command may take.")] = 600.0

    @property
    def kind(self) -> Kind:
        """Which of command, tests, symbol, file and judge the check has."""
        return next(kind for kind in _KINDS if getattr(self, kind).strip())

    @property
    def how(self) -> str:
        """How it is measured, in full: this is what a person approves."""
        matching = f" and matches /{self.matches}/" if self.matches else ""
        return {
            "command": f"`{self.command}` exits with {self.exit_code}{matching}",
            "tests": f"the share of tests that pass in `{self.tests}`",
            "symbol": f"{self.symbol} is defined{matching}",
            "file": f"{self.file} exists{matching}",
            "judge": f"a model's judgement: {self.judge}",
        }[self.kind]


class Goal(Struct, frozen=True, forbid_unknown_fields=True):
    """The criteria give the distance. Every constraint must hold at the end, and no round may break one."""

    description: str
    criteria: list[Check]
    constraints: list[Check] = []
    scope: Annotated[
        list[str] | str, Meta(description="Globs of the files that may change, such as src/**. ! excludes.")
    ] = "**"

    @property
    def globs(self) -> list[str]:
        """The `scope`, always as a list."""
        return [self.scope] if isinstance(self.scope, str) else list(self.scope)

    @property
    def checks(self) -> list[Check]:
        """The criteria, followed by the constraints."""
        return [*self.criteria, *self.constraints]

    def describe(self) -> str:
        """Return the goal as text, with how each criterion and constraint is measured."""
        lines = [self.description, f"Scope: {', '.join(self.globs)}", "Criteria:"]
        lines += [f"- {each.description} (weight {each.weight:g}): {each.how}" for each in self.criteria]
        if self.constraints:
            lines += ["Constraints:", *(f"- {each.description}: {each.how}" for each in self.constraints)]
        return "\n".join(lines)


def load_goal(path: str | os.PathLike[str]) -> Goal:
    """A valid goal from a YAML file. Else `InvalidInput`, with all that is wrong."""
    return valid(read_yaml(Path(path), Goal), str(path))


def valid(goal: Goal, source: str = "The goal") -> Goal:
    require_extra()
    if problems := list(goal_problems(goal)):
        raise InvalidInput(f"{source}: {' '.join(problems)}", code="INVALID_GOAL")
    return goal


def goal_problems(goal: Goal) -> Iterator[str]:
    if _length(goal.description.strip()) <= 20:
        yield "The description must have over 20 characters. Say what will be true."
    if vague := _VAGUE.search(_NAMES.sub(" ", goal.description)):
        yield f"The description has the vague word {vague[0]!r}. Say what will be true. A name goes in backticks."
    if not 2 <= len(goal.criteria) <= MAX_CRITERIA:
        yield f"There must be at least two criteria (and at most {MAX_CRITERIA}), not {len(goal.criteria)}."
    if len(goal.constraints) >= 10:
        yield f"There must be fewer than ten constraints, not {len(goal.constraints)}."
    if all(glob.startswith("!") for glob in goal.globs):
        yield "The scope allows no file. Give a glob, such as src/**."
    for glob in goal.globs:
        if problem := glob_problem(glob):
            yield f"The scope {glob!r} {problem}"
    for label, checks in (("Criterion", goal.criteria), ("Constraint", goal.constraints)):
        for number, check in enumerate(checks, 1):
            yield from (f"{label} {number} {problem}" for problem in _check_problems(check))


def _length(text: str) -> int:
    """A character of Chinese, Japanese or Korean says about as much as three letters."""
    return sum(3 if unicodedata.east_asian_width(character) == "W" else 1 for character in text)


def _check_problems(check: Check) -> Iterator[str]:
    kinds = [kind for kind in _KINDS if getattr(check, kind).strip()]
    if not check.description.strip():
        yield "needs a description."
    if len(kinds) != 1:
        yield f"needs exactly one of {', '.join(_KINDS)}, and has {' and '.join(kinds) or 'none'}."
    elif check.matches and check.kind in ("tests", "judge"):
        yield "has matches, which goes only with command, file or symbol."
    if "\0" in check.command + check.tests:
        yield "has a NUL character in its command."
    if check.file and (problem := path_problem(check.file)):
        yield f"names the file {check.file!r}, which {problem}"
    for name, number in (("weight", check.weight), ("timeout", check.timeout)):
        if not (math.isfinite(number) and 0 < number <= 1e9):
            yield f"needs a {name} above 0 (and at most 1e9), not {number:g}."
    try:
        re.compile(check.matches)
    except (re.error, RecursionError, OverflowError) as error:
        yield f"has matches that is no regular expression: {error}."
