"""Reading an export back. Everything is checked before anything is written."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anyio
from msgspec import UNSET
from msgspec.structs import replace

from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import FormatError, InvalidInput, ScaffoldError
from open_scaffold.domain.session import FINAL, SessionInfo, Status
from open_scaffold.domain.state import apply_in_place, apply_patches
from open_scaffold.domain.state.codecs.codec import Meter
from open_scaffold.engine.admin.export_format import Entry, Line, read_line
from open_scaffold.engine.admin.exports import OnProgress, refuse_database
from open_scaffold.engine.log.history import History
from open_scaffold.engine.log.journal import Log, summarise
from open_scaffold.engine.log.new_sessions import check_session_id
from open_scaffold.engine.log.snapshots import SHORTEST_GAP, SnapshotSchedule
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import NewSession

MAX_EXPORT_BYTES = 2 * 1024**3
"""An import is one transaction, and is held in memory until then."""
_LINES_PER_TURN = 500
_EDITED = "It was changed after the export. If that was meant, remove its checksum."


async def import_(log: Log, path: Path, on_progress: OnProgress | None) -> SessionInfo:
    lines = await anyio.to_thread.run_sync(_numbered_lines, path)
    reading = _Reading(path)
    for done, (number, text) in enumerate(lines, 1):
        with reading.at(number):
            reading.add(read_line(text), number)
        if done % _LINES_PER_TURN == 0 or done == len(lines):
            await anyio.lowlevel.checkpoint()
            if on_progress is not None:
                on_progress(done, len(lines))
    sessions = reading.finish()
    unwrap(await log.store.create(sessions))
    for each in reading.logs.values():
        await each.save_snapshots(log.history)
    log.bus.publish(sessions[0].info.id, ())
    return sessions[0].info


def _numbered_lines(path: Path) -> list[tuple[int, bytes]]:
    try:
        refuse_database(path)
        if path.stat().st_size > MAX_EXPORT_BYTES:
            raise FormatError(f"{path} is larger than {MAX_EXPORT_BYTES >> 30} GiB. Move the database with a backup.")
        # PowerShell saves UTF-16. Bytes that are no UTF-8 pass through, so that `read_line` can name their line.
        with (
            path.open("rb") as file,
            io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), "surrogateescape") as text,
        ):
            return [
                (number, line.encode(errors="surrogateescape")) for number, line in enumerate(text, 1) if line.strip()
            ]
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeError:
        raise FormatError(
            f"{path} is not text, so it is cut off, damaged, or no export. Nothing was imported."
        ) from None


class _Reading:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.logs: dict[str, _Log] = {}
        self._promised: dict[str, Entry] | None = None
        """None for a file that another tool wrote."""
        self._last_line = 1

    @contextmanager
    def at(self, line: int) -> Iterator[None]:
        try:
            yield
        except ScaffoldError as error:
            message = f"{self._path}, line {line}: {error.message} Nothing was imported."
            raise FormatError(message, details={"line": line}) from None

    def add(self, line: Line, number: int) -> None:
        event = line.event
        if line.manifest is not None:
            if self.logs:
                raise FormatError("A second export begins here. Import each from a file of its own.")
            self._promised = {entry.id: entry for entry in line.manifest.sessions}
        edited = line.edited and self._promised is not None
        if edited and not _holds_state(event):
            raise FormatError(_EDITED)
        if event.session_id not in self.logs:
            self.logs[event.session_id] = _Log(check_session_id(event.session_id), number)
        self.logs[event.session_id].add(event, number, edited=edited)
        if self._promised is not None:
            entry = self._promised.get(event.session_id)
            if entry is None or event.position >= entry.events:
                raise FormatError("This event was added: the first line does not count it.")
        self._last_line = number

    def finish(self) -> list[NewSession]:
        promised = self._promised or {}
        with self.at(self._last_line):
            if not self.logs:
                raise FormatError("The file holds no events.")
            for entry in promised.values():
                if (found := len(self.logs[entry.id].events) if entry.id in self.logs else 0) < entry.events:
                    raise FormatError(f"The file is cut off: session {entry.id} has {found} of {entry.events} events.")
        sessions: dict[str, NewSession] = {}
        for log in self.logs.values():
            if log.edited_start is not None:
                with self.at(log.edited_start):
                    raise FormatError(_EDITED)
            with self.at(log.first_line):
                if sessions and log.cursor.parent not in sessions:
                    raise FormatError(f"Session {log.id} begins here, but is no child of a session before it.")
                if not sessions and log.cursor.parent in self.logs:
                    raise FormatError(f"Session {log.id} comes before its parent.")
            with self.at(log.last_line):
                sessions[log.id] = log.as_new_session(promised[log.id].status if promised else "interrupted")
        return list(sessions.values())


class _Log:
    """One session's events, folded as they come."""

    def __init__(self, id: str, first_line: int) -> None:
        self.id = id
        self.first_line = self.last_line = first_line
        self.events: list[ev.Event] = []
        self.cursor = self._before_last = Cursor()
        self.edited_start: int | None = None
        """The line of a changed first state. It is excused if the log turns out to be rewritten to whole states."""
        self._state: Any = None
        self._copies = Meter()

    def add(self, event: ev.Event, line: int, *, edited: bool) -> None:
        payload, cursor = event.payload, self.cursor
        if event.position != cursor.length:
            raise FormatError(
                f"It holds position {event.position} of session {self.id}, where {cursor.length} is due: "
                "a line is missing, repeated or moved."
            )
        if isinstance(payload, ev.WorkflowStarted) != (event.position == 0):
            raise FormatError("A session's first event, and no other, must be workflow:started.")
        if cursor.stopped in FINAL and not isinstance(payload, ev.WorkflowForked):
            raise FormatError(f"Nothing can follow here: the session is {cursor.stopped}.")
        times = (event.timestamp, getattr(payload, "wake_at", None), getattr(payload, "deadline", None))
        if any(time is not None and time.tzinfo is None for time in times):
            raise FormatError("A time in it has no zone. End it in Z for UTC.")
        if isinstance(payload, ev.StateUpdated):
            if payload.state is not UNSET:
                self.edited_start = line if edited and self._state is None and payload.source == "start" else None
            self._update(payload)
        try:
            self._fold(event)
        except (LookupError, TypeError, ValueError, AssertionError):
            raise FormatError(f"This {event.name} does not follow from the events before it.") from None
        self.last_line = line

    def _fold(self, event: ev.Event) -> None:
        """A rewritten update may have lost its source. A fork's or a migration's is told by the event beside it."""
        if (version := self.cursor.state_version) is not None:
            last, payload = self.events[-1], event.payload
            if isinstance(last.payload, ev.WorkflowForked) and _holds_state(event):
                event = replace(event, payload=replace(payload, source="fork"))
            elif isinstance(payload, ev.WorkflowConfigured) and payload.version > version and _holds_state(last):
                last = replace(last, payload=replace(last.payload, source="deploy", version=payload.version))
                self.events[-1], self.cursor = last, fold(self._before_last, last)
        self._before_last, self.cursor = self.cursor, fold(self.cursor, event)
        self.events.append(event)

    def _update(self, update: ev.StateUpdated) -> None:
        if update.state is not UNSET:
            self._state = apply_patches(update.state, [])  # a checked copy
        elif self._state is None or not isinstance(update.patches, list):
            raise FormatError("The first state:updated must hold a state, and each later one a state or patches.")
        else:
            self._state = apply_in_place(self._state, update.patches, self._copies)
        if not isinstance(self._state, dict):
            raise FormatError("The state must be an object.")

    async def save_snapshots(self, history: History) -> None:
        """Or every read of a long log would fold it from its start."""
        if self.cursor.length >= SHORTEST_GAP:
            await history.save_cursor(self.id, self.cursor, SnapshotSchedule(), self.cursor.length)
            await history.save_state(self.id, self.cursor, self._state, SnapshotSchedule(), self.cursor.length)

    def as_new_session(self, exported_as: Status) -> NewSession:
        apply_patches(self._state, [])  # patches may have nested it too deeply
        first = self.events[0]
        info = SessionInfo(
            id=self.id,
            workflow=first.payload.workflow,
            status="queued",
            length=0,
            created_at=first.timestamp,
            updated_at=first.timestamp,
            metadata=first.payload.metadata,
        )
        for event in self.events:
            if isinstance(event.payload, ev.WorkflowForked):
                info = replace(
                    info, created_at=event.timestamp, forked_from=event.payload.source, forked_at=event.position
                )
        queued = exported_as == "queued" or self.cursor.state_version is None
        return NewSession(summarise(info, self.cursor, "queued" if queued else "interrupted", self.events), self.events)


def _holds_state(event: ev.Event) -> bool:
    return isinstance(event.payload, ev.StateUpdated) and event.payload.state is not UNSET
