"""Mends a value that a model sent as the wrong JSON type, where it can mean only one thing."""

from __future__ import annotations

from contextlib import suppress

import msgspec

from open_scaffold.domain.state.codecs.codec import MAX_DEPTH, Codec, Json
from open_scaffold.domain.state.codecs.constraints import Constrained
from open_scaffold.domain.state.codecs.containers import Items, Members
from open_scaffold.domain.state.codecs.records import Record
from open_scaffold.domain.state.codecs.scalars import NULL, STRING
from open_scaffold.domain.state.codecs.unions import OneOf


def converted(codec: Codec, data: Json) -> Json:
    """The value itself, and not its parts. What cannot be converted is left to be refused."""
    kinds = codec.stored_as
    if type(data) in kinds or object in kinds:
        return data
    if isinstance(data, str):
        with suppress(ValueError, RecursionError):
            if codec.affinity(read := msgspec.json.decode(data.lower() if len(data) < 6 and data.isalpha() else data)):
                data = read
    if type(data) is int and not codec.affinity(data):
        takes_text = STRING in (codec, *codec.parts()) and str in kinds
        if bool in kinds and data in (0, 1) and not takes_text:
            return bool(data)
        if bool not in kinds and (takes_text or codec.affinity(str(data)) > 1):
            return str(data)
    return data


def unquoted(codec: Codec, data: Json, depth: int) -> Json:
    """For pydantic, which converts the rest itself: a list or an object that came as JSON text."""
    if codec.reads_raw or depth > MAX_DEPTH:
        return data
    if isinstance(codec, Constrained):
        return unquoted(codec.inner, data, depth)
    if isinstance(data, str) and isinstance(read := converted(codec, data), list | dict):
        data = read
    if isinstance(codec, OneOf) and len(members := [each for each in codec.members if each is not NULL]) == 1:
        return unquoted(members[0], data, depth)
    if isinstance(codec, Items | Members) and isinstance(data, list):
        return [unquoted(codec.item, item, depth + 1) for item in data]
    if isinstance(codec, Record) and isinstance(data, dict):
        plain = {key: codec.codecs[name] for key, name in codec.names.items() if name not in codec.layout.converted}
        return {key: unquoted(plain[key], part, depth + 1) if key in plain else part for key, part in data.items()}
    return data
