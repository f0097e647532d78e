"""The schemas of an agent's output and tools, in the narrower forms that model APIs take."""

from __future__ import annotations

import json
import re
from typing import Any

import attrs
import msgspec

from open_scaffold.providers.hosts import Host

Schema = dict[str, Any]

_DEFS = "#/$defs/"
_WRAPPER = "value"
_FENCE = re.compile(r"\A\s*```\w*\s*|\s*```\s*\Z")
_LOOSE = {"prefixItems", "patternProperties", "propertyNames", "allOf", "not", "if", "dependentSchemas", "contains"}
_KEPT = {"type", "title", "description", "enum", "pattern", "multipleOf", "minItems", "maxItems"}
_KEPT |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_COMBINERS = ("anyOf", "oneOf", "allOf")
_HOLD_NAMED = {"properties", "patternProperties", "$defs", "definitions"}
_HOLD_SCHEMAS = {*_COMBINERS, "items", "prefixItems", "additionalProperties", "not", "if", "then", "else"}
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


class _Inexpressible(Exception):
    """Strict mode has no way to say this, such as a mapping with free keys."""


@attrs.frozen
class OutputFormat:
    """`schema` has an object at its root. Whatever fits it, once restored, fits the schema it was made from."""

    schema: Schema
    strict: bool
    wrapped: bool

    @classmethod
    def of(cls, original: Schema, *, strict: bool = True) -> OutputFormat:
        schema = with_root_inlined(original)
        wrapped = schema.get("type") != "object"
        if wrapped:
            defs = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {_WRAPPER: schema}, "required": [_WRAPPER], **defs}
        try:
            return cls(_strict(schema) if strict else _loose(schema), strict, wrapped)
        except _Inexpressible:
            return cls(_loose(schema), False, wrapped)

    @property
    def recursive(self) -> bool:
        uses = {name: _references(schema) for name, schema in self.schema.get("$defs", {}).items()}
        while settled := [name for name, used in uses.items() if not used & uses.keys()]:
            for name in settled:
                del uses[name]
        return bool(uses)

    @property
    def unions(self) -> int:
        return _unions(self.schema)

    def system_with_schema(self, system: str | None) -> str:
        """The system prompt for a host that will not enforce the schema."""
        rule = f"Give your final answer as JSON alone, fitting this JSON Schema:\n{json.dumps(self.schema)}"
        return f"{system}\n\n{rule}" if system else rule

    def restore(self, text: str) -> str:
        """Take the wrapper off. Text that has none is left for the runtime to judge."""
        if not self.wrapped:
            return text
        try:
            fields = msgspec.json.decode(_FENCE.sub("", text), type=dict[str, msgspec.Raw])
        except (msgspec.DecodeError, UnicodeError):
            return text
        return bytes(fields[_WRAPPER]).decode() if _WRAPPER in fields else text


def tool_schema(original: Schema, host: Host) -> Schema:
    """A schema that the host takes. It may allow more than the original, which is what arguments are checked by."""
    defs = {
        f"#/{key}/{name}": inner for key in ("$defs", "definitions") for name, inner in original.get(key, {}).items()
    }
    schema: Schema = _with_typed_arrays(_as_one_object(with_root_inlined(original), defs), host)
    return schema


def _as_one_object(schema: Schema, defs: Schema, within: tuple[str, ...] = ()) -> Schema:
    """Hosts refuse a choice at the root, so its variants' properties are joined, and the choice is put in words."""
    root = {name: value for name, value in schema.items() if name not in (*_COMBINERS, "not", "enum", "discriminator")}
    properties, required = dict(root.get("properties") or {}), list(root.get("required") or ())
    for combiner in _COMBINERS:
        variants = []
        for variant in schema.get(combiner) or ():
            if isinstance(variant, dict) and (name := str(variant.get("$ref", ""))) not in within:
                whole = defs.get(name, {}) | variant
                variants.append(_as_one_object(whole, defs, (*within, name) if name else within))
        offered: dict[str, list[Any]] = {}
        for variant in variants:
            for name, inner in variant["properties"].items():
                if inner not in offered.setdefault(name, []):
                    offered[name].append(inner)
        joined = {name: forms[0] if len(forms) == 1 else {"anyOf": forms} for name, forms in offered.items()}
        properties = joined | properties
        needs = [variant.get("required", []) for variant in variants]
        always = combiner == "allOf"
        required += [name for names in needs for name in names if always or all(name in each for each in needs)]
        if not always and needs and all(needs):
            choice = f"Give {' or '.join(dict.fromkeys(json.dumps(names) for names in needs))}."
            root["description"] = f"{root.get('description', '')} {choice}".lstrip()
    root |= {"type": "object", "properties": properties}
    return root | ({"required": list(dict.fromkeys(required))} if required else {})


