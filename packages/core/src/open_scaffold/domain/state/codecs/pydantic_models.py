"""pydantic models and types. This module is imported only once the user has declared one."""

from __future__ import annotations

import copy
from abc import ABCMeta
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Annotated, Any, get_args, get_origin

import pydantic

from open_scaffold.domain.state.codecs.codec import BARE, Codec, Json, Meter, Mode, TypeMismatch, check_depth
from open_scaffold.domain.state.codecs.containers import ANY
from open_scaffold.domain.state.codecs.entering import Entry
from open_scaffold.domain.state.codecs.layouts import Field, Layout
from open_scaffold.domain.state.codecs.pydantic_validators import Validator, misfit_of
from open_scaffold.domain.state.codecs.records import Record
from open_scaffold.domain.state.views.readonly import StandIn, read_only_dict, refuse_write

_set = object.__setattr__


def _needs_pydantic(declared: Any) -> bool:
    """Whether an annotation holds rules beyond the plain limits that `constraints` checks."""
    if get_origin(declared) is Annotated and any(
        type(item).__module__ != "annotated_types" for item in declared.__metadata__
    ):
        return True
    return any(map(_needs_pydantic, get_args(declared)))


class ModelLayout(Layout):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        if not cls.__pydantic_complete__ and not cls.model_rebuild(raise_errors=False):
            raise TypeMismatch(
                f"{cls.__name__} names a class that is not defined yet. Call {cls.__name__}.model_rebuild()."
            )
        config, decorators = cls.model_config, cls.__pydantic_decorators__
        self.frozen = config.get("frozen", False)
        self.keeps_extras = config.get("extra") == "allow"
        self.forbids_extras = config.get("extra") == "forbid"
        self.has_post_init = cls.__pydantic_post_init__ is not None
        self._names = dict.fromkeys(cls.model_fields)
        self._is_root = cls.__pydantic_root_model__
        validators = (*decorators.field_validators.values(), *decorators.validators.values())
        named = {name for validator in validators for name in validator.info.fields}
        everywhere = (
            "*" in named
            or decorators.model_validators
            or decorators.root_validators
            or any(option.startswith("str_") for option in config)
        )
        self._changed = set(self._names) if "*" in named or decorators.model_validators else named
        self.converted = self._changed | {
            name for name, info in cls.model_fields.items() if config.get("strict") or _needs_pydantic(info.annotation)
        }
        self.ruled = {
            field.name
            for field in self.fields()
            if everywhere or field.name in named or _needs_pydantic(field.declared)
        }

    def fields(self) -> list[Field]:
        return [self._field(name, info) for name, info in self.cls.model_fields.items()]

    def _field(self, name: str, info: Any) -> Field:
        # Limits hold for what a validator is given, and not for what it makes of that.
        metadata = () if name in self._changed else info.metadata
        declared = Annotated[(info.annotation, *metadata)] if metadata else info.annotation
        computed = info.is_required() or getattr(info, "default_factory_takes_validated_data", False)
        default = None if computed else partial(info.get_default, call_default_factory=True)
        choices = (info.alias, info.validation_alias, *getattr(info.validation_alias, "choices", ()))
        return Field(name, name, declared, default, name, tuple(alias for alias in choices if isinstance(alias, str)))

    def _derive(self, namespace: dict[str, Any], **options: Any) -> Any:
        # Passing by pydantic's metaclass keeps the model's own fields, validator and serializer.
        cls = self.cls
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
        return ABCMeta.__new__(type(cls), cls.__name__, (StandIn, cls), names | namespace)

    def assemble(self, cls: Any, values: dict[str, Any]) -> Any:
        record = object.__new__(cls)
        fields, extras = {}, None
        for name in self._names:
            fields[name] = values[name]
        if self.keeps_extras:
            extras = {name: value for name, value in values.items() if name not in fields}
            extras = read_only_dict(extras) if cls.__setattr__ is refuse_write else extras
        _set(record, "__dict__", fields)
        _set(record, "__pydantic_fields_set__", set(values))
        if not self._is_root:
            _set(record, "__pydantic_extra__", extras)
        if self.has_post_init or not self._is_root:
            _set(record, "__pydantic_private__", self._private_defaults() if self.has_post_init else None)
        return record

    def initialise(self, values: dict[str, Any], construct: Callable[[dict[str, Any]], Any]) -> Any:
        record = self.assemble(self.cls, values)
        record.model_post_init(None)
        # Private attributes are not stored, and these validators are where many a model sets them.
        for validator in self.cls.__pydantic_decorators__.model_validators.values():
            if validator.info.mode == "after" and self.cls.__private_attributes__:
                validator.func(record)
        return record

    def _private_defaults(self) -> dict[str, Any] | None:
        defaults = {
            name: private.default_factory() if private.default_factory else copy.deepcopy(private.default)
            for name, private in self.cls.__private_attributes__.items()
        }
        return (
            {name: value for name, value in defaults.items() if type(value).__name__ != "PydanticUndefinedType"}
            if defaults
            else None
        )

    def put(self, record: Any, name: str, value: Any) -> None:
        object.__getattribute__(record, "__dict__" if name in self._names else "__pydantic_extra__")[name] = value

    def extras(self, record: Any) -> dict[str, Any]:
        return dict(record.__pydantic_extra__ or {})

    def revise(self, values: dict[str, Any], changed: Collection[str]) -> dict[str, Any]:
        if self.frozen:
            checked = vars(self.validate(values))
            revised = {name: checked[name] for name in changed}
        else:
            record = self.assemble(self.cls, values)
            for name in changed:
                self.cls.__pydantic_validator__.validate_assignment(record, name, values[name])
            revised = vars(record)
        # pydantic copies containers; keeping the equal originals keeps their parts shared.
        return values | {name: value for name, value in revised.items() if name in values and value != values[name]}

    def validate(self, values: dict[str, Any]) -> Any:
        given = values["root"] if self._is_root else values
        return self.cls.model_validate(given, by_alias=True, by_name=True)


