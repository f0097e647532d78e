"""Exports going out and coming in. Each passes through a temporary file, which only the server names."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from starlette.responses import FileResponse, Response
from starlette.types import Receive, Scope, Send

from open_scaffold import FormatError
from open_scaffold_server.routes.common import Created, route
from open_scaffold_server.routing import Call, body_chunks

MAX_IMPORT_BYTES = 512 * 1024 * 1024
_JSON_LINES = "application/x-ndjson"


class _Download(FileResponse):
    """Removes the file's folder afterwards, also when the client goes away."""

    folder: TemporaryDirectory[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        whole = [header for header in scope["headers"] if header[0] != b"range"]  # each export is made afresh
        with self.folder:
            await super().__call__({**scope, "headers": whole, "extensions": {}}, receive, send)


@route("GET", "/sessions/{id}/export", sends=_JSON_LINES)
async def export_session(call: Call, id: str) -> Response:
    """A session and its children as JSON Lines, an event a line. `Scaffold-Event-Count` says how many."""
    folder = TemporaryDirectory(prefix="scaffold-")
    path, totals = Path(folder.name, "export.jsonl"), [0]
    try:
        await call.sessions.export(id, path, lambda done, total: totals.append(total))
    except BaseException:
        folder.cleanup()
        raise
    headers = {"Scaffold-Event-Count": str(totals[-1]), "Accept-Ranges": "none"}
    download = _Download(path, headers=headers, media_type=_JSON_LINES, filename=f"{id}.jsonl")
    download.folder = folder
    return download


@route("POST", "/sessions/import", status=201, takes=_JSON_LINES)
async def import_session(call: Call) -> Created:
    """Create the sessions of an export, under their own ids: all of them, or none."""
    with TemporaryDirectory(prefix="scaffold-") as folder:
        path = Path(folder, "import.jsonl")
        async with await anyio.open_file(path, "wb") as file:
            async for chunk in body_chunks(call.request, MAX_IMPORT_BYTES):
                await file.write(chunk)
        try:
            return Created((await call.sessions.import_(path)).id)
        except FormatError as error:
            raise FormatError(error.message.replace(str(path), "The upload"), details=error.details) from None