def _with_typed_arrays(node: Any, host: Host) -> Any:
    """OpenAI refuses an array without `items`, which is how a tuple and a bare `list` are written."""
    if isinstance(node, list):
        return [_with_typed_arrays(inner, host) for inner in node]
    if not isinstance(node, dict):
        return node
    schema = dict(node)
    for key, value in node.items():
        if key in _HOLD_NAMED and isinstance(value, dict):
            schema[key] = {name: _with_typed_arrays(inner, host) for name, inner in value.items()}
        elif key in _HOLD_SCHEMAS:
            schema[key] = _with_typed_arrays(value, host)
    if isinstance(schema.get("items"), list):  # a tuple, as older drafts write it
        schema["prefixItems"] = schema.pop("items")
    if "prefixItems" in schema and not host.takes_tuples:
        places = schema.pop("prefixItems")
        rest = [schema["items"]] if isinstance(schema.get("items"), dict) else []
        kinds = list({json.dumps(kind): kind for kind in places + rest}.values())
        schema["items"] = {"anyOf": kinds} if len(kinds) > 1 else next(iter(kinds), {})
        if len(kinds) > 1:
            schema["description"] = f"{schema.get('description', '')} In order: {json.dumps(places)}".lstrip()
    types = schema.get("type")
    if "array" in (types if isinstance(types, list) else [types]) and not isinstance(schema.get("items"), dict):
        schema["items"] = {}
    return schema


def with_root_inlined(schema: Schema) -> Schema:
    """A copy whose root is not a reference, without the definitions that nothing uses."""
    root = {name: value for name, value in schema.items() if name not in ("$defs", "$schema")}
    defs = schema.get("$defs", {})
    if target := defs.get(str(root.get("$ref", "")).removeprefix(_DEFS)):
        del root["$ref"]
        root = target | root
    used: set[str] = set()
    found = _references(root)
    while found := (found & defs.keys()) - used:
        used |= found
        found = _references([defs[name] for name in found])
    return root | ({"$defs": {name: defs[name] for name in defs if name in used}} if used else {})


def _references(node: Any) -> set[str]:
    if isinstance(node, dict):
        own = {node["$ref"].removeprefix(_DEFS)} if isinstance(node.get("$ref"), str) else set()
        return own | _references(list(node.values()))
    return set().union(*map(_references, node)) if isinstance(node, list) else set()


def _unions(node: Any) -> int:
    if isinstance(node, dict):
        return any(isinstance(node.get(name), list) for name in ("anyOf", "type")) + _unions(list(node.values()))
    return sum(map(_unions, node)) if isinstance(node, list) else 0


def _loose(node: Any) -> Any:
    """llama.cpp refuses a tuple's `"items": false`, which says no more than its `maxItems`."""
    if isinstance(node, dict):
        redundant = "items" if node.get("items") is False and "maxItems" in node else None
        return {name: _loose(value) for name, value in node.items() if name != redundant}
    return [_loose(value) for value in node] if isinstance(node, list) else node


def _strict(node: Any) -> Schema:
    if not isinstance(node, dict) or node.keys() & _LOOSE:
        raise _Inexpressible
    schema = {name: value for name, value in node.items() if name in _KEPT}
    if "$defs" in node:
        schema["$defs"] = {name: _strict(inner) for name, inner in node["$defs"].items()}
    if "$ref" in node:
        if not node["$ref"].startswith(_DEFS):
            raise _Inexpressible
        reference = {"$ref": node["$ref"]}
        # A reference may have no keywords beside it.
        return {"anyOf": [reference], "description": node["description"]} if "description" in node else reference
    if variants := node.get("anyOf") or node.get("oneOf"):
        return schema | {"anyOf": [_strict(variant) for variant in variants]}
    if "const" in node:
        schema["enum"] = [node["const"]]
    if "enum" in schema:
        return schema | {"type": _type_of(schema["enum"])}
    if node.get("format") in _FORMATS:
        schema["format"] = node["format"]
    if "type" not in node:
        raise _Inexpressible
    types = node["type"] if isinstance(node["type"], list) else [node["type"]]
    if "array" in types:
        schema["items"] = _strict(node.get("items"))
    if "object" in types:
        if "properties" not in node or node.get("additionalProperties"):
            raise _Inexpressible
        # Strict mode has no optional fields, so the model also fills in those that have a default.
        properties = {name: _strict(inner) for name, inner in node["properties"].items()}
        schema |= {"properties": properties, "required": list(properties), "additionalProperties": False}
    return schema


def _type_of(values: list[Any]) -> str | list[str]:
    if not values or any(type(value) not in _TYPES for value in values):
        raise _Inexpressible
    types = list(dict.fromkeys(_TYPES[type(value)] for value in values))
    return types[0] if len(types) == 1 else types
