"""The codec for dataclasses, attrs classes, Structs and pydantic models."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from open_scaffold.domain.errors import describe, suggest
from open_scaffold.domain.state.codecs.codec import (
    BARE,
    THAWED,
    Codec,
    Json,
    Meter,
    Mode,
    TypeMismatch,
    check_depth,
    escape,
    unmetered,
)
from open_scaffold.domain.state.codecs.containers import ANY
from open_scaffold.domain.state.codecs.layouts import Field, Layout
from open_scaffold.domain.state.codecs.record_views import draft_class, read_only_class
from open_scaffold.domain.state.codecs.scalars import Choice

_read = object.__getattribute__  # Passes by a draft's own attribute hook.


class Record(Codec):
    """Every field is stored, defaults too, so that a patch always finds its path."""

    stored_as: tuple[type, ...] = (dict,)

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.cls = layout.cls
        self.classes = (layout.cls,)
        self.label = f"{layout.cls.__name__} (an object)"
        self.fields: dict[str, Field] = {}
        self.codecs: dict[str, Codec] = {}
        self.names: dict[str, str] = {}
        """The field that each accepted key stands for."""
        self.steps: dict[str, str] = {}
        """What each field adds to a JSON Pointer."""

    def add(self, field: Field, codec: Codec) -> None:
        self.fields[field.name] = field
        self.codecs[field.name] = codec
        self.names = dict.fromkeys(field.aliases, field.name) | self.names | {field.key: field.name}
        self.steps[field.name] = "" if self.key_of(field.name) is None else f"/{escape(field.key)}"

    def parts(self) -> Iterable[Codec]:
        return self.codecs.values()

    def key_of(self, name: str) -> str | None:
        """Where a field is stored; None if it is the record's whole stored form."""
        return self.fields[name].key if name in self.fields else name

    @cached_property
    def read_only_class(self) -> type:
        return read_only_class(self)

    @property
    def is_its_own_view(self) -> bool:
        """A class that is frozen already needs no stand-in, except as the root, whose class marks it as checked."""
        return self.layout.frozen and not self.layout.has_post_init and not self.layout.keeps_extras

    @cached_property
    def nested_class(self) -> type:
        return self.classes[0] if self.is_its_own_view else self.read_only_class

    @cached_property
    def draft_class(self) -> type:
        return draft_class(self)

    def values(self, record: Any) -> dict[str, Any]:
        values = {}
        try:
            for name in self.fields:
                values[name] = _read(record, name)
        except AttributeError as error:
            raise TypeMismatch(f"the field {error.name!r} has no value. Give it a default.") from None
        return values | self.layout.extras(record) if self.layout.keeps_extras else values

    def thaw(self, record: Any) -> Any:
        return self.decode(self.encode(record, 0, unmetered()), 0, THAWED)

    def affinity(self, data: Json) -> int:
        if not isinstance(data, dict):
            return 0
        if (tag := self.layout.tag) and tag[0] in data:
            return 4 if data[tag[0]] == tag[1] else 0
        for name, field in self.fields.items():
            choice = self.codecs[name]
            if type(choice) is Choice and field.key in data and choice.affinity(data[field.key]) < 3:
                return 1  # A Literal field says that the data is meant for another record.
        return 3 if len(data) == len(self.fields) and data.keys() <= self.names.keys() else 2

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        if value.__class__ is not self.cls:
            if isinstance(value, self.cls):
                name = value.__class__.__name__
                raise TypeMismatch(
                    f"{name} would come back as its base class {self.cls.__name__}. Declare a union that names {name}."
                )
            value = self.coerce(value, depth)
        meter.enter(len(self.fields), depth)
        data: dict[Any, Any] = dict([self.layout.tag]) if self.layout.tag else {}
        for name, part in self.values(value).items():
            key = self.key_of(name)
            try:
                data[key] = self.codecs.get(name, ANY).encode(part, depth + 1, meter)
            except TypeMismatch as misfit:
                raise (misfit if key is None else misfit.under(key)) from misfit.__cause__
        return data.get(None, data)

    def coerce(self, value: Any, depth: int) -> Any:
        """The record that a dict stands for."""
        if not isinstance(value, Mapping):
            raise self.mismatch(value)
        check_depth(depth)
        values = {}
        for name, key in self.match(value, strict=True).items():
            codec = self.codecs.get(name, ANY)
            try:
                values[name] = codec.decode(codec.encode(value[key], depth + 1, Meter()), depth + 1, THAWED)
            except TypeMismatch as misfit:
                raise misfit.under(key) from misfit.__cause__
        return self.build(values)

    def build(self, values: dict[str, Any]) -> Any:
        """A new record, as its class makes it. A field that the constructor does not take is set afterwards."""
        record = self.construct(values)
        for name in values:
            if self.fields[name].argument is None:
                self.layout.put(record, name, values[name])
        return record

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        if not isinstance(data, dict):
            raise self.mismatch(data)
        check_depth(depth)
        keys = self.match(data, mode.strict)
        values = self._decode_fields(data, keys, depth, mode)
        missing = [field for name, field in self.fields.items() if name not in values]
        if missing:
            values = self._with_defaults(values, missing, data, keys, depth, mode)
        if mode.read_only:
            return self.layout.assemble(self.nested_class, values)
        if mode.initialise and self.layout.has_post_init:
            return self._initialised(values, depth)
        return self.layout.assemble(self.cls, values)

    def match(self, data: Mapping[Any, Any], strict: bool) -> dict[str, str]:
        """For each field that the data holds, its key there."""
        keys = {}
        tag = self.layout.tag
        for key in data:
            if key in self.names:
                keys[self.names[key]] = key
            elif tag and key == tag[0]:
                if data[key] != tag[1]:
                    raise TypeMismatch(f"expected {tag[1]!r}, got {data[key]!r}.", [key])
            elif self.layout.keeps_extras and isinstance(key, str):
                keys[key] = key
            elif strict or self.layout.forbids_extras:
                valid = [field.key for field in self.fields.values()]
                raise TypeMismatch(f"{self.cls.__name__} has no field {key!r}. {suggest(key, valid)}", [key])
        return keys

    def construct(self, values: dict[str, Any]) -> Any:
        """Call the user's constructor."""
        arguments = {
            argument: value
            for name, value in values.items()
            if name in self.fields and (argument := self.fields[name].argument)
        }
        try:
            return self.cls(**arguments)
        except Exception as error:
            for name, field in self.fields.items():
                if name not in values and field.argument and field.default is None:
                    raise TypeMismatch(f"the required field {field.key!r} is missing.") from None
            raise self.refusal(error) from error

    def refusal(self, error: Exception) -> TypeMismatch:
        return TypeMismatch(f"{self.cls.__name__} refused it: {describe(error)}")

    def _decode_fields(self, data: Json, keys: dict[str, str], depth: int, mode: Mode) -> dict[str, Any]:
        values = {}
        for name, key in keys.items():
            try:
                values[name] = self.codecs.get(name, ANY).decode(data[key], depth + 1, mode)
            except TypeMismatch as misfit:
                raise misfit.under(key) from misfit.__cause__
        return values

    def _with_defaults(
        self, values: dict[str, Any], missing: list[Field], data: Json, keys: dict[str, str], depth: int, mode: Mode
    ) -> dict[str, Any]:
        derived = None
        if any(field.default is None or (field.argument is None and self.layout.has_post_init) for field in missing):
            derived = self.construct(self._decode_fields(data, keys, depth, BARE))
        for field in missing:
            codec = self.codecs[field.name]
            try:
                default = field.default() if derived is None and field.default else self.values(derived)[field.name]
                values[field.name] = codec.decode(codec.encode(default, depth + 1, Meter()), depth + 1, mode)
            except TypeMismatch as misfit:
                raise misfit.under(field.key) from misfit.__cause__
        return {name: values[name] for name in self.fields} | values

    def _initialised(self, values: dict[str, Any], depth: int) -> Any:
        """Post-init code may derive attributes, but the fields keep their stored values."""
        stored = {
            name: self.codecs.get(name, ANY).encode(value, depth + 1, unmetered()) for name, value in values.items()
        }
        try:
            record = self.layout.initialise(values, self.construct)
        except Exception:  # It accepted these values when they entered.
            record = self.layout.assemble(self.cls, values)
        for name, value in values.items():
            codec = self.codecs.get(name, ANY)
            intact = codec.encode(value, depth + 1, unmetered()) == stored[name]
            self.layout.put(record, name, value if intact else codec.decode(stored[name], depth + 1, BARE))
        return record
