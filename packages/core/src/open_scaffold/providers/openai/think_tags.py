"""Thinking that a host leaves in the reply's text."""

from __future__ import annotations

from collections.abc import Callable

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Parts a `<think>` block that opens a reply from the text after it. A tag further on is just text."""

    def __init__(self, on_thinking: Callable[[str], None], on_text: Callable[[str], None]) -> None:
        self._on_thinking = on_thinking
        self._on_text = on_text
        self._read: Callable[[str], None] = self._at_start
        self._held = ""
        """The end of what has come, for as long as it may be the start of a tag."""

    def feed(self, piece: str) -> None:
        text, self._held = self._held + piece, ""
        self._read(text)

    def finish(self) -> None:
        held, self._held = self._held, ""
        (self._on_thinking if self._read == self._inside else self._on_text)(held)

    def _at_start(self, text: str) -> None:
        start = text.lstrip()
        if start.startswith(_OPEN):
            self._read = self._inside
            self._read(start.removeprefix(_OPEN))
        elif _OPEN.startswith(start):
            self._held = text
        else:
            self._read = self._on_text
            self._read(text)

    def _inside(self, text: str) -> None:
        thinking, closed, rest = text.partition(_CLOSE)
        if not closed and (cut := text.rfind("<")) >= 0 and _CLOSE.startswith(text[cut:]):
            thinking, self._held = text[:cut], text[cut:]
        self._on_thinking(thinking)
        if closed:
            self._read = self._after
            self._read(rest)

    def _after(self, text: str) -> None:
        if text := text.lstrip():
            self._read = self._on_text
            self._read(text)
