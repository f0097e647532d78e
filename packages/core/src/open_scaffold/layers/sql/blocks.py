"""Cutting the long values out of a chunk, so that one which is logged again and again is stored once.

A long value is cut into blocks from its own start: the largest that fit, then smaller ones, and the rest stays in the
chunk. So a value that has grown at its end keeps nearly all its blocks, and each of its bytes is in at most one block
of each size. A block is named after its content.

What stays is the chunk's *outline*: a JSON array of strings, in which pieces of its text alternate with the names of
the blocks between them. Joining those gives back the very same bytes, so a badly chosen cut costs only space.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Mapping

import msgspec

from open_scaffold.layers import stored_form
from open_scaffold.layers.stored_form import LONG_BYTES, Chunk, Span

_BLOCK_BYTES = (256 * 1024, 32 * 1024, 4 * 1024)
"""Smaller blocks would compress badly, which a value that is logged only once would pay for."""

_MOST_LONG_MEMBERS = 16
_DEEPEST = 12

_items = msgspec.json.Decoder(list[msgspec.Raw])
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw])


def cut(chunk: Chunk) -> tuple[bytes, dict[str, memoryview]]:
    """The chunk's outline, and its blocks by name."""
    json = memoryview(chunk.json)
    outline: list[str] = []
    blocks: dict[str, memoryview] = {}
    done = 0
    for payload in chunk.long_payloads:
        for value in _long_values(json, *payload, depth=0):
            for start, stop in _block_spans(json, *value):
                name = name_of(json[start:stop])
                blocks[name] = json[start:stop]
                outline += (str(json[done:start], "utf-8"), name)
                done = stop
    outline.append(str(json[done:], "utf-8"))
    return stored_form.encode(outline), blocks


def is_outline(json: bytes) -> bool:
    """A whole chunk is an array of arrays."""
    return json.startswith(b'["')


def parse(outline: bytes) -> list[str]:
    return stored_form.decode(outline, list[str], "the outline of a chunk")


def names_in(outline: list[str]) -> list[str]:
    return outline[1::2]


def join(outline: list[str], blocks: Mapping[str, bytes]) -> bytes:
    try:
        return b"".join([blocks[piece] if index % 2 else piece.encode() for index, piece in enumerate(outline)])
    except KeyError as error:
        raise stored_form.damaged(f"the block {error} of a long value is missing") from error


def name_of(block: bytes | memoryview) -> str:
    """Its size and a digest. The size lets a reader plan how many to ask for at once."""
    return f"{len(block)}:{base64.b64encode(hashlib.sha256(block).digest()[:18]).decode()}"


def size_of(name: str) -> int:
    try:
        return int(name.partition(":")[0])
    except ValueError as error:
        raise stored_form.damaged("the outline of a chunk cannot be read") from error


def _long_values(json: memoryview, start: int, stop: int, depth: int) -> Iterator[Span]:
    """The stretches of one JSON value that are each cut from their own start.

    A long member is taken on its own, so that a change before it does not shift its blocks. Where there are many, the
    value stays whole, or the outline would grow with their number.
    """
    members = _long_members(json, start, stop) if depth < _DEEPEST else []
    if len(members) <= _MOST_LONG_MEMBERS:
        for member_start, member_stop in members:
            yield start, member_start
            yield from _long_values(json, member_start, member_stop, depth + 1)
            start = member_stop
    yield start, stop


def _long_members(json: memoryview, start: int, stop: int) -> list[Span]:
    """Their places are counted, which works because our JSON has no spaces."""
    try:
        if json[start] == ord("["):
            sizes = [*map(len, _items.decode(json[start:stop]))]
        elif json[start] == ord("{"):
            fields = _fields.decode(json[start:stop])
            if max(map(len, fields.values()), default=0) < LONG_BYTES:
                return []
            sizes = [size for key, value in fields.items() for size in (len(stored_form.encode(key)), len(value))]
        else:
            return []
    except (msgspec.DecodeError, RecursionError):
        return []
    members = []
    for size in sizes if max(sizes, default=0) >= LONG_BYTES else ():
        start += 1  # a bracket, comma or colon
        if size >= LONG_BYTES:
            members.append((start, start + size))
        start += size
    return members


def _block_spans(json: memoryview, start: int, stop: int) -> Iterator[Span]:
    start = _character_start(json, start, step=1)
    for size in _BLOCK_BYTES:
        while start + size < stop:
            end = _character_start(json, start + size, step=-1)
            yield start, end
            start = end


def _character_start(json: memoryview, index: int, step: int) -> int:
    """Every piece must be text on its own, as the `events` view joins them as text."""
    while json[index] & 0xC0 == 0x80:
        index += step
    return index
