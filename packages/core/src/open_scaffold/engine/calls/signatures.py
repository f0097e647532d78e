"""What a durable call is known by: its name, and its arguments or its key."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import msgspec

from open_scaffold.domain.errors import InvalidInput, StateError
from open_scaffold.domain.state import pack
from open_scaffold.domain.text import shortened
from open_scaffold.domain.values import plain

_LONGEST_SHOWN = 500
_encode = msgspec.json.Encoder(order="sorted").encode


class Signature(NamedTuple):
    name: str
    digest: str
    shown: str
    """The arguments, for people. They are not logged whole, as one may be a history that grows with every call."""

    def __str__(self) -> str:
        return f"{self.name}({self.shown})"


def signature_of(
    kind: str, name: str, key: object, arguments: Sequence[Any], keywords: Mapping[str, Any] = MappingProxyType({})
) -> Signature:
    try:
        if key is not None:
            text = f"key={_json(key, 'the key')}"
        else:
            given = [_json(each, "an argument") for each in arguments]
            text = ", ".join([*given, *(f"{each}={_json(keywords[each], each)}" for each in sorted(keywords))])
    except StateError as refusal:
        fix = "Give a key= that stands for the arguments" if key is None else "Give text or a number as the key"
        raise InvalidInput(f"{name}() could not be recognised after a crash: {refusal.message} {fix}.") from None
    digest = hashlib.blake2b(f"{kind}:{name}({text})".encode(), digest_size=12).hexdigest()
    return Signature(name, digest, shortened(text, _LONGEST_SHOWN))


def _json(value: Any, where: str) -> str:
    return _encode(_in_order(value, where)).decode()


def _in_order(value: Any, where: str) -> Any:
    """A set's order differs between processes. `plain` would keep it, but the stored form sorts it."""
    try:
        return pack(value, (), where=where)[0]
    except StateError:
        return plain(value, where)
