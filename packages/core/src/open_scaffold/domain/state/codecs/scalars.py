"""Codecs for values that have no parts."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from open_scaffold.domain.state.codecs.codec import (
    MAX_VALUE_BYTES,
    Codec,
    Json,
    Meter,
    Mode,
    TypeMismatch,
    too_large,
    unmetered,
)
from open_scaffold.domain.text import storable

MAX_INT_BITS = 14_000  # Python parses no integer of over 4,300 digits.


def from_numpy(value: Any) -> Any:
    """The built-in that equals a numpy number, bool or string. Any other value is given back as it is."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic) and value.dtype.kind in "biufU":
        return value.item()
    return value


def advice_for(value: Any) -> str | None:
    """How to store an array or a table, whose type no declaration can bring back."""
    if hasattr(value, "to_dict") and hasattr(value, "columns"):
        return "Store its rows: `json.loads(frame.to_json(orient='records', date_format='iso', double_precision=15))`."
    return "Store its `.tolist()`." if hasattr(value, "tolist") else None


class Primitive(Codec):
    """A value that is its own stored form."""

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        return self.check(value)

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        return self.check(data)

    def store(self, value: Any, depth: int) -> tuple[Json, Any]:
        data = self.check(value)
        return data, data

    def check(self, value: Any) -> Any:
        if type(value) not in self.classes and type(value := from_numpy(value)) not in self.classes:
            raise self.mismatch(value)
        return value

    def affinity(self, data: Json) -> int:
        return 2 if type(data) in self.classes else super().affinity(data)


class Null(Primitive):
    label = "None"
    stored_as = classes = (type(None),)


class Boolean(Primitive):
    label = "bool"
    stored_as = classes = (bool,)


class String(Primitive):
    label = "str"
    stored_as = classes = (str,)

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        text = value if type(value) is str and value.isascii() else self.check(value)
        meter.spend(len(text))
        return text

    def store(self, value: Any, depth: int) -> tuple[Json, Any]:
        text = self.check(value)
        if len(text) > MAX_VALUE_BYTES:
            raise too_large()
        return text, text

    def check(self, value: Any) -> str:
        if type(value) is str and value.isascii():
            return value
        if not isinstance(value, str):
            raise self.mismatch(value)
        return storable(str.__str__(value))


class Integer(Primitive):
    label = "int"
    stored_as = (int, float)
    classes = (int,)

    def check(self, value: Any) -> int:
        if type(value) is not int:
            value = from_numpy(value)
            whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
            if not whole or isinstance(value, bool):
                raise self.mismatch(value)
            value = int(value)
        if value.bit_length() > MAX_INT_BITS:
            raise TypeMismatch("the integer is too long to be read back. Store it as text.")
        return int(value)


class Number(Primitive):
    label = "float"
    stored_as = (int, float)
    classes = (float,)

    def check(self, value: Any) -> float:
        if type(value) is not float:
            value = from_numpy(value)
        if not isinstance(value, int | float) or isinstance(value, bool):
            raise self.mismatch(value)
        try:
            number = float(value)
        except OverflowError:
            raise TypeMismatch("the integer is too large for a float.") from None
        if not math.isfinite(number):
            raise TypeMismatch(f"JSON cannot hold {number} (NaN and infinity have no form in it). Use None instead.")
        return number


def _as_base(value: Any) -> Any:
    """A subclass of datetime or timedelta, such as pandas has, as its base class if that loses nothing."""
    base: datetime | timedelta
    if isinstance(value, datetime) and type(value) is not datetime:
        base = datetime.fromisoformat(value.isoformat())
    elif isinstance(value, timedelta) and type(value) is not timedelta:
        base = timedelta(value.days, value.seconds, value.microseconds)
    else:
        return value
    if base != value:
        raise TypeMismatch("its nanoseconds would be lost. Round it, as with `.round('us')`.")
    return base


