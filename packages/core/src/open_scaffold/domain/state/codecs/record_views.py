"""Read-only and draft stand-ins for a record.

Each is a subclass that reports the user's class as its `__class__`, which is what generated `__eq__`, `__repr__` and
`replace` go by. So they behave as the user's own, and what they build is ordinary.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from open_scaffold.domain.errors import StateError, suggest
from open_scaffold.domain.state.views.drafts import DRAFTERS, OPEN_RECORDS, Scope, refuse_expired
from open_scaffold.domain.state.views.readonly import refuse_write

if TYPE_CHECKING:
    from open_scaffold.domain.state.codecs.records import Record

_CODEC = "__open_scaffold_codec__"
"""A read-only class holds its codec, which a table would keep from being freed."""


def _disguise(codec: Record) -> dict[str, Any]:
    cls, layout = codec.cls, codec.layout
    inherited = getattr(cls, "__getattr__", None)

    def shallow_copy(record: Any) -> Any:
        if layout.has_post_init:
            return codec.thaw(record)
        return layout.assemble(cls, {name: getattr(record, name) for name in codec.values(record)})

    def derived_attribute(record: Any, name: str) -> Any:
        # Post-init code does not run for each new state, so what it derives is worked out when it is asked for.
        if name.startswith("__") or name in codec.fields:
            return inherited(record, name) if inherited else object.__getattribute__(record, name)
        return getattr(codec.thaw(record), name)

    namespace = {
        "__class__": cls,
        "__copy__": shallow_copy,
        "__deepcopy__": lambda record, memo=None: codec.thaw(record),
        "__reduce_ex__": lambda record, protocol: codec.thaw(record).__reduce_ex__(protocol),
    }
    return namespace | {"__getattr__": derived_attribute} if layout.has_post_init else namespace


def read_only_class(codec: Record) -> type:
    own = {"__setattr__": refuse_write, "__delattr__": refuse_write, _CODEC: codec}
    cls: type = codec.layout.subclass(_disguise(codec) | own)
    DRAFTERS[cls] = _draft_read_only
    return cls


def read_only_codec(value: Any) -> Record | None:
    """The codec of a read-only record; None for any other value."""
    return getattr(type(value), _CODEC, None)


def _draft_read_only(base: Any, scope: Scope) -> Any:
    return draft_record(getattr(type(base), _CODEC), base, scope)


def draft_class(codec: Record) -> type:
    fields, read, put = codec.fields, object.__getattribute__, codec.layout.put

    def get_attribute(draft: Any, name: str) -> Any:
        value = read(draft, name)
        if name in fields:
            scope = OPEN_RECORDS.get(id(draft)) or refuse_expired()
            if type(value) in DRAFTERS:
                value = scope.draft(value)
                put(draft, name, value)
        return value

    def set_attribute(draft: Any, name: str, value: Any) -> None:
        if id(draft) not in OPEN_RECORDS:
            refuse_expired()
        if name in fields:
            put(draft, name, value)
        elif isinstance(getattr(codec.cls, name, None), property):
            object.__setattr__(draft, name, value)
        elif codec.layout.keeps_extras and not name.startswith("_"):
            put(draft, name, value)
        else:
            raise StateError(
                f"{codec.cls.__name__} has no field {name!r}, and only fields are stored. {suggest(name, fields)}"
            )

    def delete_attribute(draft: Any, name: str) -> None:
        raise StateError(f"The field {name!r} of {codec.cls.__name__} cannot be deleted. Assign it a value instead.")

    hooks = {"__getattribute__": get_attribute, "__setattr__": set_attribute, "__delattr__": delete_attribute}
    cls: type = codec.layout.subclass(_disguise(codec) | hooks)
    return cls


def draft_record(codec: Record, base: Any, scope: Scope) -> Any:
    values = codec.values(base)
    if codec.layout.keeps_extras:
        values |= {name: scope.draft(value) for name, value in codec.layout.extras(base).items()}
    draft = codec.layout.assemble(codec.draft_class, values)
    OPEN_RECORDS[id(draft)] = scope
    return draft
