"""Settles dicts, PMaps and records, logging only the entries that changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from typing import Any

from pyrsistent import PMap

from open_scaffold.domain.state.codecs.codec import escape
from open_scaffold.domain.state.codecs.containers import ANY, Entries, entries_of
from open_scaffold.domain.state.codecs.records import Record
from open_scaffold.domain.state.updating.settle import ABSENT, Settlement, settle_whole
from open_scaffold.domain.state.views.drafts import DraftDict, Scope
from open_scaffold.domain.state.views.persistent_drafts import DraftMap
from open_scaffold.domain.state.views.readonly import ReadOnlyDict

_get: Callable[..., Any] = dict.__getitem__
_put: Callable[..., None] = dict.__setitem__


def settle_entries(work: Settlement, codec: Entries, value: Any, old: Any, at: str) -> Any:
    if work.scope.bases.get(id(value)) is old:
        if type(value) is DraftDict and value._touched is not None and _in_stored_form(codec, value._touched):
            return _settle_dict(work, codec, value, old, at)
        if type(value) is DraftMap and _in_stored_form(codec, value.touched):
            return _settle_map(work, codec, value.evolver.persistent(), value.touched, old, at)
    if not isinstance(value, Mapping) or (not value and len(old) > 1 and at):
        return settle_whole(work, codec, value, old, at)
    entries = {
        key if type(key) is str and key in old else codec.decode_key(codec.encode_key(key)): part
        for key, part in entries_of(value)
    }
    codec.check_names(entries)
    if isinstance(old, PMap):
        return _settle_map(work, codec, entries, sorted({*old, *entries}, key=codec.encode_key), old, at)
    before = len(work.patches)
    # A patch can only add a key at the end. So from the first key that is out of order, each is added anew.
    remaining = iter(old)
    staying = set(takewhile(lambda key: key in remaining, entries))
    for key in old:
        if key not in entries:
            work.remove(f"{at}/{escape(codec.encode_key(key))}")
    for key, part in entries.items():
        if key in staying and part is old[key]:
            work.kept += 1
        elif key in staying or key not in old:
            entries[key] = _settle_entry(work, codec, key, part, old, at)
        else:
            work.remove(f"{at}/{escape(codec.encode_key(key))}")
            entries[key] = _settle_entry(work, codec, key, part, {}, at)
    return codec.build(entries) if len(work.patches) > before else old


def _in_stored_form(codec: Entries, keys: Iterable[Any]) -> bool:
    for key in keys:
        if not (codec.text_keys and type(key) is str and key.isascii()):
            stored = codec.decode_key(codec.encode_key(key))
            if type(stored) is not type(key) or repr(stored) != repr(key):
                return False
    return True


def _settle_entry(work: Settlement, codec: Entries, key: Any, value: Any, old: Mapping[Any, Any], at: str) -> Any:
    name = codec.encode_key(key)
    part, path = codec.codec_at(name), f"{at}/{escape(name)}"
    return work.settle(part, value, old[key], path) if key in old else work.write("add", part, value, path)


def _settle_dict(work: Settlement, codec: Entries, draft: Any, old: Any, at: str) -> Any:
    before = len(work.patches)
    for key in draft._touched:
        _put(draft, key, _settle_entry(work, codec, key, _get(draft, key), old, at))
    if len(work.patches) == before:
        return old
    draft._scope = draft._touched = None
    draft.__class__ = ReadOnlyDict
    return draft


def _settle_map(work: Settlement, codec: Entries, entries: Any, keys: Iterable[Any], old: Any, at: str) -> Any:
    before = len(work.patches)
    evolver = old.evolver()
    for key in keys:
        if key in entries:
            evolver[key] = _settle_entry(work, codec, key, entries[key], old, at)
        elif key in old:
            del evolver[key]
            work.remove(f"{at}/{escape(codec.encode_key(key))}")
    return evolver.persistent() if len(work.patches) > before else old


def settle_record(work: Settlement, codec: Record, value: Any, old: Any, at: str) -> Any:
    if work.scope.bases.get(id(value)) is not old and value.__class__ is not codec.cls:
        return settle_whole(work, codec, value, old, at)
    before = len(work.patches)
    were = codec.values(old)
    values = _settle_fields(work, codec, codec.values(value), were, at)
    # A record that takes the place of another was validated when it was made.
    is_edit = work.scope.bases.get(id(value)) is old
    if is_edit and codec.layout.ruled and (changed := _changed_and_ruled(codec, values, were)):
        revised = _revise(work.scope, codec, values, changed)
        patches = len(work.patches)
        revised = _settle_fields(work, codec, revised, values, at)
        if len(work.patches) > patches:
            # The log holds what the validators made of a value, and never the value that they were given.
            del work.patches[before:]
            values = _settle_fields(work, codec, revised, were, at)
    return codec.layout.assemble(type(old), values) if len(work.patches) > before else old


def _changed_and_ruled(codec: Record, values: dict[str, Any], were: dict[str, Any]) -> list[str]:
    return [name for name in codec.fields if name in codec.layout.ruled and values[name] is not were[name]]


def _revise(scope: Scope, codec: Record, values: dict[str, Any], changed: list[str]) -> dict[str, Any]:
    # A validator may write to what it is given. Under a model validator, every field is ruled.
    spared = codec.fields.keys() - codec.layout.ruled
    given = {name: value if name in spared else scope.draft(value) for name, value in values.items()}
    try:
        return codec.layout.revise(given, changed)
    except Exception as error:
        raise codec.refusal(error) from error


def _settle_fields(
    work: Settlement, codec: Record, values: dict[str, Any], were: dict[str, Any], at: str
) -> dict[str, Any]:
    for name, value in values.items():
        was = were.get(name, ABSENT)
        if value is was:
            work.kept += 1
            continue
        if name in codec.fields:
            part, path = codec.codecs[name], at + codec.steps[name]
        else:
            part, path = ANY, f"{at}/{escape(name)}"
        values[name] = work.write("add", part, value, path) if was is ABSENT else work.settle(part, value, was, path)
    if codec.layout.keeps_extras:
        for name in were:
            if name not in values:
                work.remove(f"{at}/{escape(name)}")
    return values
