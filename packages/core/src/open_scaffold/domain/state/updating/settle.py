"""Turns what a recipe left in its drafts into the new read-only state, and the patches that lead to it.

What is new is encoded, and the state gets what decodes from that: so the live state equals the resumed one. A part is
reused only where the old state had that very part, so nothing else needs to be trusted, and nothing else is visited.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import msgspec

from open_scaffold.domain.state.codecs.codec import Codec, Meter, TypeMismatch, unmetered
from open_scaffold.domain.state.patching.patches import Patch, parse_pointer
from open_scaffold.domain.state.views.drafts import Scope

ABSENT: Any = object()
Settler = Callable[["Settlement", Any, Any, Any, str], Any]


class _Settlers(dict[type, Settler]):
    def __missing__(self, cls: type) -> Settler:
        settler = self[cls] = settle_whole if cls is Codec else self[cls.__bases__[0]]
        return settler


SETTLERS = _Settlers()
"""For each class of codec, how to settle a value part by part. Any other is replaced whole."""


class Located(Exception):
    """A misfit whose path is complete."""

    def __init__(self, misfit: TypeMismatch, path: str) -> None:
        misfit.path[:0] = parse_pointer(path)[1:]
        self.misfit = misfit


class Settlement:
    """`at` is the JSON Pointer of the value in hand. Each method returns `old` itself if nothing differs."""

    __slots__ = ("kept", "patches", "scope")

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.patches: list[Patch] = []
        self.kept = 0
        """Rises whenever a part of the old state is kept."""

    def settle(self, codec: Codec, value: Any, old: Any, at: str) -> Any:
        if value is old:
            self.kept += 1
            return old
        patches, kept = len(self.patches), self.kept
        try:
            new = SETTLERS[type(codec)](self, codec, value, old, at)
        except TypeMismatch as misfit:
            raise Located(misfit, at) from None
        if new is old or self.scope.bases.get(id(value), ABSENT) is old:
            self.kept += 1
        elif (
            self.kept == kept
            and at
            and (len(self.patches) > patches + 1 or self.patches[-1]["path"] != at)
            and not _is_empty(old)
        ):
            # Nothing of the old value is left, so one patch says it best.
            self.patches[patches:] = [{"op": "replace", "path": at, "value": codec.encode(new, 0, unmetered())}]
        return new

    def write(self, op: str, codec: Codec, value: Any, at: str) -> Any:
        try:
            data, new = codec.store(value, at.count("/"))
        except TypeMismatch as misfit:
            raise Located(misfit, at) from None
        self.patches.append({"op": op, "path": at, "value": data})
        return new

    def remove(self, at: str) -> None:
        self.patches.append({"op": "remove", "path": at})


def settle_whole(work: Settlement, codec: Codec, value: Any, old: Any, at: str) -> Any:
    new = work.write("replace", codec, value, at)
    if new == old and fingerprint(codec, new) == fingerprint(codec, old):
        work.patches.pop()
        return old
    return new


def fingerprint(codec: Codec, value: Any) -> Any:
    """Equal only for values with the same stored form: unlike `==`, it tells True from 1."""
    try:
        return msgspec.json.encode(codec.encode(value, 0, Meter()))
    except TypeMismatch:
        return object()  # It is refused when it is written, and its path is known.


def _is_empty(value: Any) -> bool:
    return isinstance(value, Collection) and not value
