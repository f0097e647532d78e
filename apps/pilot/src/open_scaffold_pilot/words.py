"""Matching and shortening text."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

_WORD = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Za-z][a-z]+")
_EMPTY_WORDS = frozenset(
    {"and", "are", "for", "from", "has", "have", "into", "make", "must", "not", "that", "the", "this", "with"}
)


def words_of(text: str) -> set[str]:
    """The words that carry meaning, with `parseDate` and `parse_dates` both read as parse, date."""
    return {word.lower().removesuffix("s") for word in set(_WORD.findall(text)) if len(word) > 2} - _EMPTY_WORDS


def nearest(name: str, names: Iterable[str]) -> list[str]:
    by_lower = {each.lower(): each for each in sorted(names)}
    return [by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0.6)]


def hint(name: str, names: Iterable[str]) -> str:
    """What follows "there is no such name": empty, or a sentence with a space before it."""
    found = nearest(name, names)
    return f" Nearest: {', '.join(found)}." if found else ""


def share_text(share: float, places: int = 3) -> str:
    """With as many more places as it takes for a near miss not to read as 0 or 1."""
    while 0 < share < 1 and round(share, places) in (0, 1):
        places += 1
    return f"{share:.{places}f}"


def clipped(text: str, limit: int) -> str:
    """The start and, mostly, the end: that is where commands give their verdict."""
    if len(text) <= limit:
        return text
    head = limit // 4
    return f"{text[:head]}\n[{len(text) - limit:,} characters left out]\n{text[head - limit :]}"


def section(title: str, body: str | Iterable[str]) -> str:
    """A part of a prompt, or nothing if it has no body. Several lines become a list."""
    text = body if isinstance(body, str) else "\n".join(f"- {line}" for line in body)
    return f"## {title}\n{text.rstrip()}\n\n" if text.strip() else ""