class Model(Record):
    """Outside data goes through the model's validators; stored data has been through them, and does not again."""

    layout: ModelLayout

    validator: Validator

    def coerce(self, value: Any, depth: int) -> Any:
        if not isinstance(value, Mapping):
            raise self.mismatch(value)
        check_depth(depth)
        if not self.reads_raw:
            self.match(value, strict=True)  # In a recipe, a misspelt field is a slip.
        return self.validator(value, Entry(is_json=False, strict=True), depth)

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        if not (mode.diagnose and isinstance(data, dict)):
            return super().decode(data, depth, mode)
        check_depth(depth)
        values = dict(data)
        for name, key in self.match(data, mode.strict).items():
            try:
                values[key] = self.codecs.get(name, ANY).decode(data[key], depth + 1, mode)
            except TypeMismatch as misfit:
                if name not in self.layout.ruled:  # Otherwise a validator may yet make it fit.
                    raise (misfit.under(key) if self.key_of(name) else misfit) from misfit.__cause__
        return self.construct(values)

    def construct(self, values: dict[str, Any]) -> Any:
        try:
            return self.layout.validate(values)
        except Exception as error:
            raise self.refusal(error) from error

    def refusal(self, error: Exception) -> TypeMismatch:
        return misfit_of(error) if isinstance(error, pydantic.ValidationError) else super().refusal(error)


class RootModel(Model):
    """Stored as its `root` alone."""

    stored_as = (str, int, float, bool, list, dict, type(None))

    def key_of(self, name: str) -> None:
        return None

    def affinity(self, data: Json) -> int:
        return self.codecs["root"].affinity(data)

    def coerce(self, value: Any, depth: int) -> Any:
        return self.validator(value, Entry(is_json=False, strict=True), depth)

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        return super().decode({"root": data}, depth, mode)


class Adapted(Codec):
    """A type that only pydantic knows, such as a URL."""

    stored_as = (str, int, float, list, dict)

    def __init__(self, declared: Any) -> None:
        self.adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(declared)
        self.label = getattr(declared, "__name__", str(declared))
        self.classes = (declared,) if isinstance(declared, type) else ()

    def encode(self, value: Any, depth: int, meter: Meter) -> Json:
        checked = self.decode(value, depth, BARE)
        data = ANY.encode(self.adapter.dump_python(checked, mode="json"), depth, meter)
        if self.decode(data, depth, BARE) != checked:
            raise TypeMismatch(
                f"a {self.label} would not come back from its JSON. Keep it out of state, or declare plain text."
            )
        return data

    def decode(self, data: Json, depth: int, mode: Mode) -> Any:
        try:
            return self.adapter.validate_python(data)
        except pydantic.ValidationError as error:
            raise misfit_of(error) from error


def model_codec(cls: Any) -> Record:
    codec = (RootModel if cls.__pydantic_root_model__ else Model)(ModelLayout(cls))
    codec.validator = Validator(cls, codec)
    validators = cls.__pydantic_decorators__.model_validators.values()
    codec.reads_raw = cls.__pydantic_root_model__ or any(each.info.mode != "after" for each in validators)
    return codec


def adapted_codec(declared: Any) -> Codec | None:
    try:
        return Adapted(declared)
    except pydantic.PydanticUserError:
        return None
