"""Recordings in an SQL database."""

from __future__ import annotations

import builtins
import logging
from collections.abc import Sequence

import msgspec

from open_scaffold.domain.errors import StoreError
from open_scaffold.domain.messages import ModelRequest
from open_scaffold.domain.transcripts import prompt_excerpt
from open_scaffold.layers import stored_form
from open_scaffold.layers.sql.driver import Batch, Database, Statement
from open_scaffold.layers.sql.packing import pack, unpack
from open_scaffold.layers.store_rules import as_result
from open_scaffold.services.recorder import AFTER_ALL, RecordedPrompt, Recording

logger = logging.getLogger("open_scaffold")

EXCERPT_LENGTH = 600
_ROWS_AT_ONCE = 200

_FORGET = "DELETE FROM recordings WHERE (key, take, place) IN (SELECT * FROM (VALUES\n(?, ?, ?)\n) AS given)"
_ADD = "INSERT INTO recordings (key, take, place, agent, size, data) VALUES\n(?, ?, ?, ?, ?, ?)\n"


class StoredRecording(msgspec.Struct, frozen=True):
    """The JSON in `recordings.data`. Prompt and reply often share words, so they are compressed together."""

    model: str
    prompt: str
    recording: Recording


class ProviderRecorderLive:
    """The recorder on a SQL database, which `open_database()` opens.

    The latest take of a key is the one that was saved to last.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    @as_result
    async def save(self, request: ModelRequest, recording: Recording) -> None:
        json = stored_form.encode(StoredRecording(request.model, prompt_excerpt(request, EXCERPT_LENGTH), recording))
        identity = (recording.key, recording.take, ".".join(map(str, recording.order)))
        forget = Statement(_FORGET, identity, merges=True)
        add = Statement(_ADD, (*identity, request.agent, len(json), await pack(json)), merges=True)
        self._database.write_later(Batch([forget, add]))

    @as_result
    async def load(self, key: str) -> builtins.list[Recording]:
        await self._database.flush()
        [rows] = await self._database.read(
            Statement(
                "SELECT size, data FROM recordings WHERE key = ? AND take ="
                " (SELECT take FROM recordings WHERE number = (SELECT MAX(number) FROM recordings WHERE key = ?))",
                (key, key),
            )
        )
        recordings = []
        for size, data in rows:
            if (stored := await _decode(key, data, size)) is None:
                return []  # with a reply missing, the take's later ones would answer the wrong requests
            recordings.append(stored.recording)
        return sorted(recordings, key=lambda recording: recording.order)

    @as_result
    async def list(self, agent: str | None = None, limit: int = 200) -> builtins.list[RecordedPrompt]:
        await self._database.flush()
        of_agent, values = ("", ()) if agent is None else ("agent = ? AND", (agent,))
        [rows] = await self._database.read(
            Statement(
                f"SELECT key, agent, size, data FROM recordings WHERE {of_agent} NOT EXISTS"
                " (SELECT 1 FROM recordings later WHERE later.key = recordings.key"
                " AND later.number > recordings.number) ORDER BY number DESC LIMIT ?",
                (*values, limit),
            )
        )
        prompts = []
        for key, name, size, data in rows:
            if stored := await _decode(key, data, size):
                prompts.append(RecordedPrompt(key, name, stored.model, stored.prompt))
        return prompts

    @as_result
    async def delete(self, key: str | None = None) -> int:
        of_key, values = ("", ()) if key is None else ("WHERE key = ?", (key,))
        rows = await self._database.write(Batch([Statement(f"DELETE FROM recordings {of_key} RETURNING key", values)]))
        return len(set(rows or ()))

    @as_result
    async def erase(self, session_ids: Sequence[str]) -> int:
        """Remove the replies that those sessions got. It returns a `Result` of how many."""
        await self._database.flush()
        statements = [
            Statement(f"DELETE FROM recordings WHERE {column} IN ({', '.join('?' * len(some))}) RETURNING number", some)
            for column, values in (("take", [*session_ids]), ("number", await self._added_by(set(session_ids))))
            for some in (values[start : start + _ROWS_AT_ONCE] for start in range(0, len(values), _ROWS_AT_ONCE))
        ]
        return len(await self._database.write(Batch(statements)) or ())

    async def _added_by(self, session_ids: set[str]) -> builtins.list[object]:
        """The numbers of the rows that those sessions added to the takes of others."""
        sql = "SELECT number, key, size, data FROM recordings WHERE number > ? AND place LIKE ? ORDER BY number LIMIT ?"
        numbers: builtins.list[object] = []
        after = 0
        while rows := (await self._database.read(Statement(sql, (after, f"{AFTER_ALL}.%", _ROWS_AT_ONCE))))[0]:
            for number, key, size, data in rows:
                if (stored := await _decode(key, data, size)) and stored.recording.added_by in session_ids:
                    numbers.append(number)
            after = rows[-1][0]
        return numbers


async def _decode(key: str, data: bytes, size: int) -> StoredRecording | None:
    try:
        return stored_form.decode(await unpack(data, size), StoredRecording)
    except StoreError:
        logger.warning("Recording %s is damaged, and counts as not recorded.", key)
        return None
