"""The one place where a value from outside is converted and validated. What is rebuilt from a log never comes here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

from pyrsistent import PVector

from open_scaffold.domain.state.codecs.codec import THAWED, Codec, Meter, TypeMismatch, check_depth
from open_scaffold.domain.state.codecs.constraints import Constrained
from open_scaffold.domain.state.codecs.containers import ANY, Entries, Items, Members, NamedEntries, Row, entries_of
from open_scaffold.domain.state.codecs.conversions import converted, unquoted
from open_scaffold.domain.state.codecs.records import Record
from open_scaffold.domain.state.codecs.scalars import NULL, Choice
from open_scaffold.domain.state.codecs.unions import OneOf


def runs_code(codec: Codec) -> bool:
    """Whether entering as this type may change a value, so that it must not happen twice."""
    return any(part.validator or (isinstance(part, Record) and part.layout.runs_code) for part in codec.within)


class Entry(NamedTuple):
    is_json: bool = True
    """Otherwise it is a Python value, in which a record has been validated by its own constructor."""
    strict: bool = False
    """Refuse unknown fields."""
    lenient: bool = False
    """A model wrote it, so the wrong JSON type is converted where it can mean only one thing."""

    def admit(self, codec: Codec, value: Any, depth: int = 0) -> Any:
        if codec.validator:
            return codec.validator(unquoted(codec, value, depth) if self.lenient else value, self, depth)
        return self.admit_parts(codec, value, depth)

    def admit_parts(self, codec: Codec, value: Any, depth: int) -> Any:
        """Without the validator of the whole."""
        if self.lenient:
            value = converted(codec, value)
        match codec:
            case Constrained():
                return codec.check(self.admit(codec.inner, value, depth))
            case OneOf():
                return self._member(codec, value, depth)
            case Choice() if codec.enum and not codec.affinity(value) > 1:
                with suppress(ValueError, TypeError):
                    return codec.enum(value) if not isinstance(value, bool) else codec.decode(value, depth, THAWED)
            case Record() if isinstance(value, Mapping):
                return self._record(codec, value, depth)
            case Entries() if isinstance(value, Mapping):
                return self._entries(codec, value, depth)
            case Items() | Members() if isinstance(value, list | tuple | PVector) or _are_sets(codec, value):
                items = self._each(repeat(codec.item), value, depth)
                if isinstance(codec, Members):
                    return codec.decode(codec.encode(items, depth, Meter()), depth, THAWED)
                return items if codec.cls is list else codec.build(items)
            case Row():
                return tuple.__new__(codec.cls, self._each(codec.items, codec._complete(value), depth))
        return codec.decode(value, depth, THAWED) if self.is_json else _checked(codec, value, depth)

    def part(self, codec: Codec, value: Any, depth: int, key: object) -> Any:
        check_depth(depth)
        try:
            return self.admit(codec, value, depth + 1)
        except TypeMismatch as misfit:
            raise misfit.under(key) from misfit.__cause__

    def _each(self, codecs: Iterable[Codec], items: Iterable[Any], depth: int) -> list[Any]:
        return [self.part(codec, item, depth, i) for i, (codec, item) in enumerate(zip(codecs, items, strict=False))]

    def _entries(self, codec: Entries, given: Mapping[Any, Any], depth: int) -> Any:
        entries = {}
        for key, part in entries_of(given):
            if isinstance(codec, NamedEntries) and key not in codec.fields and not self.strict:
                continue
            name = codec.encode_key(key)
            try:
                declared = codec.codec_at(name)
            except TypeMismatch as misfit:
                raise misfit.under(name) from None
            entries[codec.decode_key(name)] = self.part(declared, part, depth, name)
        codec.check_names(entries)
        if codec.cls is not dict:
            return codec.build(entries)
        return entries if codec.factory is None else defaultdict(codec.factory, entries)

    def _record(self, codec: Record, given: Mapping[Any, Any], depth: int) -> Any:
        values = {}
        for name, key in codec.match(given, self.strict).items():
            try:
                values[name] = self.part(codec.codecs.get(name, ANY), given[key], depth, key)
            except TypeMismatch:
                if name not in codec.layout.converted:
                    raise
                values[name] = given[key]
        return codec.build(values)

    def _member(self, codec: OneOf, value: Any, depth: int) -> Any:
        if value is None and NULL in codec.members:
            return None
        members = [member for member in codec.members if member is not NULL]
        if not self.is_json and not isinstance(value, dict | list) and not any(each.validator for each in members):
            return _checked(codec, value, depth)
        readers = codec.readers(value)
        readers += [each for each in members if each not in readers and (_may_convert(each) or not self.is_json)]
        misfits: list[TypeMismatch] = []
        # A member that knows every field goes before one that would drop some.
        for entry in (self,) if self.strict or len(readers) < 2 else (self._replace(strict=True), self):
            misfits = []
            for member in readers:
                try:
                    return entry.admit(member, value, depth)
                except TypeMismatch as misfit:
                    misfits.append(misfit)
        raise codec.likeliest(misfits, value)


def _may_convert(codec: Codec) -> bool:
    """Whether its validator may accept a JSON type that it is not stored as."""
    return bool(codec.validator) and (codec.reads_raw or not isinstance(codec, Record))


def _are_sets(codec: Codec, value: Any) -> bool:
    return isinstance(codec, Members) and isinstance(value, Set)


def _checked(codec: Codec, value: Any, depth: int) -> Any:
    if isinstance(codec, Record) and value.__class__ is codec.cls:
        return value
    return codec.decode(codec.encode(value, depth, Meter()), depth, THAWED)
