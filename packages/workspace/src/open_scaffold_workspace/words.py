"""Wording that messages share."""

from collections.abc import Iterable


def listed(items: Iterable[str], limit: int = 10) -> str:
    every = list(items)
    return ", ".join(every[:limit]) + (f" and {len(every) - limit} more" if len(every) > limit else "")
