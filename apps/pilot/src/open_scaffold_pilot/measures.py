"""What measuring a goal gives, and how a test runner's output is read."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from msgspec import Struct

CLOSE_ENOUGH = 0.01
_ROUNDING = 1e-9

_COUNT = re.compile(r"(\d+) (passed|passing|failed|failing|errors?)\b")
_SUMMARIES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^[= ]*(\d+ [a-z ]+(?:, \d+ [a-z ]+)*) in [\d.]+ ?s",  # pytest
        r"^ *Tests:? +(\d+ \w+.*)",  # Jest, Vitest
        r"^test result: \w+\. (.*)",  # cargo
        r"^ *(\d+ (?:passing|failing))\b",  # Mocha
    )
]
_UNITTEST = re.compile(r"^Ran (\d+) tests? in .*\n+(?:OK|FAILED)(.*)", re.MULTILINE)
_VERDICTS = re.compile(r"^(?:[#\u2139] (pass|fail) (\d+)$|--- (PASS|FAIL):)", re.MULTILINE)  # node --test, go test -v


class Score(Struct, frozen=True):
    """One check, measured from 0 to 1."""

    description: str
    value: float
    detail: str
    output: str = ""
    tests: int = 0
    """The most tests that it has been seen to run. Fewer never raise the score."""
    judged: bool = False
    """A model's judgement, not a measurement."""

    @property
    def holds(self) -> bool:
        return self.value >= 1 - CLOSE_ENOUGH if self.judged else self.value == 1

    def __str__(self) -> str:
        label = ", model-judged" if self.judged else ""
        return f"{self.description} ({self.value:.2f}{label}): {self.detail}"


class Measurement(Struct, frozen=True):
    """`distance` is one minus the weighted mean of the criteria.

    `snapshot` is the world that was measured, and `touched` has the files that the commands then changed.
    """

    distance: float
    criteria: list[Score]
    constraints: list[Score]
    snapshot: str = ""
    touched: list[str] = []

    @property
    def scores(self) -> list[Score]:
        return [*self.criteria, *self.constraints]

    @property
    def unmet(self) -> list[Score]:
        return [score for score in self.scores if not score.holds]

    @property
    def met(self) -> bool:
        return self.distance <= CLOSE_ENOUGH + _ROUNDING and all(score.holds for score in self.constraints)

    def harm_since(self, before: Measurement) -> str:
        """Why this is worse than `before`, or nothing."""
        pairs = zip(before.constraints, self.constraints, strict=True)
        if broken := [now.description for then, now in pairs if then.holds and not now.holds]:
            return f"It broke the constraint: {'; '.join(broken)}."
        if self.distance > before.distance + _ROUNDING:
            return f"It raised the distance from {before.distance:.3f} to {self.distance:.3f}."
        return ""

    def closer_than(self, before: Measurement) -> bool:
        now, then = (sum(score.value for score in each.constraints) for each in (self, before))
        return self.distance < before.distance - _ROUNDING or now > then + _ROUNDING


class Tally(NamedTuple):
    passed: int
    failed: int
    errors: int = 0
    """Faults that may be no test, such as a module that does not load."""


def tally(output: str) -> Tally | None:
    """The counts in the summary of pytest, unittest, Jest, Vitest, Mocha, `node --test`, cargo or `go test -v`."""
    counts: Counter[str] = Counter()
    for ran, verdict in _UNITTEST.findall(output):
        named = Counter({name: int(count) for name, count in re.findall(r"(\w[\w ]*)=(\d+)", verdict)})
        counted = int(ran) - named["skipped"] - named["expected failures"]
        failed = min(counted, named["failures"] + named["errors"] + named["unexpected successes"])
        counts.update({"pass": counted - failed, "fail": failed})
    for summary in _SUMMARIES:
        for count, word in _COUNT.findall(" ".join(summary.findall(output))):
            counts[word[:4]] += int(count)
    for word, count, single in _VERDICTS.findall(output):
        counts[word or single.lower()] += int(count or 1)
    return Tally(counts["pass"], counts["fail"], counts["erro"]) if counts else None
