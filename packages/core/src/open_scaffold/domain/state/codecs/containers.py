"""Codecs for sequences, sets and mappings, and for values with no declared type."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from enum import Enum
from functools import partial
from itertools import repeat
from pathlib import PurePath
from typing import Any

import msgspec
from pyrsistent import PMap, PVector, pmap, pvector

from open_scaffold.domain.errors import suggest
from open_scaffold.domain.state.codecs.codec import (
    BARE,
    Codec,
    Json,
    Meter,
    Mode,
    TypeMismatch,
    check_depth,
    show,
    unmetered,
)
from open_scaffold.domain.state.codecs.scalars import (
    BOOLEAN,
    FORMATTED,
    INTEGER,
    NUMBER,
    STRING,
    advice_for,
    from_numpy,
    sort_key,
)
from open_scaffold.domain.state.views.readonly import (
    ReadOnlyList,
    StateDict,
    check_intact,
    read_only_dict,
    read_only_list,
    read_only_set,
)


def items_of(value: Any) -> Iterable[Any]:
    """Iterate without drafting each item."""
    if type(value) is ReadOnlyList:
        check_intact(value)
    return list.__iter__(value) if isinstance(value, list) else value


def entries_of(value: Any) -> Iterable[tuple[Any, Any]]:
    entries: Iterable[tuple[Any, Any]] = dict.items(value) if isinstance(value, StateDict) else value.items()
    return entries


def convert_items(converters: Iterable[Callable[..., Any]], items: Any, depth: int, context: Meter | Mode) -> list[Any]:
    check_depth(depth)
    result: list[Any] = []
    try:
        for convert, item in zip(converters, items_of(items), strict=False):
            result.append(convert(item, depth + 1, context))
    except TypeMismatch as misfit:
        raise misfit.under(len(result)) from misfit.__cause__
    return result


class Items(Codec):
    """A list, a PVector, or a tuple of any length."""

    label = "a list"
    stored_as = (list,)

    def __init__(self, item: Codec, cls: type = list) -> None:
        self.item = item
        self.cls = cls
        self.classes = (cls,)

    def parts(self) -> Iterable[Codec]:
        return (self.item,)

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        if not isinstance(value, list | tuple | PVector):
            raise self.mismatch(value)
        meter.enter(len(value), depth)
        return convert_items(repeat(self.item.encode), value, depth, meter)

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        if not isinstance(data, list | tuple):
            raise self.mismatch(data)
        items = convert_items(repeat(self.item.decode), data, depth, mode)
        return self.build(items) if mode.read_only or self.cls is not list else items

    def build(self, items: list[Any]) -> Any:
        """The read-only value that holds these items."""
        if self.cls is list:
            return read_only_list(items)
        return tuple(items) if self.cls is tuple else pvector(items)


class Row(Codec):
    """A tuple of fixed length, or a NamedTuple."""

    stored_as = (list,)

    def __init__(self, items: Sequence[Codec], cls: Any = tuple) -> None:
        self.items = items
        self.cls = cls
        self.classes = (cls,)
        self.label = "a list" if cls is tuple else f"{cls.__name__} (a list of {', '.join(cls._fields)})"

    def parts(self) -> Iterable[Codec]:
        return self.items

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        meter.enter(len(self.items), depth)
        return convert_items((item.encode for item in self.items), self._complete(value), depth, meter)

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        items = convert_items((item.decode for item in self.items), self._complete(data), depth, mode)
        return tuple.__new__(self.cls, items)

    def _complete(self, value: Any) -> Sequence[Any]:
        if self.cls is not tuple and isinstance(value, list | tuple | dict) and type(value) is not self.cls:
            try:
                value = self.cls(**value) if isinstance(value, dict) else self.cls(*value)
            except TypeError:
                raise self.mismatch(value) from None
        if not isinstance(value, list | tuple):
            raise self.mismatch(value)
        if len(value) != len(self.items):
            raise TypeMismatch(f"expected {len(self.items)} items, got {len(value)}.")
        return value


class Members(Codec):
    """A set or frozenset, stored as a sorted list."""

    label = "a set (a list, in JSON)"
    stored_as = (list,)
    classes = (set, frozenset)

    def __init__(self, item: Codec, cls: type) -> None:
        self.item = item
        self.cls = cls
        self.key = partial(sort_key, item)

    def parts(self) -> Iterable[Codec]:
        return (self.item,)

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        if not isinstance(value, Set | list | tuple):
            raise self.mismatch(value)
        meter.enter(len(value), depth)
        # Members that differ may share a stored form, so those that remain are found by decoding.
        members = self._distinct(convert_items(repeat(self.item.encode), value, depth, meter), depth, BARE)
        return convert_items(repeat(self.item.encode), sorted(members, key=self.key), depth, unmetered())

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        if not isinstance(data, list | tuple):
            raise self.mismatch(data)
        members = self._distinct(data, depth, mode)
        if self.cls is frozenset:
            return frozenset(members)
        return read_only_set(sorted(members, key=self.key)) if mode.read_only else members

    def _distinct(self, data: Json, depth: int, mode: Mode) -> set[Any]:
        members = convert_items(repeat(self.item.decode), data, depth, mode)
        try:
            return set(members)
        except TypeError:
            raise TypeMismatch(
                "its members would not come back hashable. Declare them, as in set[tuple[int, int]]."
            ) from None


class Entries(Codec):
    """A dict, a defaultdict (with a `factory`) or a PMap. A key that is not text is stored as the text of its JSON."""

    label = "an object"
    stored_as = (dict,)

    def __init__(self, key: Codec, value: Codec, cls: type = dict, factory: Callable[[], Any] | None = None) -> None:
        self.factory = factory
        self.key = key
        self.text_keys = key is STRING or key is ANY
        self.value = value
        self.cls = cls
        self.classes = (cls,)

    def parts(self) -> Iterable[Codec]:
        return self.key, self.value

    def starting_as(self, default: Any) -> Entries:
        """A field whose default is a defaultdict stays one, though it is declared as a dict."""
        if isinstance(default, defaultdict) and self.cls is dict:
            factory, value = default.default_factory, self.value
            if factory and type(value) is Entries:
                value = value.starting_as(factory())
            return Entries(self.key, value, dict, factory)
        return self

    def codec_at(self, name: str) -> Codec:
        return self.value

    def check_names(self, names: Mapping[Any, Any]) -> None:
        """Any keys will do."""

    def encode_key(self, key: Any) -> str:
        if self.text_keys:
            if type(key) is str and key.isascii():
                return key
            if isinstance(key, str) and not (self.key is ANY and isinstance(key, Enum)):
                return STRING.check(key)
            raise TypeMismatch(
                f"the key {show(key)} would come back as text. Use str keys, or declare the field as "
                f"dict[{type(from_numpy(key)).__name__}, ...]."
            )
        data = self.key.encode(self.decode_key(key) if type(key) is str else key, 0, Meter())
        name = data if isinstance(data, str) else msgspec.json.encode(data).decode()
        if self.key.encode(self.decode_key(name), 0, Meter()) != data:
            raise TypeMismatch(f"the key {show(key)} would come back as text. Declare keys of one type.")
        return name

    def decode_key(self, name: Any) -> Any:
        if self.text_keys:
            return STRING.check(name)
        try:
            return self.key.decode(name, 0, BARE)
        except TypeMismatch as misfit:
            try:
                return self.key.decode(msgspec.json.decode(name), 0, BARE)
            except (TypeMismatch, ValueError, TypeError):
                raise TypeMismatch(f"the key does not fit: {misfit.reason}") from None

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        if not isinstance(value, dict | Mapping):
            raise self.mismatch(value)
        meter.enter(len(value), depth)
        data = {}
        for key, part in entries_of(value):
            name = self.encode_key(key)
            try:
                meter.left -= len(name)
                data[name] = self.codec_at(name).encode(part, depth + 1, meter)
            except TypeMismatch as misfit:
                raise misfit.under(name) from misfit.__cause__
        self.check_names(data)
        # A PMap iterates in an order that changes with the hash seed.
        return dict(sorted(data.items())) if not isinstance(value, dict) and isinstance(value, PMap) else data

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        if not isinstance(data, dict):
            raise self.mismatch(data)
        check_depth(depth)
        entries = {}
        for name, part in data.items():
            try:
                entries[self.decode_key(name)] = self.codec_at(name).decode(part, depth + 1, mode)
            except TypeMismatch as misfit:
                raise misfit.under(name) from misfit.__cause__
        self.check_names(entries)
        if mode.read_only or self.cls is not dict:
            return self.build(entries)
        return entries if self.factory is None else defaultdict(self.factory, entries)

    def build(self, entries: dict[Any, Any]) -> Any:
        return read_only_dict(entries, self.factory) if self.cls is dict else pmap(entries)


class NamedEntries(Entries):
    """A TypedDict."""

    def __init__(self, declared: type) -> None:
        super().__init__(STRING, ANY)
        self.declared = declared
        self.label = f"{declared.__name__} (an object)"
        self.fields: dict[str, Codec] = {}
        self.required: list[str] = []

    def parts(self) -> Iterable[Codec]:
        return self.fields.values()

    def affinity(self, data: Json) -> int:
        return super().affinity(data) and 1 + (data.keys() <= self.fields.keys()) + (data.keys() == self.fields.keys())

    def codec_at(self, name: str) -> Codec:
        if name not in self.fields:
            raise TypeMismatch(f"{self.declared.__name__} has no field {name!r}. {suggest(name, self.fields)}")
        return self.fields[name]

    def check_names(self, names: Mapping[Any, Any]) -> None:
        for name in self.required:
            if name not in names:
                raise TypeMismatch(f"the required field {name!r} is missing.")

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        if isinstance(data, dict) and not mode.strict:
            data = {name: part for name, part in data.items() if name in self.fields}
        return super().decode(data, depth, mode)


_DECLARABLE = (
    "__dataclass_fields__",
    "__attrs_attrs__",
    "__struct_fields__",
    "_fields",
    "__get_pydantic_core_schema__",
)


class Undeclared(Codec):
    """Plain JSON, which is all that comes back where no type is declared."""

    label = "JSON"
    stored_as = classes = (object,)

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        if value is None or value is True or value is False:
            return value
        return (_PLAIN.get(type(value)) or self._codec_for(value)).encode(value, depth, meter)

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        if data is None or data is True or data is False or (type(data) is str and data.isascii()):
            return data
        return (_PLAIN.get(type(data)) or self._codec_for(data)).decode(data, depth, mode)

    def store(self, value: Any, depth: int) -> tuple[Json, Any]:
        codec = _PLAIN.get(type(value))
        return codec.store(value, depth) if codec else super().store(value, depth)

    def _codec_for(self, value: Any) -> Codec:
        if not isinstance(value, Enum) and not (isinstance(value, tuple) and hasattr(value, "_fields")):
            for cls, codec in _PLAIN.items():
                if isinstance(value, cls):
                    return codec
        if type(builtin := from_numpy(value)) is not type(value):
            return _PLAIN.get(type(builtin), BOOLEAN)
        # A subclass such as pandas' Timestamp can be declared only as its base.
        base = next((cls for cls in (*FORMATTED, set, frozenset, PVector, PMap) if isinstance(value, cls)), None)
        name = base.__name__ if base else show(value).split()[0]
        if not (base or isinstance(value, Enum | PurePath) or any(hasattr(type(value), mark) for mark in _DECLARABLE)):
            advice = advice_for(value) or "Convert it to plain JSON, such as text, a list or a dict."
            raise TypeMismatch(f"a value of type {name} cannot be stored. {advice}")
        raise TypeMismatch(
            f"a value of type {name} would not come back from JSON, as no type is declared for it. Declare a field "
            f"of type {name} in a dataclass or other record (for a step's result, use `output=`), or store plain "
            "JSON."
        )


ANY: Codec = Undeclared()
ANY_LIST = Items(ANY)
ANY_DICT = Entries(ANY, ANY)
_PLAIN: dict[type, Codec] = {str: STRING, int: INTEGER, float: NUMBER, list: ANY_LIST, tuple: ANY_LIST, dict: ANY_DICT}
