"""msgspec's schema of a `datetime` is that of any string, so a form could not give it a field of its own."""

from __future__ import annotations

import copy
from contextlib import suppress
from typing import Any

import msgspec.inspect as types

Schema = dict[str, Any]


def with_time_formats(schema: Schema, declared: Any) -> Schema:
    """A copy of the schema of `declared`, in which each `datetime` has the format `date-time`."""
    root = copy.deepcopy(schema)
    seen: set[tuple[int, int]] = set()

    def mark(part: Schema, kind: types.Type) -> None:
        part = root.get("$defs", {}).get(part.get("$ref", "").rpartition("/")[2], part)
        if (id(part), id(kind)) in seen:  # a type may hold itself
            return
        seen.add((id(part), id(kind)))
        match kind:
            case types.DateTimeType(tz=True | None) if part.get("type") == "string":
                part["format"] = "date-time"
            case types.Metadata():
                mark(part, kind.type)
            case types.UnionType():
                for choice in part.get("anyOf", ()):
                    for member in kind.types:
                        mark(choice, member)
            case types.CollectionType() if "items" in part:
                mark(part["items"], kind.item_type)
            case types.StructType() | types.DataclassType() | types.TypedDictType():
                for field in kind.fields:
                    if field.encode_name in part.get("properties", ()):
                        mark(part["properties"][field.encode_name], field.type)

    with suppress(TypeError, NameError):  # a type that msgspec cannot read keeps its text fields
        mark(root, types.type_info(declared))
    return root
