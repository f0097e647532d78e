"""Which fields of a value's pydantic models were never set. The stored form has every field, so it cannot tell."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pyrsistent import PVector

from open_scaffold.domain.state.codecs.codec import escape
from open_scaffold.domain.state.codecs.compiler import codec_for
from open_scaffold.domain.state.codecs.records import Record


def unset_fields(value: Any, declared: Any) -> dict[str, list[str]]:
    """For the path of each model that has some, their names."""
    return {
        path: names
        for path, model in _models(value, declared)
        if (names := [name for name in model.__class__.model_fields if name not in model.model_fields_set])
    }


def mark_unset(value: Any, declared: Any, unset: Mapping[str, list[str]]) -> None:
    for path, model in _models(value, declared) if unset else ():
        model.model_fields_set.difference_update(unset.get(path, ()))


def _models(value: Any, declared: Any) -> Iterator[tuple[str, Any]]:
    records = {part.cls: part for part in codec_for(declared).within if isinstance(part, Record)}
    waiting = [("", value)] if any(hasattr(cls, "model_fields_set") for cls in records) else []
    while waiting:
        path, part = waiting.pop()
        parts: Iterable[tuple[Any, Any]] = ()
        if record := records.get(part.__class__):
            parts = record.values(part).items()
            if hasattr(record.cls, "model_fields_set"):
                yield path, part
        elif isinstance(part, Mapping):
            parts = part.items()
        elif isinstance(part, list | tuple | PVector):
            parts = enumerate(part)
        waiting += [(f"{path}/{escape(str(key))}", item) for key, item in parts]
