"""Turns a declared type into its codec."""

from __future__ import annotations

import dataclasses
import sys
import threading
import types
import typing
from collections import abc, defaultdict, deque
from contextlib import suppress
from enum import Enum, Flag
from pathlib import PurePath
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin
from weakref import WeakValueDictionary

import attrs
import msgspec
import pyrsistent.typing
import typing_extensions
from pyrsistent import PMap, PVector

from open_scaffold.domain.state.codecs.codec import Codec, Meter, TypeMismatch
from open_scaffold.domain.state.codecs.constraints import constrain
from open_scaffold.domain.state.codecs.containers import ANY, Entries, Items, Members, NamedEntries, Row
from open_scaffold.domain.state.codecs.hints import bindings, substitute, type_hints
from open_scaffold.domain.state.codecs.layouts import AttrsLayout, DataclassLayout, StructLayout
from open_scaffold.domain.state.codecs.pydantic_ai_messages import ModelMessage, is_message
from open_scaffold.domain.state.codecs.record_views import draft_record
from open_scaffold.domain.state.codecs.records import Record
from open_scaffold.domain.state.codecs.scalars import SCALARS, Choice, FilePath, Flags
from open_scaffold.domain.state.codecs.unions import OneOf
from open_scaffold.domain.state.views.drafts import DRAFTERS, Scope, draft_tuple

_SEQUENCES: dict[Any, type] = {
    list: list,
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Collection: list,
    abc.Iterable: list,
    PVector: PVector,
    pyrsistent.typing.PVector: PVector,
}
_SETS: dict[Any, type] = {set: set, abc.Set: set, abc.MutableSet: set, frozenset: frozenset}
_MAPPINGS: dict[Any, type] = {
    dict: dict,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
    PMap: PMap,
    pyrsistent.typing.PMap: PMap,
}
_QUALIFIERS = (typing.Final, typing.Required, typing.NotRequired, typing_extensions.ReadOnly)

_codecs: WeakValueDictionary[Any, Codec] = WeakValueDictionary({Any: ANY, object: ANY, **SCALARS})
_recent: deque[Codec] = deque(maxlen=256)
"""A codec holds its classes, so only the latest are kept beyond their use: classes made in a loop must be freed."""
_lock = threading.RLock()


def codec_for(declared: Any) -> Codec:
    try:
        return _codecs[_key(declared)]
    except (KeyError, TypeError):
        pass
    with _lock:
        compiler = _Compiler()
        codec = compiler.compile(declared)
        # Only now are the codecs of recursive types whole, and fit for other threads to see.
        _codecs.update(compiler.made)
        _recent.append(codec)
    return codec


def forget_recent() -> None:
    _recent.clear()


def _key(declared: Any) -> Any:
    """Unions and Literals are equal in any order, but their order shows in a schema."""
    arguments = getattr(declared, "__args__", None)
    return (declared, *map(_key, arguments)) if type(arguments) is tuple else declared


def _is_pydantic(item: Any) -> bool:
    return type(item).__module__.startswith("pydantic.")


def _with_validator(declared: Any, codec: Codec) -> None:
    from open_scaffold.domain.state.codecs.pydantic_validators import Validator

    codec.validator = Validator(declared, codec)


def is_record(cls: Any) -> bool:
    return isinstance(cls, type) and (
        dataclasses.is_dataclass(cls) or attrs.has(cls) or issubclass(cls, msgspec.Struct) or _is_model(cls)
    )


