"""The bytes that stores keep. Databases hold them for good: a change here needs a new format version."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import msgspec
from isal import igzip_lib, isal_zlib

from open_scaffold.domain.errors import InvalidInput, StoreError, describe
from open_scaffold.domain.events import Event, payload_type
from open_scaffold.domain.questions import InputRequest, Pending
from open_scaffold.domain.session import SessionInfo

T = TypeVar("T")

CHUNK_BYTES = 64 * 1024
"""A chunk ends with the event that takes it past this size, so reading one event never decodes much more."""

LONG_BYTES = 8 * 1024
"""From this size on, a value's JSON is worth storing apart from its chunk."""

Span = tuple[int, int]

PLAIN_QUESTIONS = 100

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_encoder = msgspec.json.Encoder()
_sorting_encoder = msgspec.json.Encoder(order="sorted")
_entries = msgspec.json.Decoder(list[tuple[str, str, datetime, str | None, msgspec.Raw]])


class Chunk(msgspec.Struct, frozen=True, gc=False):
    """The events from `start` up to `stop`, as a JSON array of `[id, name, timestamp, causedBy, payload]`."""

    start: int
    stop: int
    json: bytes
    long_payloads: tuple[Span, ...] = ()
    """Where in `json` the payloads of its long events start and stop."""


def encode(value: object, encoder: msgspec.json.Encoder = _encoder) -> bytes:
    try:
        return encoder.encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise InvalidInput(f"A value cannot be stored as JSON ({describe(error)}). Give it in JSON form.") from error


def decode(data: bytes | str, kind: type[T], what: str = "") -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise damaged(f"{what or 'a ' + kind.__name__} cannot be read ({error})") from error


def encode_events(events: Sequence[Event]) -> Iterator[Chunk]:
    entries: list[bytes] = []
    long_payloads: tuple[Span, ...] = ()
    size = 0
    for event in events:
        entry = encode((event.id, event.name, event.timestamp, event.caused_by, event.payload))
        entries.append(entry)
        if len(entry) >= LONG_BYTES:
            start = size + len(entries)  # A bracket or a comma stands before each entry.
            head = encode((event.id, event.name, event.timestamp, event.caused_by))
            long_payloads += ((start + len(head), start + len(entry) - 1),)
        size += len(entry)
        if size >= CHUNK_BYTES or event is events[-1]:
            stop = event.position + 1
            yield Chunk(stop - len(entries), stop, b"[%b]" % b",".join(entries), long_payloads)
            entries, long_payloads, size = [], (), 0


def join_chunks(chunks: Sequence[Chunk]) -> Chunk:
    """One chunk with the events of several that follow one another. Only the last may have long payloads."""
    json = b"[%b]" % b",".join(chunk.json[1:-1] for chunk in chunks)
    shift = len(json) - len(chunks[-1].json)
    long_payloads = tuple((start + shift, stop + shift) for start, stop in chunks[-1].long_payloads)
    return Chunk(chunks[0].start, chunks[-1].stop, json, long_payloads)


def decode_events(
    session_id: str, first: int, json: bytes, start: int, stop: int, names: Collection[str] | None = None
) -> list[Event]:
    """Those events of the chunk beginning at position `first` that lie from `start` up to `stop`, and have such a name.

    The chunk must reach as far as `stop`.
    """
    start = max(start, first)
    try:
        entries = _entries.decode(json)
        if first + len(entries) < stop:
            raise damaged(f"session {session_id!r} has no event at position {first + len(entries)}")
        return [
            Event(event_id, session_id, position, name, _payload_decoder(name).decode(payload), timestamp, caused_by)
            for position, (event_id, name, timestamp, caused_by, payload) in enumerate(
                entries[start - first : stop - first], start
            )
            if names is None or name in names
        ]
    except (msgspec.DecodeError, UnicodeError) as error:
        raise damaged(f"the events of session {session_id!r} from {start} cannot be read ({error})") from error


@functools.lru_cache(maxsize=1024)
def _payload_decoder(name: str) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(payload_type(name))


class _LaterQuestions(msgspec.Struct, rename="camel"):
    """Beside a summary's own fields: the open questions after the first `PLAIN_QUESTIONS`, as compressed JSON."""

    more_pending: bytes = b""
    more_pending_size: int = 0


def encode_info(info: SessionInfo) -> str:
    """A database writes a summary again at each change of its row, so thousands of questions must take little room."""
    pending = info.pending
    if len(pending) <= PLAIN_QUESTIONS:
        return encode(info).decode()
    if not isinstance(pending, Pending):
        pending = Pending(pending)
    if pending.packed is None:
        later = encode(pending[PLAIN_QUESTIONS:])
        pending.packed = encode(_LaterQuestions(compress(later), len(later)))
    first = encode(msgspec.structs.replace(info, pending=pending[:PLAIN_QUESTIONS]))
    return (b"%b,%b" % (first[:-1], pending.packed[1:])).decode()


def decode_info(json: str, *, leased: bool, pending: bool = True) -> SessionInfo:
    info = decode(json, SessionInfo)
    if not pending:
        info = msgspec.structs.replace(info, pending=[])
    elif len(info.pending) == PLAIN_QUESTIONS and (later := decode(json, _LaterQuestions, "a summary")).more_pending:
        data = decompress(later.more_pending, later.more_pending_size)
        info.pending.extend(decode(data, list[InputRequest], "a summary's questions"))
    if info.status in ("running", "interrupted"):
        return msgspec.structs.replace(info, status="running" if leased else "interrupted")
    return info


def labels(metadata: Mapping[str, Any]) -> set[str]:
    """A short digest of each key with its value, equal where their JSON is."""
    return {hashlib.blake2b(encode(pair, _sorting_encoder), digest_size=16).hexdigest() for pair in metadata.items()}


def microseconds(moment: datetime) -> int:
    """Since 1970. A time with no zone is taken as UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


def moment_at(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def compress(data: bytes) -> bytes:
    """As in an SQLite archive: zlib's format, or the data itself where that is no longer."""
    packed = deflate(data)
    return packed if len(packed) < len(data) else data


def deflate(data: bytes) -> bytes:
    # Setting up the default amount of working memory takes longer than compressing a step's events.
    return igzip_lib.compress(data, 1, igzip_lib.COMP_ZLIB, igzip_lib.MEM_LEVEL_SMALL)


def decompress(data: bytes, size: int) -> bytes:
    try:
        return data if len(data) == size else isal_zlib.decompress(data)
    except (isal_zlib.error, TypeError) as error:  # type: ignore[misc]
        raise damaged(f"compressed data cannot be read ({error})") from error


def damaged(what: str) -> StoreError:
    return StoreError(
        f"The database is damaged: {what}. Check it with check_database, and restore a backup.",
        code="STORE_DAMAGED",
        retryable=False,
    )
