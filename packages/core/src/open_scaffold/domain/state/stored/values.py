"""Values and whole states, to and from their stored form."""

from __future__ import annotations

from typing import Any, TypeVar, get_origin

from open_scaffold.domain.state.codecs.codec import (
    MAX_VALUE_BYTES,
    PRIMITIVES,
    READ_ONLY,
    THAWED,
    Codec,
    Json,
    Meter,
    TypeMismatch,
    unmetered,
)
from open_scaffold.domain.state.codecs.compiler import codec_for, is_record
from open_scaffold.domain.state.codecs.containers import ANY
from open_scaffold.domain.state.codecs.entering import Entry, runs_code
from open_scaffold.domain.state.codecs.record_views import read_only_codec
from open_scaffold.domain.state.codecs.records import Record
from open_scaffold.domain.state.views.drafts import DRAFTERS
from open_scaffold.domain.state.views.readonly import ReadOnlyDict, ReadOnlyList

S = TypeVar("S")
STATE = "the state"


def to_json(value: Any, declared: Any = Any, *, where: str = "") -> Json:
    """The stored form of a value, in fresh builtins. `where` names the value in an error."""
    if (
        type(value) is str
        and (declared is Any or declared is str)
        and value.isascii()
        and len(value) <= MAX_VALUE_BYTES
    ):
        return value
    try:
        return codec_for(declared).encode(value, 0, Meter())
    except TypeMismatch as misfit:
        raise misfit.error(where) from misfit.__cause__


def from_json(data: Json, declared: Any = Any, *, where: str = "", strict: bool = False, lenient: bool = False) -> Any:
    """JSON from outside as a fresh, validated value of the declared type. `Entry` explains the options."""
    try:
        return Entry(strict=strict, lenient=lenient).admit(codec_for(declared), data)
    except TypeMismatch as misfit:
        raise misfit.error(where) from misfit.__cause__


def validated(value: Any, declared: Any, *, where: str = "") -> Any:
    """A Python value from the user's code, once the type's validators have had it."""
    try:
        return Entry(is_json=False, strict=True).admit(codec_for(declared), value) if validates(declared) else value
    except TypeMismatch as misfit:
        raise misfit.error(where) from misfit.__cause__


def validates(declared: Any) -> bool:
    """Whether the type has code of its own, which must see a value only once."""
    return runs_code(declared_codec(declared))


def rebuild(data: Json, declared: Any, *, where: str = "") -> Any:
    """A fresh value from its stored form. It was validated when it entered, and is not again."""
    try:
        return codec_for(declared).decode(data, 0, THAWED)
    except TypeMismatch as misfit:
        raise misfit.error(where) from misfit.__cause__


def declared_codec(declared: Any) -> Codec:
    try:
        return codec_for(declared)
    except TypeMismatch as misfit:
        raise misfit.error(f"the type {getattr(declared, '__name__', declared)}") from misfit.__cause__


def check_type(declared: Any) -> None:
    """Raise `StateError` if values of this type cannot be stored."""
    declared_codec(declared)


def field_names(record_type: Any) -> list[str] | None:
    """The attribute names of a record's fields; None for a dict."""
    if not is_record(get_origin(record_type) or record_type):
        return None
    codec = declared_codec(record_type)
    return list(codec.fields) if isinstance(codec, Record) else None


def state_type(state: Any) -> type:
    """The user's own class, whether the state is ordinary, read-only or a draft."""
    if isinstance(state, dict):
        return dict
    cls: type = list if isinstance(state, list) else state.__class__
    return cls


def checked_codec(state: Any) -> Codec | None:
    """The codec of a state that is read-only, and so has been checked; None for any other value."""
    if type(state) is ReadOnlyDict:
        return getattr(state, "_codec", None)
    return read_only_codec(state)


def is_read_only(value: Any) -> bool:
    """Whether nothing in a value can change, as is so for any part of a state. It may say no to one that cannot."""
    kind = type(value)
    if kind in PRIMITIVES or kind is ReadOnlyDict or kind is ReadOnlyList or read_only_codec(value):
        return True
    # A frozen record has no stand-in, so only its fields tell one of the state from one that holds a plain list.
    codec = codec_for(kind) if kind in DRAFTERS and is_record(kind) else None
    return isinstance(codec, Record) and all(map(is_read_only, codec.values(value).values()))


def as_root(state: S, codec: Codec) -> S:
    """Mark a read-only value as a whole state, which knows its own codec."""
    if isinstance(state, ReadOnlyDict):
        state._codec = codec
    elif isinstance(codec, Record) and type(state) is codec.cls:
        state = codec.layout.assemble(codec.read_only_class, codec.values(state))
    return state


def state_codec(state: Any) -> Codec:
    return checked_codec(state) or (ANY if state is None else declared_codec(state_type(state)))


def load_state(data: Json, state_type: type[S]) -> S:
    """Read-only state from its stored form. A field that the type lacks is refused; a new one takes its default."""
    codec = declared_codec(state_type)
    try:
        state: S = codec.decode(data, 0, READ_ONLY)
    except TypeMismatch as misfit:
        raise misfit.error(STATE) from misfit.__cause__
    return as_root(state, codec)


def dump_state(state: Any) -> Json:
    """The stored form of a whole state, with every field."""
    try:
        return state_codec(state).encode(state, 0, unmetered())
    except TypeMismatch as misfit:
        raise misfit.error(STATE) from misfit.__cause__


def freeze(state: S) -> S:
    """A checked, read-only copy."""
    if checked_codec(state):
        return state
    frozen: S = load_state(dump_state(state), state_type(state))
    return frozen


def thaw(state: S) -> S:
    """An ordinary, mutable deep copy, made of the user's own classes."""
    thawed: S = state_codec(state).decode(dump_state(state), 0, THAWED)
    return thawed
