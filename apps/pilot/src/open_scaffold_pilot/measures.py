"""What measuring a goal gives, and how a test runner's output is read."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from msgspec import Struct

from open_scaffold_pilot.words import share_text

_JUDGED_TO_HOLD = 0.99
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
_PROGRESS = re.compile(r"^([.FEsxX]+) +\[ *\d+%\]$", re.MULTILINE)  # all that `pytest -qq` prints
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
    passed: int | None = None
    """How many tests passed, if it counts tests."""

    @property
    def holds(self) -> bool:
        """Whether the check is met. That takes a value of 1, or a lower threshold where a model judges."""
        return self.value >= _JUDGED_TO_HOLD if self.judged else self.value == 1

    def gain_since(self, before: Score) -> float:
        """Above 0 if it is better. More passing tests are, even where their share fell because more now load."""
        counted = self.passed is not None and before.passed is not None and not before.holds
        more_passing = (self.passed or 0) - (before.passed or 0) if counted else 0
        return more_passing if more_passing > 0 else self.value - before.value

    def __str__(self) -> str:
        label = ", model-judged" if self.judged else ""
        return f"{self.description} ({share_text(self.value, 2)}{label}): {self.detail}"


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
        """The scores of the criteria, followed by those of the constraints."""
        return [*self.criteria, *self.constraints]

    @property
    def unmet(self) -> list[Score]:
        """The scores of the checks that do not hold."""
        return [score for score in self.scores if not score.holds]

    @property
    def met(self) -> bool:
        """Every criterion and constraint holds. One failing test among thousands is enough to make it false."""
        return not self.unmet and (bool(self.criteria) or self.distance == 0)

    def harm_since(self, before: Measurement) -> str:
        """Why this is worse than `before`, or nothing."""
        pairs = zip(before.constraints, self.constraints, strict=True)
        if broken := [now.description for then, now in pairs if then.holds and not now.holds]:
            return f"It broke the constraint: {'; '.join(broken)}."
        if self.distance > before.distance + _ROUNDING and not self._only_gained(before):
            return f"It raised the distance from {share_text(before.distance)} to {share_text(self.distance)}."
        return ""

    def closer_than(self, before: Measurement) -> bool:
        """Say whether the distance fell, the constraints improved, or some check gained while none lost."""
        now, then = (sum(score.value for score in each.constraints) for each in (self, before))
        return self.distance < before.distance - _ROUNDING or now > then + _ROUNDING or self._only_gained(before)

    def _only_gained(self, before: Measurement) -> bool:
        gains = [now.gain_since(then) for then, now in zip(before.scores, self.scores, strict=False)]
        return any(gain > 0 for gain in gains) and all(gain >= 0 for gain in gains)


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
    if not counts and (marks := "".join(_PROGRESS.findall(output))):
        return Tally(marks.count("."), marks.count("F"), marks.count("E"))
    return Tally(counts["pass"], counts["fail"], counts["erro"]) if counts else None
