"""The JSON Schema of a declared type."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import msgspec

from open_scaffold.domain.state.codecs.codec import Codec, Meter, TypeMismatch
from open_scaffold.domain.state.codecs.constraints import Constrained
from open_scaffold.domain.state.codecs.containers import ANY, Entries, Items, Members, NamedEntries, Row
from open_scaffold.domain.state.codecs.layouts import Constant
from open_scaffold.domain.state.codecs.records import Record
from open_scaffold.domain.state.codecs.scalars import Choice, FilePath, Flags, Formatted, Primitive
from open_scaffold.domain.state.codecs.unions import OneOf
from open_scaffold.domain.state.stored.values import declared_codec

Schema = dict[str, Any]

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_KEYWORDS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
    "pattern": "pattern",
}
_LENGTHS = {"string": "Length", "array": "Items", "object": "Properties"}


def json_schema(declared: Any) -> Schema:
    """The root is written in place; the records within it are under `$defs`."""
    writer = _Writer()
    schema = writer.write(declared_codec(declared))
    if reference := schema.pop("$ref", None):
        name = reference.rpartition("/")[2]
        schema = copy.deepcopy(writer.definitions[name]) | schema
        if not _mentions(writer.definitions, reference):
            del writer.definitions[name]
    return schema | {"$defs": writer.definitions} if writer.definitions else schema


def _mentions(schema: Any, reference: str) -> bool:
    parts = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    return schema == reference or any(_mentions(part, reference) for part in parts)


def _titled(cls: type) -> Schema:
    text = inspect.cleandoc(cls.__doc__ or "")
    generated = text.startswith(f"{cls.__name__}(") or text in (cls.__name__, "An enumeration.")
    return {"title": cls.__name__} | ({"description": text} if text and not generated else {})


class _Writer:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._names: dict[Codec, str] = {}

    def write(self, codec: Codec) -> Schema:
        match codec:
            case Primitive():
                return {"type": _TYPES[codec.classes[0]]}
            case Formatted():
                return msgspec.json.schema(codec.cls)
            case FilePath():
                return {"type": "string"}
            case Flags():
                return {"type": "integer"}
            case Choice():
                kind = _TYPES.get(codec.stored_as[0]) if len(codec.stored_as) == 1 else None
                schema = (_titled(codec.enum) if codec.enum else {}) | ({"type": kind} if kind else {})
                return schema | {"enum": [data for _, data in codec.options]}
            case OneOf():
                return {"anyOf": [self.write(member) for member in codec.members]}
            case Constrained():
                return self._constrained(codec)
            case Items() | Members():
                schema = {"type": "array"} | ({} if codec.item is ANY else {"items": self.write(codec.item)})
                return schema | {"uniqueItems": True} if isinstance(codec, Members) else schema
            case Row() if codec.cls is tuple:
                return self._row(codec)
            case Row() | Record():
                return self._reference(codec, codec.cls)
            case NamedEntries():
                return self._reference(codec, codec.declared)
            case Entries():
                return self._entries(codec)
        return self._adopt(codec.adapter.json_schema()) if hasattr(codec, "adapter") else {}

    def _reference(self, codec: Row | Record | NamedEntries, cls: Any) -> Schema:
        if codec not in self._names:
            name = self._names[codec] = self._reserve(cls.__name__)
            if hasattr(cls, "model_json_schema") and (own := self._pydantic(cls, name)):
                self.definitions[name] = own
            elif isinstance(codec, Row):
                self.definitions[name] = _titled(cls) | self._row(codec)
            elif isinstance(codec, Record):
                self.definitions[name] = _titled(cls) | self._record(codec)
            else:
                properties = {key: self.write(part) for key, part in codec.fields.items()}
                self.definitions[name] = _titled(cls) | {
                    "type": "object",
                    "properties": properties,
                    "required": list(codec.required),
                }
        return {"$ref": f"#/$defs/{self._names[codec]}"}

    def _reserve(self, wanted: str) -> str:
        name = "".join(letter if letter.isalnum() else "_" for letter in wanted)
        while name in self.definitions:
            name += "_"
        self.definitions[name] = {}
        return name

    def _pydantic(self, cls: Any, name: str) -> Schema | None:
        """The model's own schema, unless it holds a type that pydantic cannot describe."""
        from pydantic import PydanticUserError

        try:
            schema: Schema = cls.model_json_schema()
        except PydanticUserError:
            return None
        if "$ref" not in schema:
            return self._adopt(schema)
        own = schema["$ref"].rpartition("/")[2]
        return self._adopt(schema["$defs"].pop(own) | {"$defs": schema["$defs"]}, {own: name})

    def _adopt(self, schema: Schema, names: dict[str, str] | None = None) -> Schema:
        """Move the definitions of a schema from elsewhere in among ours."""
        definitions = schema.pop("$defs", {})
        renamed = (names or {}) | {name: self._reserve(name) for name in definitions}

        def relink(part: Any) -> Any:
            if isinstance(part, dict):
                return {key: relink(value) for key, value in part.items()}
            if isinstance(part, str) and part.startswith("#/$defs/") and part[8:] in renamed:
                return f"#/$defs/{renamed[part[8:]]}"
            return [relink(item) for item in part] if isinstance(part, list) else part

        self.definitions.update({renamed[name]: relink(part) for name, part in definitions.items()})
        return dict(relink(schema))

    def _record(self, codec: Record) -> Schema:
        properties: Schema = {}
        required = []
        if tag := codec.layout.tag:
            properties[tag[0]] = {"type": _TYPES[type(tag[1])], "enum": [tag[1]]}
            required.append(tag[0])
        for name, field in codec.fields.items():
            if field.argument is None:
                continue  # The class works it out, so nobody is asked for it.
            properties[field.key] = self.write(codec.codecs[name])
            if field.default is None:
                required.append(field.key)
            else:
                properties[field.key] |= self._default(codec.codecs[name], field)
        closed = {"additionalProperties": False} if codec.layout.forbids_extras else {}
        return {"type": "object", "properties": properties, "required": required} | closed

    @staticmethod
    def _default(codec: Codec, field: Any) -> Schema:
        # A factory such as `uuid4` would make the schema, and so each prompt, differ from run to run.
        if not isinstance(field.default, Constant) and field.default not in (list, dict, set, tuple, frozenset):
            return {}
        try:
            return {"default": codec.encode(field.default(), 0, Meter())}
        except TypeMismatch:
            return {}

    def _row(self, codec: Row) -> Schema:
        size = len(codec.items)
        items = {"prefixItems": [self.write(item) for item in codec.items]} if size else {}
        return {"type": "array", **items, "minItems": size, "maxItems": size}

    def _entries(self, codec: Entries) -> Schema:
        schema: Schema = {"type": "object"}
        if codec.value is not ANY:
            schema["additionalProperties"] = self.write(codec.value)
        if not codec.text_keys and (keys := self.write(codec.key)).get("type") in ("string", "integer"):
            schema["propertyNames"] = keys if keys["type"] == "string" else {"pattern": "^-?[0-9]+$"}
        return schema

    def _constrained(self, codec: Constrained) -> Schema:
        schema = self.write(codec.inner)
        for member in schema.get("anyOf", [schema]):
            for name, limit in codec.limits.items() if member.get("type") != "null" else ():
                if name in _KEYWORDS and isinstance(limit, int | float | str):
                    member[_KEYWORDS[name]] = limit
                elif name.endswith("length") and member.get("type") in _LENGTHS:
                    member[name[:3] + _LENGTHS[member["type"]]] = limit
        notes = copy.deepcopy(codec.notes)
        extra: Schema = notes.pop("extra_json_schema", {})
        return schema | notes | extra
