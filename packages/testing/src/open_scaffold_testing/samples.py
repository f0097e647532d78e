"""Small events and summaries for testing a store or a bus."""

from datetime import UTC, datetime
from typing import Any

from open_scaffold import Event, SessionInfo, Status
from open_scaffold.events import SignalReceived
from open_scaffold.services import NewSession

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def sample_events(session_id: str, start: int, stop: int, value: Any = "x") -> list[Event]:
    payload = SignalReceived(value)
    return [Event(f"{session_id}-{at}", session_id, at, payload.event_name, payload, NOON) for at in range(start, stop)]


def sample_info(session_id: str, length: int, status: Status = "running", **fields: Any) -> SessionInfo:
    fields = {"workflow": "flow", "created_at": NOON, "updated_at": NOON, **fields}
    return SessionInfo(id=session_id, length=length, status=status, **fields)


def sample_session(session_id: str, length: int = 1, status: Status = "running", **fields: Any) -> NewSession:
    return NewSession(sample_info(session_id, length, status, **fields), sample_events(session_id, 0, length))


def sample_fork(session_id: str, source: str, position: int, own_events: int = 1) -> NewSession:
    length = position + own_events
    return NewSession(sample_info(session_id, length, "paused"), sample_events(session_id, position, length), source)
