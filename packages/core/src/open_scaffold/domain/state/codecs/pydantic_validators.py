"""Hands an entering value to pydantic. This module is imported only once the user has declared one of its types."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any

import msgspec
import pydantic
from pyrsistent import PMap, PVector

from open_scaffold.domain.errors import describe
from open_scaffold.domain.state.codecs.codec import Codec, Json, Mode, TypeMismatch
from open_scaffold.domain.state.codecs.constraints import Constrained
from open_scaffold.domain.state.codecs.entering import Entry
from open_scaffold.domain.state.codecs.layouts import AttrsLayout, StructLayout
from open_scaffold.domain.state.codecs.records import Record

_READ_RAW = (pydantic.BeforeValidator, pydantic.WrapValidator, pydantic.PlainValidator, pydantic.Strict)
_CHANGE = (pydantic.AfterValidator, pydantic.WrapValidator, pydantic.PlainValidator)


def misfit_of(error: Exception) -> TypeMismatch:
    if not isinstance(error, pydantic.ValidationError):
        return TypeMismatch(f"a validator refused it: {describe(error)}")
    first, *rest = error.errors(include_url=False)
    more = "".join(f" At /{'/'.join(map(str, other['loc']))}: {other['msg']}." for other in rest[:5])
    return TypeMismatch(f"{first['msg']}.{more}", first["loc"])


def _place(data: Json, steps: Iterable[Any]) -> list[Any]:
    """A path without the steps that the data lacks, such as a missing field or the name of a union's member."""
    place = []
    for step in steps:
        if step in (data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()):
            place.append(step)
            data = data[step]
    return place


def _confirms(error: pydantic.ValidationError, misfit: TypeMismatch, data: Json) -> bool:
    """Whether pydantic objects at the same place. It may have converted what is there, and refused something else."""
    place = _place(data, misfit.path)
    faults = [(fault["type"], _place(data, fault["loc"])) for fault in error.errors(include_url=False)]
    if faults.count(("literal_error", place)) > 1:  # The misfit would name the tag of only one member of a union.
        return False
    return any(at == place for _, at in faults) or ("missing", place[:-1]) in faults


def _is_foreign(codec: Codec) -> bool:
    """Whether it holds a class that pydantic cannot build."""
    return any(
        (isinstance(part, Record) and isinstance(part.layout, AttrsLayout | StructLayout))
        or part.classes in ((PVector,), (PMap,))
        for part in codec.within
    )


class Validator:
    """For a pydantic model or dataclass, and for a union or an `Annotated` that holds something of pydantic's."""

    def __init__(self, declared: Any, codec: Codec, rules: tuple[Any, ...] = ()) -> None:
        self.declared, self.codec, self.rules = declared, codec, rules

    @cached_property
    def _foreign_fields(self) -> dict[str, Codec]:
        codec = self.codec
        if not isinstance(codec, Record):
            return {}
        return {key: codec.codecs[name] for key, name in codec.names.items() if _is_foreign(codec.codecs[name])}

    @cached_property
    def _adapter(self) -> pydantic.TypeAdapter[Any] | None:
        """None if pydantic cannot read the type as its schema describes it. Outside a model, bytes are base64."""
        bare = self.codec.inner if isinstance(self.codec, Constrained) else self.codec
        if not isinstance(self.codec, Record) and (_is_foreign(bare) or bytes in bare.classes):
            return None
        declared: Any = Annotated[(self.declared, *self.rules)] if self.rules else self.declared
        with suppress(pydantic.PydanticUserError):
            adapter = pydantic.TypeAdapter[Any](declared)
            return adapter if adapter.pydantic_complete else None
        return None

    def __call__(self, value: Any, entry: Entry, depth: int) -> Any:
        if not entry.is_json and self._is_built(value):
            return value
        try:
            return self._validate(value, entry, depth)
        except TypeMismatch:
            raise
        except Exception as error:
            raise (entry.lenient and self._diagnosis(error, value, entry, depth)) or misfit_of(error) from error

    def _diagnosis(self, error: Exception, data: Json, entry: Entry, depth: int) -> TypeMismatch | None:
        """What is wrong, in the words used for other types. A model is sent them, so recordings' keys rest on them."""
        is_rewritten = isinstance(self.codec, Constrained) and self.codec.reads_raw
        if isinstance(error, pydantic.ValidationError) and not is_rewritten:
            try:
                self.codec.decode(data, depth, Mode(strict=entry.strict, diagnose=True))
            except TypeMismatch as misfit:
                return misfit if _confirms(error, misfit, data) else None
        return None

    def _is_built(self, value: Any) -> bool:
        """Given an instance, pydantic would run its model validators a second time."""
        is_record = hasattr(value, "__pydantic_validator__") and value.__class__ in self.codec.classes
        return is_record and not any(hasattr(rule, "func") for rule in self.rules)

    def _validate(self, value: Any, entry: Entry, depth: int) -> Any:
        if self._adapter is None:
            if not self.rules:
                return entry.admit_parts(self.codec, value, depth)
            read = pydantic.BeforeValidator(lambda given: entry.admit_parts(self.codec, given, depth))
            return pydantic.TypeAdapter(Annotated[(Any, read, *self.rules)]).validate_python(value)
        if foreign := self._foreign_fields:
            if getattr(self.declared, "__pydantic_root_model__", False) and not isinstance(value, self.declared):
                value = entry.admit(foreign["root"], value, depth)
            elif isinstance(value, Mapping):
                value = {k: entry.part(foreign[k], v, depth, k) if k in foreign else v for k, v in value.items()}
        elif entry.is_json:
            return self._adapter.validate_json(msgspec.json.encode(value), by_alias=True, by_name=True)
        return self._adapter.validate_python(value, by_alias=True, by_name=True)


def with_rules(declared: Any, codec: Codec, inner: Codec, metadata: tuple[Any, ...]) -> Codec:
    """The codec of an `Annotated`, given the one that only knows its limits."""
    rules: list[Any] = []
    for item in metadata:
        if not isinstance(item, pydantic.fields.FieldInfo):
            rules.append(item)
        else:  # Its default and alias mean nothing to a lone value, and pydantic would warn of them.
            rules += item.metadata + ([pydantic.Field(discriminator=item.discriminator)] if item.discriminator else [])
    # A lone pattern stays with Python's `re`, as pydantic's own engine has no look-around.
    own = [rule for rule in rules if type(rule).__module__.startswith("pydantic")]
    if all(getattr(rule, "__dict__", {}).keys() == {"pattern"} for rule in own):
        return codec
    ruled = codec if isinstance(codec, Constrained) and codec is not inner else Constrained(inner, {}, {})
    ruled.validator = Validator(declared, ruled, tuple(rules))
    ruled.reads_raw = any(isinstance(rule, _READ_RAW) or type(rule) is pydantic.Json for rule in rules)
    ruled.enforced = not any(isinstance(rule, _CHANGE) for rule in rules)
    return ruled
