"""Exports going out and coming in. Each passes through a temporary file, which only the server names."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp

import anyio
from starlette.responses import FileResponse, Response
from starlette.types import Receive, Scope, Send

from open_scaffold import FormatError, SessionNotFound, Sessions, open_runtime
from open_scaffold.events import ChildStarted, WorkflowForked
from open_scaffold_server.callers import OWNER
from open_scaffold_server.routes.common import Created, route
from open_scaffold_server.routing import Call, body_chunks

MAX_IMPORT_BYTES = 512 * 1024 * 1024
_JSON_LINES = "application/x-ndjson"


class _Download(FileResponse):
    """Removes the file's folder afterwards, also when the client goes away."""

    cleanup: AsyncExitStack

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        whole = [header for header in scope["headers"] if header[0] != b"range"]  # each export is made afresh
        async with self.cleanup:
            await super().__call__({**scope, "headers": whole, "extensions": {}}, receive, send)


@asynccontextmanager
async def _temporary_folder() -> AsyncIterator[Path]:
    """It is removed on a thread, as its file may be large, and also when the request is cancelled."""
    folder = await anyio.to_thread.run_sync(lambda: mkdtemp(prefix="scaffold-"))
    try:
        yield Path(folder)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(rmtree, folder)


@route("GET", "/sessions/{id}/export", sends=_JSON_LINES, open_to="owner")
async def export_session(call: Call, id: str) -> Response:
    """A session and its children as JSON Lines, an event a line. `Scaffold-Event-Count` says how many."""
    await call.check_family(id)
    async with AsyncExitStack() as cleanup:
        path, totals = await cleanup.enter_async_context(_temporary_folder()) / "export.jsonl", [0]
        await call.sessions.export(id, path, lambda done, total: totals.append(total))
        headers = {"Scaffold-Event-Count": str(totals[-1]), "Accept-Ranges": "none"}
        download = _Download(path, headers=headers, media_type=_JSON_LINES, filename=f"{id}.jsonl")
        download.cleanup = cleanup.pop_all()
    return download


@route("POST", "/sessions/import", status=201, takes=_JSON_LINES)
async def import_session(call: Call) -> Created:
    """Create the sessions of an export, under their own ids: all of them, or none."""
    async with _temporary_folder() as folder:
        path = folder / "import.jsonl"
        async with await anyio.open_file(path, "wb") as file:
            async for chunk in body_chunks(call.request, MAX_IMPORT_BYTES):
                await file.write(chunk)
        try:
            if call.has_owners:
                await _check_children(call.sessions, path)
            return Created((await call.sessions.import_(path)).id)
        except FormatError as error:
            raise FormatError(error.message.replace(str(path), "The upload"), details=error.details) from None


async def _check_children(sessions: Sessions, path: Path) -> None:
    """A session runs, reads and aborts whatever its log names as a child, so that must not be another user's."""
    async with open_runtime(":memory:") as trial:
        await trial.sessions.import_(path)
        owners = {info.id: info.metadata.get(OWNER) for info in await trial.sessions.list()}
        for id, owner in owners.items():
            for child in await _named_children(trial.sessions, id):
                with suppress(SessionNotFound):
                    if owner != (owners[child] if child in owners else (await sessions.get(child)).metadata.get(OWNER)):
                        raise FormatError(
                            f"Session {id} names {child} as its child, which has another owner. Nothing was imported."
                        )


async def _named_children(sessions: Sessions, id: str) -> set[str]:
    children = set()
    for event in await sessions.events(id):
        if isinstance(event.payload, ChildStarted):
            children.add(event.payload.session_id)
        elif isinstance(event.payload, WorkflowForked):
            children.update(event.payload.children.values())
    return children
