"""Errors by fingerprint: where they occurred, and what fixed them."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from open_scaffold_pilot.knowledge.index import digest_of
from open_scaffold_pilot.measures import Score
from open_scaffold_workspace import listed

_MAX_PER_CHECK = 10
_MAX_LINE = 500
_ERROR = re.compile(
    r"\b[A-Z]\w*(?:Error|Exception)(?: \[\w+\])?: .*|\berror(?:\[\w+\]| TS\d+)?: .*|(?<=^E   )assert .*"
)
_PLACE = re.compile(r'File "([^"<]+)", line (\d+)|(?<![\w./-])([\w./-]+\.[a-z]{1,4}):(\d+)')
_VARYING = re.compile(r"0x[0-9a-f]+|(?<![\w.])(?:/[\w.-]+)+|(?<![A-Za-z_\d])\d+(?:\.\d+)?")


class Failure(NamedTuple):
    fingerprint: str
    message: str
    place: str


class ErrorPattern(Struct):
    fingerprint: str
    message: str
    count: int = 0
    places: list[str] = []
    missions: list[str] = []
    fixes: list[str] = []

    def __str__(self) -> str:
        fixed = f" Fixed by: {self.fixes[-1]}" if self.fixes else ""
        return f"{self.message} (seen {self.count}x, at {listed(self.places, 3)}).{fixed}"


def failures_in(scores: Iterable[Score], root: Path) -> dict[str, Failure]:
    """The errors in the output of the checks that do not hold, by fingerprint."""
    found: dict[str, Failure] = {}
    for score in scores:
        if score.holds or not score.output.strip():
            continue
        lines = [line[:_MAX_LINE] for line in score.output.strip().replace(f"{root}/", "").splitlines()]
        errors = list(_errors(lines))[:_MAX_PER_CHECK] or [(lines[-1].strip(), "")]
        for message, place in errors:
            fingerprint = digest_of(_VARYING.sub("_", message).encode())[:12]
            found.setdefault(fingerprint, Failure(fingerprint, message, place or score.description))
    return found


def record_failures(db: sqlite3.Connection, failures: Iterable[Failure], mission: str, round: int) -> None:
    for each in failures:
        db.execute("INSERT OR IGNORE INTO errors VALUES (?, ?)", (each.fingerprint, each.message))
        db.execute(
            "INSERT OR IGNORE INTO occurrences VALUES (?, ?, ?, ?)", (each.fingerprint, mission, round, each.place)
        )


def record_fix(db: sqlite3.Connection, fingerprints: Iterable[str], mission: str, round: int, fix: str) -> None:
    db.executemany(
        "INSERT OR REPLACE INTO fixes VALUES (?, ?, ?, ?)", [(it, mission, round, fix) for it in fingerprints]
    )


def known_errors(db: sqlite3.Connection) -> list[ErrorPattern]:
    """The one seen last comes first."""
    patterns: dict[str, ErrorPattern] = {}
    seen = "SELECT fingerprint, message, mission, place FROM occurrences JOIN errors USING (fingerprint)"
    for fingerprint, message, mission, place in db.execute(f"{seen} ORDER BY occurrences.rowid DESC"):
        pattern = patterns.setdefault(fingerprint, ErrorPattern(fingerprint, message))
        pattern.count += 1
        pattern.places += {place}.difference(pattern.places)
        pattern.missions += {mission}.difference(pattern.missions)
    for fingerprint, fix in db.execute("SELECT fingerprint, fix FROM fixes ORDER BY rowid"):
        if fingerprint in patterns:
            patterns[fingerprint].fixes.append(fix)
    return list(patterns.values())


def _errors(lines: list[str]) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(lines):
        # pytest's summary repeats each error, cut to the width of the terminal.
        if (error := _ERROR.search(line)) and not line.startswith(("FAILED ", "ERROR ", ">")) and "raise " not in line:
            # A Python traceback gives the place before the error; pytest and Node give it after.
            before, after = lines[max(number - 6, 0) : number][::-1], lines[number + 1 : number + 12]
            nearby = [line, *(each for each in before if each.lstrip().startswith("File ")), *after, *before]
            place = next(filter(None, map(_PLACE.search, nearby)), None)
            yield error[0].strip(), ":".join(filter(None, place.groups())) if place else ""