class Formatted(Codec):
    """A value that msgspec writes as text."""

    def __init__(self, cls: type, form: str, stored_as: tuple[type, ...] = (str,)) -> None:
        self.cls = cls
        self.label = f"{cls.__name__} ({form})"
        self.classes = (cls,)
        self.stored_as = stored_as

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        text = msgspec.to_builtins(self._read(value))
        meter.spend(len(text))
        return text

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        return self._read(data)

    def _read(self, value: Any) -> Any:
        try:
            result: Any = msgspec.convert(value if type(value) is str else _as_base(value), self.cls)
        except ValueError:
            raise self.mismatch(value) from None
        if isinstance(result, Decimal) and not result.is_finite():
            raise TypeMismatch(f"Decimal {result} is not a finite number. Use None instead.")
        return result


class FilePath(Codec):
    label = "a path"
    stored_as = (str,)
    classes = (PurePath,)

    def __init__(self, cls: type[PurePath]) -> None:
        self.cls = cls

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        if not isinstance(value, str | PurePath):
            raise self.mismatch(value)
        return STRING.encode(str(self.cls(value)), depth, meter)

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        if not isinstance(data, str):
            raise self.mismatch(data)
        return self.cls(storable(data))


class Choice(Codec):
    """One of a fixed list of values: a Literal, or the members of an Enum."""

    def __init__(self, options: Sequence[Any], stored: Sequence[Json], enum: type[Enum] | None = None) -> None:
        self.enum = enum
        self.options = list(zip(options, stored, strict=True))
        self.label = f"one of {', '.join(map(repr, stored))}"
        self.classes = tuple(dict.fromkeys(map(type, options)))
        self.stored_as = tuple({type(data) for data in stored})

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        for option, data in self.options:
            if option is value or (type(data) is type(value) and data == value):
                return data.copy() if isinstance(data, list | dict) else data
        if isinstance(value, Enum) and self.enum is None and isinstance(value, str | int):
            return self.encode(value.value, depth, meter)
        if type(builtin := from_numpy(value)) is not type(value):
            return self.encode(builtin, depth, meter)
        raise self.mismatch(value)

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        for option, stored in self.options:
            if type(stored) is type(data) and stored == data:
                return option
        raise self.mismatch(data)

    def affinity(self, data: Json) -> int:
        return 3 if any(stored == data for _, stored in self.options) else super().affinity(data)


class Flags(Codec):
    """Any combination of a Flag's members, stored as its number."""

    stored_as = (int,)

    def __init__(self, enum: type[Flag]) -> None:
        self.enum = enum
        self.label = enum.__name__
        self.classes = (enum,)

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        return self._read(value).value

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        return self._read(data)

    def _read(self, value: Any) -> Flag:
        try:
            return self.enum(value)
        except (ValueError, TypeError):
            raise self.mismatch(value) from None


def sort_key(codec: Codec, value: Any) -> tuple[int, Any]:
    """The order in which the members of a set are stored; it does not depend on the hash seed."""
    data = codec.encode(value, 0, unmetered())
    if isinstance(data, int | float):
        return 0, data
    return (1, data) if isinstance(data, str) else (2, msgspec.json.encode(data))


NULL, BOOLEAN, STRING, INTEGER, NUMBER = Null(), Boolean(), String(), Integer(), Number()
FORMATTED: dict[type, Codec] = {
    datetime: Formatted(datetime, "ISO 8601, such as 2030-01-31T09:30:00Z"),
    date: Formatted(date, "such as 2030-01-31"),
    time: Formatted(time, "such as 09:30:00"),
    timedelta: Formatted(timedelta, "ISO 8601, such as PT90S"),
    Decimal: Formatted(Decimal, "such as '1.50'", (str, int, float)),
    UUID: Formatted(UUID, "32 hexadecimal digits"),
    bytes: Formatted(bytes, "base64 text"),
}
SCALARS: dict[Any, Codec] = {None: NULL, type(None): NULL, bool: BOOLEAN, str: STRING, int: INTEGER, float: NUMBER}
SCALARS.update(FORMATTED)
