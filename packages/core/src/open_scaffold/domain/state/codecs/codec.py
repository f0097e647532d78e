"""A codec converts between the values of one declared type and their stored form."""

from __future__ import annotations

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from open_scaffold.domain.errors import StateError

Json: TypeAlias = Any
"""None, bool, int, float, str, or a list or str-keyed dict of them."""

PRIMITIVES = frozenset({str, int, float, bool, type(None)})
MAX_DEPTH = 100
MAX_VALUE_BYTES = 64 * 1024 * 1024


class TypeMismatch(Exception):
    """A value that does not fit. Containers add their keys as it passes, so only a failure pays for a path."""

    def __init__(self, reason: str, path: Iterable[object] = ()) -> None:
        self.reason = reason
        self.path = list(path)

    def under(self, key: object) -> TypeMismatch:
        self.path.insert(0, key)
        return self

    def error(self, where: str) -> StateError:
        steps = [f"/{escape(str(key))}" for key in self.path]
        shown = "".join(steps if len(steps) <= 12 else [*steps[:12], "/..."])
        place = f"{where or 'the value'} at {shown}" if steps else where or "the value"
        error = StateError(
            f"{place}: {self.reason}", details={"path": "".join(steps).encode(errors="replace").decode()}
        )
        error.__cause__ = self.__cause__
        return error


class Meter:
    """The room that one written value has left: a character takes a byte, and each part of a container eight."""

    __slots__ = ("left",)

    def __init__(self, left: float = MAX_VALUE_BYTES) -> None:
        self.left = left

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise too_large()

    def enter(self, parts: int, depth: int) -> None:
        check_depth(depth)
        self.spend(64 + 8 * parts)


def too_large() -> TypeMismatch:
    return TypeMismatch(f"it is larger than {MAX_VALUE_BYTES >> 20} MiB. Keep it in a file, and store the path.")


def unmetered() -> Meter:
    """For a whole state, which many writes may have grown past the limit on each."""
    return Meter(float("inf"))


def check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise TypeMismatch(
            f"it contains itself, or is nested over {MAX_DEPTH} levels deep. Refer to parts by an id instead."
        )


class Mode(NamedTuple):
    """How to decode."""

    read_only: bool = False
    strict: bool = False
    """Refuse unknown fields."""
    initialise: bool = False
    """Run a record's post-init code, for the attributes that it derives."""
    diagnose: bool = False
    """pydantic has refused the value, and only the `TypeMismatch` is wanted. Each model runs its validators."""


READ_ONLY = Mode(read_only=True, strict=True)
BARE = Mode()
THAWED = Mode(initialise=True)


class Codec(ABC):
    """`encode` checks and coerces any value; `decode` checks JSON. Neither shares a container with its argument."""

    label: str
    """What a message says was expected."""
    stored_as: tuple[type, ...] = ()
    """The JSON types that it reads."""
    classes: tuple[type, ...] = ()
    """The classes of its values, which tell the members of a union apart."""
    validator: Callable[[Any, Any, int], Any] | None = None
    """Set if the type is pydantic's. It takes an entering value, its `Entry` and its depth."""
    reads_raw = False
    """Its validator must see a value just as it was sent."""

    @abstractmethod
    def encode(self, value: Any, depth: int, meter: Meter) -> Json: ...

    @abstractmethod
    def decode(self, data: Json, depth: int, mode: Mode) -> Any: ...

    def store(self, value: Any, depth: int) -> tuple[Json, Any]:
        """The stored form of a written value, and the read-only value that comes back from it."""
        data = self.encode(value, depth, Meter())
        return data, self.decode(data, depth, READ_ONLY)

    def parts(self) -> Iterable[Codec]:
        return ()

    @cached_property
    def within(self) -> list[Codec]:
        """This codec, and those of its parts at any depth. It must not be read before the codec is whole."""
        found = [self]
        for each in found:
            found += [part for part in dict.fromkeys(each.parts()) if part not in found]
        return found

    def affinity(self, data: Json) -> int:
        """A union tries the members with the highest affinity first, and never those with 0."""
        return 1 if isinstance(data, self.stored_as) else 0

    def mismatch(self, value: object) -> TypeMismatch:
        return TypeMismatch(f"expected {self.label}, got {show(value)}.")


def show(value: object) -> str:
    if value is None:
        return "None"
    name = next((kind.__name__ for kind in (list, dict, set) if isinstance(value, kind)), value.__class__.__name__)
    brief = isinstance(value, str | float) or (isinstance(value, int) and value.bit_length() < 128)
    return f"{name} {reprlib.repr(value)}" if brief else name


def escape(key: str) -> str:
    """A key as one step of a JSON Pointer."""
    return key.replace("~", "~0").replace("/", "~1")
