"""What verification finds. It refuses only what it knows to be wrong, and leaves the rest to the project's checks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Finding(NamedTuple):
    text: str
    certain: bool = True


class Verdict(NamedTuple):
    """With any `problems`, the plan or edit is refused. `warnings` are only passed on."""

    problems: list[str]
    warnings: list[str]

    def as_event(self) -> dict[str, object]:
        return {"ok": not self.problems, **self._asdict()}


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    distinct = dict.fromkeys(findings)
    return Verdict([it.text for it in distinct if it.certain], [it.text for it in distinct if not it.certain])