def is_named_tuple(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def _is_model(cls: type) -> bool:
    main = sys.modules.get("pydantic.main")
    return main is not None and issubclass(cls, main.BaseModel) and cls is not main.BaseModel


def _draft_frozen(record: Any, scope: Scope) -> Any:
    return draft_record(typing.cast(Record, codec_for(type(record))), record, scope)


class _Compiler:
    def __init__(self) -> None:
        self.made: dict[Any, Codec] = {}
        self._aliases: list[Any] = []
        self._in_model = False

    def compile(self, declared: Any) -> Codec:
        try:
            hash(declared)
        except TypeError:
            return self._build(declared)
        key = _key(declared)
        codec = self.made[key] = _codecs.get(key) or self.made.get(key) or self._build(declared)
        return codec

    def _build(self, declared: Any) -> Codec:
        origin, arguments = get_origin(declared) or declared, get_args(declared)
        if origin is Annotated:
            return self._annotated(arguments[0], arguments[1:])
        if origin in _QUALIFIERS:
            return self.compile(arguments[0] if arguments else Any)
        if origin in (typing.Union, types.UnionType):
            return self._union(declared, [self.compile(argument) for argument in arguments])
        if origin in (Literal, typing_extensions.Literal):
            return self._choice(arguments)
        if isinstance(declared, TypeVar):
            return self.compile(declared.__bound__ or Any)
        if isinstance(declared, typing.NewType):
            return self.compile(declared.__supertype__)
        if type(origin).__name__ == "TypeAliasType":
            return self._alias(origin, arguments)
        if isinstance(origin, type) and (
            codec := self._collection(declared, origin, arguments) or self._class(declared, origin, arguments)
        ):
            return codec
        return self._foreign(declared)

    def _annotated(self, bare: Any, metadata: tuple[Any, ...]) -> Codec:
        inner = self.compile(bare)
        codec = constrain(inner, metadata)
        if not any(map(_is_pydantic, metadata)):
            return codec
        from open_scaffold.domain.state.codecs.pydantic_validators import with_rules

        return with_rules(bare, codec, inner, metadata)

    def _union(self, declared: Any, members: list[Codec]) -> Codec:
        if ANY in members:
            return ANY
        codec = OneOf(members)
        codec.reads_raw = any(member.reads_raw for member in members)
        if any(member.validator for member in members) and len(set(members) - {SCALARS[None]}) > 1:
            _with_validator(declared, codec)  # pydantic has its own way to choose a member.
        return codec

    def _alias(self, alias: Any, arguments: tuple[Any, ...]) -> Codec:
        if alias.__name__ == "JsonValue":
            return ANY
        if alias in self._aliases:
            raise TypeMismatch(
                f"the alias {alias.__name__} contains itself. Use a record for the recursive part, or Any."
            )
        self._aliases.append(alias)
        codec = self.compile(substitute(alias.__value__, dict(zip(alias.__type_params__, arguments, strict=False))))
        self._aliases.pop()
        return codec

    def _collection(self, declared: Any, origin: type, arguments: tuple[Any, ...]) -> Codec | None:
        first, second, *_ = (*arguments, Any, Any)
        if origin in _SEQUENCES:
            return Items(self.compile(first), _SEQUENCES[origin])
        if origin in _SETS:
            return Members(self.compile(first), _SETS[origin])
        if origin in _MAPPINGS:
            return Entries(self.compile(first), self.compile(second), _MAPPINGS[origin])
        if origin is defaultdict:
            factory = get_origin(second) or second
            known = factory in (list, set, dict, int, float, str, bool)
            return Entries(self.compile(first), self.compile(second), dict, factory if known else None)
        if origin is not tuple:
            return None
        if ... in arguments or not hasattr(declared, "__args__"):
            return Items(self.compile(first), tuple)
        return Row([self.compile(argument) for argument in arguments])

    def _class(self, declared: Any, cls: type, arguments: tuple[Any, ...]) -> Codec | None:
        if issubclass(cls, Flag):
            return Flags(cls)
        if issubclass(cls, Enum):
            return self._choice(list(cls), cls)
        if issubclass(cls, PurePath):
            return FilePath(cls)
        if is_message(cls):
            return ModelMessage(cls)
        if typing_extensions.is_typeddict(cls):
            return self._typed_dict(declared, cls, arguments)
        if is_named_tuple(cls):
            return self._named_tuple(declared, cls, arguments)
        return self._record(declared, cls, arguments) if is_record(cls) else None

    def _choice(self, options: abc.Sequence[Any], enum: type[Enum] | None = None) -> Codec:
        values = [option.value if isinstance(option, Enum) else option for option in options]
        return Choice(options, [self.compile(type(value)).encode(value, 0, Meter()) for value in values], enum)

    def _field(self, cls: type, arguments: tuple[Any, ...], name: str, declared: Any) -> Codec:
        owner = next((base for base in cls.__mro__ if name in getattr(base, "__annotations__", ())), cls)
        try:
            return self.compile(substitute(declared, bindings(cls, arguments).get(owner, {})))
        except TypeMismatch as misfit:
            raise misfit.under(name) from misfit.__cause__

    def _typed_dict(self, declared: Any, cls: Any, arguments: tuple[Any, ...]) -> Codec:
        codec = self.made[_key(declared)] = NamedEntries(cls)
        for name, hint in type_hints(cls).items():
            codec.fields[name] = self._field(cls, arguments, name, hint)
            # `__required_keys__` overlooks a qualifier that is written as a string.
            qualifier = get_origin(hint)
            if qualifier is typing.Required or (name in cls.__required_keys__ and qualifier is not typing.NotRequired):
                codec.required.append(name)
        return codec

    def _named_tuple(self, declared: Any, cls: Any, arguments: tuple[Any, ...]) -> Codec:
        codec = self.made[_key(declared)] = Row((), cls)
        hints = type_hints(cls)
        codec.items = [self._field(cls, arguments, name, hints.get(name, Any)) for name in cls._fields]
        DRAFTERS[cls] = draft_tuple
        return codec

    def _record(self, declared: Any, cls: type, arguments: tuple[Any, ...]) -> Codec:
        outer, self._in_model = self._in_model, _is_model(cls)
        if self._in_model:
            from open_scaffold.domain.state.codecs.pydantic_models import model_codec

            codec = model_codec(cls)
        elif issubclass(cls, msgspec.Struct):
            codec = Record(StructLayout(cls))
        else:
            codec = Record(AttrsLayout(cls) if attrs.has(cls) else DataclassLayout(cls))
            if hasattr(cls, "__pydantic_validator__"):
                _with_validator(declared, codec)
                codec.reads_raw = True
        self.made[_key(declared)] = codec
        for field in codec.layout.fields():
            part = self._field(cls, arguments, field.name, field.declared)
            if type(part) is Entries and field.default:
                with suppress(Exception):  # A default that fails does so again where it is needed.
                    part = part.starting_as(field.default())
            codec.add(field, part)
        if codec.is_its_own_view:
            DRAFTERS[cls] = _draft_frozen
        self._in_model = outer
        return codec

    def _foreign(self, declared: Any) -> Codec:
        origin = get_origin(declared) or declared
        # A mutable container that only pydantic knows could be neither read-only nor drafted.
        unfit = isinstance(origin, type) and issubclass(
            origin, abc.MutableSequence | abc.MutableMapping | abc.Callable | type
        )
        if not unfit and (self._in_model or hasattr(declared, "__get_pydantic_core_schema__")):
            from open_scaffold.domain.state.codecs.pydantic_models import adapted_codec

            if codec := adapted_codec(declared):
                return codec
        name = declared.__name__ if isinstance(declared, type) else repr(declared)
        raise TypeMismatch(
            f"{name} cannot be stored. Use JSON types, list, dict, set, tuple, an Enum, a date or time, Decimal, "
            "UUID, bytes, Path, or a dataclass, attrs class, Struct or pydantic model of those."
        )
