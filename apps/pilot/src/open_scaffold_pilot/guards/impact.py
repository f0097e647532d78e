"""Which files use what a task will change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from open_scaffold_pilot.knowledge.index import Index
from open_scaffold_workspace import listed

_MOST_SHOWN = 20


def impact_of(paths: Iterable[str], index: Index) -> dict[str, list[str]]:
    """For each of the files that has any, those that import it."""
    return {path: index.users[path] for path in paths if path in index.users}


def impact_lines(impact: Mapping[str, Sequence[str]]) -> list[str]:
    widest = sorted(impact, key=lambda path: -len(impact[path]))
    lines = [f"{path} is used by {listed(impact[path], 5)}" for path in widest[:_MOST_SHOWN]]
    return lines + [f"and {len(widest) - _MOST_SHOWN} more files have users"] * (len(widest) > _MOST_SHOWN)
