"""Values as words for a terminal. Nothing that a model or a user wrote may act on the terminal."""

from __future__ import annotations

import json
import re
from datetime import UTC, datetime
from typing import Any

from open_scaffold import Usage

# Control codes, the marks that reorder a line, and halves of a surrogate pair.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

STATUS_STYLES = {
    "queued": "cyan",
    "running": "cyan",
    "waiting": "yellow",
    "paused": "yellow",
    "interrupted": "magenta",
    "completed": "green",
    "failed": "red",
    "aborted": "red",
}


def safe(text: object) -> str:
    """The text with its control codes spelt out, as in `\\x1b[2J`. Line breaks and tabs stay."""
    if type(text) is str and text.isascii() and text.isprintable():
        return text
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def brief(value: Any, limit: int = 100) -> str:
    """Text, or else JSON, made safe and cut to one line of at most `limit` characters."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    line = " ".join(safe(text[: limit * 4]).split())
    return line if len(line) <= limit and len(text) <= limit * 4 else f"{line[: limit - 1]}…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    unit, size = next(each for each in (("d", 86_400), ("h", 3_600), ("min", 60)) if seconds >= each[1])
    return f"{seconds / size:.0f} {unit}"


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return "just now" if seconds < 60 else f"{duration(seconds)} ago"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def usage_text(usage: Usage | None) -> str:
    if usage is None or not (usage.tokens or usage.usd):
        return ""
    return joined(count(usage.tokens, "token"), "" if usage.usd is None else f"${usage.usd:.4f}")


def untaken_text(nearest: str | None) -> str:
    return f"No worker has taken this workflow yet.{f' Did you mean {nearest!r}?' if nearest else ''}"


def joined(*parts: str) -> str:
    return " · ".join(part for part in parts if part)


def short_id(id: str) -> str:
    """Enough of a generated id to type. An id that someone chose stays whole."""
    return id[:8] if re.fullmatch("[0-9a-f]{32}", id) else id
