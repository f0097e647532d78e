"""An export is JSON Lines in which every line is an event, as on the wire. No I/O.

Each line has a `checksum`, which reveals an edit. The first also has `export`: the format's version, and how many
events each session has, which reveals a cut-off file. A session's children follow it.
"""

from __future__ import annotations

import json
import zlib
from typing import Any, NamedTuple

import msgspec

from open_scaffold.domain.errors import FormatError
from open_scaffold.domain.events import Event, decode_event
from open_scaffold.domain.session import Status

FORMAT = "open-scaffold-export"
VERSION = 2
MAX_LINE_DEPTH = 250
"""Room for an event's own levels around the deepest value that state can hold."""

# The standard library's form of a number is fixed for good, and sorting lets a line pass through other JSON tools.
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


class Entry(msgspec.Struct, frozen=True):
    id: str
    events: int
    status: Status


class Manifest(msgspec.Struct, frozen=True):
    format: str
    version: int
    sessions: list[Entry]


class Line(NamedTuple):
    event: Event
    manifest: Manifest | None
    edited: bool
    """It has a checksum, which does not fit."""


def write_line(event: Event, manifest: Manifest | None = None) -> bytes:
    fields = msgspec.json.decode(msgspec.json.encode(event))
    if manifest is not None:
        fields["export"] = msgspec.to_builtins(manifest)
    return msgspec.json.encode({**fields, "checksum": _checksum(fields)}) + b"\n"


def read_line(text: bytes) -> Line:
    too_deep = FormatError(f"It is nested over {MAX_LINE_DEPTH} levels deep.")
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
        if text.count(b"[") + text.count(b"{") > MAX_LINE_DEPTH and _depth(fields) > MAX_LINE_DEPTH:
            raise too_deep
        manifest = _manifest(fields["export"]) if "export" in fields else None
        event = decode_event(text)
    except RecursionError:
        raise too_deep from None
    except msgspec.ValidationError as error:
        raise FormatError(f"It is not an event: {error}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise FormatError(f"It is not JSON, so the file is cut off, damaged, or no export ({error}).") from None
    checksum = fields.pop("checksum", None)
    return Line(event, manifest, checksum is not None and checksum != _checksum(fields))


def _manifest(data: Any) -> Manifest:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FormatError(f"Its 'export' does not name the format {FORMAT!r}.")
    if isinstance(version := data.get("version"), int) and version > VERSION:
        raise FormatError(
            f"The export has format version {version}, and this release reads up to {VERSION}. Upgrade open-scaffold."
        )
    return msgspec.convert(data, Manifest)


def _checksum(fields: dict[str, Any]) -> str:
    return f"{zlib.crc32(_canonical(fields).encode()):08x}"


def _depth(document: Any) -> int:
    level, depth = [document], 0
    while level := [each for each in level if isinstance(each, dict | list)]:
        level = [part for each in level for part in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth
