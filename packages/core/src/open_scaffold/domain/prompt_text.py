"""A prompt's JSON text, held message by message, so that a change at its end costs nothing for what comes before."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from open_scaffold.domain.edits import Edit, apply_edits, edits_between
from open_scaffold.domain.messages import Prompt

_OPENING = '{"messages":['


class _Undecoded(msgspec.Struct):
    messages: list[msgspec.Raw]
    system: str | None = None


_split = msgspec.json.Decoder(_Undecoded).decode
_decode = msgspec.json.Decoder(Prompt).decode


def json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()


class PromptText(msgspec.Struct, frozen=True, gc=False):
    """The edits of `agent:started` count the characters of the whole text, which is never put together here."""

    messages: list[str]
    """It is never changed."""
    system: str | None
    length: int
    """Of the whole text."""

    @classmethod
    def of(cls, prompt: Prompt) -> PromptText:
        messages = [*map(json_text, prompt.messages)]
        return cls(messages, prompt.system, len(text_after(0, messages, prompt.system)))

    def decoded(self) -> Prompt:
        return decode_after(0, self.messages, self.system)

    def edits_to(self, kept: int, text: str) -> list[Edit]:
        """For a prompt that has the first `kept` of these messages, and then `text`."""
        old = text_after(kept, self.messages, self.system)
        cut = self.length - len(old)
        return [*([(0, cut)] if kept else []), *_moved(edits_between(old, text), cut)]

    def edited(self, edits: Sequence[Edit]) -> PromptText:
        """Raises `ValueError` if the result is no prompt."""
        shared = 0
        if edits and not isinstance(edits[0], str) and edits[0][0] == 0:
            shared, edits = edits[0][1], edits[1:]
        kept = self._messages_before(min([shared, *(edit[0] for edit in edits if not isinstance(edit, str))]))
        old = text_after(kept, self.messages, self.system)
        cut = self.length - len(old)
        text = apply_edits(old, [(0, shared - cut), *_moved(edits, -cut)])
        rest = _split(_OPENING + text.removeprefix(",") if kept else text)
        messages = self.messages.copy()
        messages[kept:] = (str(message, "utf-8") for message in rest.messages)
        return PromptText(messages, rest.system, cut + len(text))

    def _messages_before(self, offset: int) -> int:
        count, end = len(self.messages), self.length - len(_ending(self.system))
        while count and end > offset:
            count -= 1
            end -= len(self.messages[count]) + 1
        return count


def text_after(count: int, messages: Sequence[str], system: str | None) -> str:
    """The part of a prompt's text that follows its first `count` messages."""
    before = _OPENING if count == 0 else "," if count < len(messages) else ""
    return f"{before}{','.join(messages[count:])}{_ending(system)}"


def decode_after(count: int, messages: Sequence[str], system: str | None = None) -> Prompt:
    """The prompt without its first `count` messages. Raises `msgspec.ValidationError`."""
    return _decode(text_after(0, messages[count:], system))


def _ending(system: str | None) -> str:
    return "]}" if system is None else f'],"system":{json_text(system)}}}'


def _moved(edits: Sequence[Edit], by: int) -> list[Edit]:
    return [edit if isinstance(edit, str) else (edit[0] + by, edit[1]) for edit in edits]
