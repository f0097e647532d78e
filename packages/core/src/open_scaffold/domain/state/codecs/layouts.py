"""What each record library calls a field, and how to make an instance without running the user's code."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Set
from functools import partial
from typing import Any, NamedTuple

import attrs
import msgspec

from open_scaffold.domain.state.codecs.hints import type_hints
from open_scaffold.domain.state.views.readonly import StandIn

_set = object.__setattr__


class Field(NamedTuple):
    name: str
    key: str
    """Its name in the stored form."""
    declared: Any
    default: Callable[[], Any] | None
    argument: str | None
    """Its name in the constructor, if that takes it."""
    aliases: tuple[str, ...] = ()


class Layout(ABC):
    frozen = False
    has_post_init = False
    ruled: Set[str] = frozenset()
    """The fields that have validators, which `revise` applies."""
    converted: Set[str] = frozenset()
    """The fields whose own code may make a value of another type fit."""
    keeps_extras = False
    forbids_extras = False
    tag: tuple[str, str | int] | None = None
    put: Callable[[Any, str, Any], None] = staticmethod(_set)
    """Sets a field, also of a frozen record."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls

    @abstractmethod
    def fields(self) -> list[Field]: ...

    @property
    def runs_code(self) -> bool:
        return bool(self.has_post_init or self.ruled or self.converted)

    def initialise(self, values: dict[str, Any], construct: Callable[[dict[str, Any]], Any]) -> Any:
        """An instance of stored values whose post-init code has run, but no validator or converter."""
        return construct(values)

    def subclass(self, namespace: dict[str, Any]) -> Any:
        def construct(_: type, /, *args: Any, **kwargs: Any) -> Any:
            return self.cls(*args, **kwargs)

        return self._derive({"__slots__": (), "__new__": construct, **namespace})

    def _derive(self, namespace: dict[str, Any], **options: Any) -> Any:
        cls = self.cls
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
        metaclass: Any = type(cls)
        return metaclass(cls.__name__, (StandIn, cls), names | namespace, **options)

    def assemble(self, cls: Any, values: dict[str, Any]) -> Any:
        """An instance of the class, or of a subclass, that holds exactly these values."""
        record = object.__new__(cls)
        for name, value in values.items():
            _set(record, name, value)
        return record

    def extras(self, record: Any) -> dict[str, Any]:
        return {}

    def revise(self, values: dict[str, Any], changed: Collection[str]) -> dict[str, Any]:
        """Apply the class's rules for assignment to those of the `ruled` fields that changed."""
        return values


class Constant:
    """A default that needs no factory."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self) -> Any:
        return self.value


class DataclassLayout(Layout):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.frozen = cls.__dataclass_params__.frozen
        self.has_post_init = hasattr(cls, "__post_init__")

    def initialise(self, values: dict[str, Any], construct: Callable[[dict[str, Any]], Any]) -> Any:
        if not hasattr(self.cls, "__pydantic_validator__"):
            return construct(values)
        record = self.assemble(self.cls, values)
        record.__post_init__()
        return record

    def fields(self) -> list[Field]:
        hints = type_hints(self.cls)
        return [
            Field(field.name, field.name, hints[field.name], self._default(field), field.name if field.init else None)
            for field in dataclasses.fields(self.cls)
        ]

    @staticmethod
    def _default(field: dataclasses.Field[Any]) -> Callable[[], Any] | None:
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory
        info: Any = field.default
        if hasattr(info, "get_default"):  # A pydantic `Field`.
            computed = info.is_required() or getattr(info, "default_factory_takes_validated_data", False)
            return None if computed else partial(info.get_default, call_default_factory=True)
        return None if field.default is dataclasses.MISSING else Constant(field.default)


class AttrsLayout(Layout):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self._validated = [field for field in attrs.fields(cls) if field.validator]
        self.ruled = {field.name for field in self._validated}
        self.has_post_init = hasattr(cls, "__attrs_post_init__") or "_attrs_cached_hash" in dir(cls)
        self.converted = {field.name for field in attrs.fields(cls) if field.converter}

    def initialise(self, values: dict[str, Any], construct: Callable[[dict[str, Any]], Any]) -> Any:
        if not hasattr(self.cls, "__attrs_post_init__") or "_attrs_cached_hash" in dir(self.cls):
            return construct(values)
        record = self.assemble(self.cls, values)
        record.__attrs_post_init__()
        return record

    def fields(self) -> list[Field]:
        hints = type_hints(self.cls)
        return [
            Field(
                field.name,
                field.name,
                hints.get(field.name, field.type or Any),
                self._default(field.default),
                field.alias if field.init else None,
            )
            for field in attrs.fields(self.cls)
        ]

    @staticmethod
    def _default(default: Any) -> Callable[[], Any] | None:
        if hasattr(default, "takes_self"):
            return None if default.takes_self else default.factory  # Only the constructor can supply `self`.
        return None if default is attrs.NOTHING else Constant(default)

    def revise(self, values: dict[str, Any], changed: Collection[str]) -> dict[str, Any]:
        record = self.assemble(self.cls, values)
        for field in self._validated:
            if field.name in changed:
                field.validator(record, field, values[field.name])
        return values


class StructLayout(Layout):
    put = staticmethod(msgspec.structs.force_setattr)

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        config = cls.__struct_config__
        self.frozen = config.frozen
        self.forbids_extras = config.forbid_unknown_fields
        self.has_post_init = hasattr(cls, "__post_init__")
        self.tag = None if config.tag is None else (config.tag_field, config.tag)
        self._quiet = self.subclass({}) if self.has_post_init else cls

    def fields(self) -> list[Field]:
        cls = self.cls
        hints = type_hints(cls)
        defaults = dict(zip(reversed(cls.__struct_fields__), reversed(cls.__struct_defaults__), strict=False))
        return [
            Field(name, key, hints[name], self._default(defaults.get(name, msgspec.NODEFAULT)), name, (name,))
            for name, key in zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True)
        ]

    @staticmethod
    def _default(default: Any) -> Callable[[], Any] | None:
        # `msgspec.structs.fields` tells the same, but fails on a class that names another local one.
        if type(default).__module__ == "msgspec._core" and hasattr(default, "factory"):
            factory: Callable[[], Any] = default.factory
            return factory
        return None if default is msgspec.NODEFAULT else Constant(default)

    def subclass(self, namespace: dict[str, Any]) -> Any:
        def ordinary(record: Any) -> Any:
            if record.__class__ is not self.cls or type(record) is self.cls:
                return record
            return self.assemble(
                self.cls, {name: object.__getattribute__(record, name) for name in self.cls.__struct_fields__}
            )

        def comparison(name: str) -> Callable[[Any, Any], Any]:
            # Structs compare only with their exact class.
            return lambda record, other: getattr(ordinary(record), name)(ordinary(other))

        names = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__") if self.cls.__struct_config__.eq else ()
        extra: dict[str, Any] = {name: comparison(name) for name in names}
        extra["__hash__"] = (lambda record: hash(ordinary(record))) if self.frozen and names else self.cls.__hash__
        if self.has_post_init:
            extra["__post_init__"] = lambda record: None
        return self._derive(extra | namespace, frozen=False, cache_hash=False, tag=self.tag[1] if self.tag else None)

    def assemble(self, cls: Any, values: dict[str, Any]) -> Any:
        if cls is not self.cls or not self.has_post_init:
            return cls(**values)
        record = self._quiet(**values)
        vars(object)["__class__"].__set__(record, cls)
        return record
