"""The id, metadata and journal of a session that is about to be created."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from open_scaffold.domain.errors import InvalidInput
from open_scaffold.domain.session import SessionInfo
from open_scaffold.domain.values import plain
from open_scaffold.engine.log.journal import Journal, Log
from open_scaffold.engine.machine import ids
from open_scaffold.engine.machine.cursor import Cursor

MAX_SESSION_ID = 200
MAX_PRIORITY = 1_000_000_000
MAX_METADATA_KEYS = 1_000
MAX_METADATA_BYTES = 1024**2


def check_session_id(session_id: object) -> str:
    if not (isinstance(session_id, str) and 0 < len(session_id) <= MAX_SESSION_ID and session_id.isprintable()):
        raise InvalidInput(f"A session id is 1 to {MAX_SESSION_ID} printable characters, not {session_id!r:.80}.")
    if "/" in session_id or session_id in (".", ".."):
        raise InvalidInput(f"A session id is one part of a URL, so {session_id!r} cannot be one. Use ':' or '-'.")
    return session_id


def check_turn(priority: object, start_at: object) -> None:
    if type(priority) is not int or abs(priority) > MAX_PRIORITY:
        raise InvalidInput(
            f"priority is a whole number from -{MAX_PRIORITY:,} to {MAX_PRIORITY:,}, not {priority!r:.80}."
        )
    if start_at is not None and not (isinstance(start_at, datetime) and start_at.utcoffset() is not None):
        fix = "such as datetime.now(UTC) + timedelta(hours=1)"
        raise InvalidInput(f"start_at takes a datetime with a time zone, {fix}; not {start_at!r:.80}.")


def checked_metadata(metadata: Mapping[str, Any] | None, what: str = "the metadata") -> dict[str, Any]:
    """In JSON form. It is limited because every commit writes it again, and each key has a row in an index."""
    if not isinstance(metadata, Mapping | None):
        raise InvalidInput(f"metadata must be a dict, not {metadata!r:.80}.")
    if not metadata:
        return {}
    fix = "Metadata is for labels: keep data in the input or the state."
    if len(metadata) > MAX_METADATA_KEYS:
        raise InvalidInput(f"There are {len(metadata):,} keys in {what}; the limit is {MAX_METADATA_KEYS:,}. {fix}")
    stored: dict[str, Any] = plain(dict(metadata), what)
    if (size := len(msgspec.json.encode(stored))) > MAX_METADATA_BYTES:
        raise InvalidInput(
            f"There are {size:,} bytes in {what}, and the limit is {MAX_METADATA_BYTES >> 20} MiB. {fix}"
        )
    return stored


def new_journal(
    log: Log, workflow: str, session_id: str | None, metadata: Mapping[str, Any] | None, cursor: Cursor
) -> Journal:
    session_id = ids.new_session() if session_id is None else check_session_id(session_id)
    now = log.clock.now()
    stored = plain(dict(metadata), "the metadata") if metadata else {}
    info = SessionInfo(
        id=session_id, workflow=workflow, status="queued", length=0, created_at=now, updated_at=now, metadata=stored
    )
    return Journal(log, info, cursor)
