"""Limits and descriptions from `Annotated`. msgspec, pydantic and annotated-types share their names."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from open_scaffold.domain.state.codecs.codec import BARE, Codec, Json, Meter, Mode, TypeMismatch, show

_RULES: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "gt": (operator.gt, "a value greater than {}"),
    "ge": (operator.ge, "a value of at least {}"),
    "lt": (operator.lt, "a value less than {}"),
    "le": (operator.le, "a value of at most {}"),
    "multiple_of": (lambda value, step: Decimal(str(value)) % Decimal(str(step)) == 0, "a multiple of {}"),
    "min_length": (lambda value, least: len(value) >= least, "a length of at least {}"),
    "max_length": (lambda value, most: len(value) <= most, "a length of at most {}"),
    "pattern": (lambda value, pattern: re.search(pattern, value), "text that matches {!r}"),
    "tz": (lambda value, aware: (value.tzinfo is not None) == aware, "a time with tz={}"),
}
_NOTES = ("title", "description", "examples", "extra_json_schema")


class Constrained(Codec):
    enforced = True
    """False if a validator may change the value once the limits have been checked."""

    def __init__(self, inner: Codec, limits: dict[str, Any], notes: dict[str, Any]) -> None:
        self.inner = inner
        self.limits = limits
        self.notes = notes
        self.label, self.stored_as, self.classes = inner.label, inner.stored_as, inner.classes

    def parts(self) -> Iterable[Codec]:
        return (self.inner,)

    def affinity(self, data: Json) -> int:
        return self.inner.affinity(data)

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        data = self.inner.encode(value, depth, meter)
        if self.limits:
            self.check(data if isinstance(data, list | dict) else self.inner.decode(data, depth, BARE))
        return data

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        return self.check(self.inner.decode(data, depth, mode))

    def check(self, value: Any) -> Any:
        for name, limit in self.limits.items() if value is not None and self.enforced else ():
            holds, wanted = _RULES[name]
            try:
                fits = holds(value, limit)
            except (TypeError, AttributeError, ArithmeticError, re.error):
                continue  # The limit is meant for another member of a union, or only its own library can read it.
            if not fits:
                found = f"a length of {len(value)}" if name.endswith("length") else show(value)
                raise TypeMismatch(f"expected {wanted.format(limit)}, got {found}.")
        return value


def constrain(inner: Codec, metadata: Iterable[Any]) -> Codec:
    # A pydantic `Field` keeps its limits in a list of its own.
    items = [part for item in metadata for part in (item, *getattr(item, "metadata", ()))]
    limits, notes = (
        {
            name: found
            for item in items
            if not isinstance(item, str)
            for name in names
            if (found := getattr(item, name, None)) is not None
        }
        for names in (_RULES, _NOTES)
    )
    for item in items:
        if isinstance(item, str):
            notes.setdefault("description", item)
    return Constrained(inner, limits, notes) if limits or notes else inner
