"""Writing a session and its children to a file."""

from __future__ import annotations

import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from open_scaffold.domain.errors import InvalidInput, StoreError
from open_scaffold.domain.session import SessionInfo
from open_scaffold.engine.admin.export_format import FORMAT, VERSION, Entry, Manifest, write_line
from open_scaffold.engine.log.journal import Log

OnProgress = Callable[[int, int], object]
"""Told how many events are done, and how many there are."""


async def export(log: Log, family: list[SessionInfo], path: Path, on_progress: OnProgress | None) -> None:
    manifest = Manifest(FORMAT, VERSION, [Entry(each.id, each.length, each.status) for each in family])
    done, total = 0, sum(each.length for each in family)
    async with export_file(path, family[0].id) as file:
        for each in family:
            async for page in log.history.pages(each.id, 0, each.length):
                lines = (write_line(event, None if at else manifest) for at, event in enumerate(page, done))
                await file.write(b"".join(lines))
                done += len(page)
                if on_progress is not None:
                    on_progress(done, total)


@asynccontextmanager
async def export_file(path: str | os.PathLike[str], session_id: str) -> AsyncIterator[anyio.AsyncFile[bytes]]:
    """A file to write an export to. It appears under `path` whole, or not at all."""
    try:
        path = await anyio.to_thread.run_sync(_checked_target, Path(path))
        partial = path.with_name(f".{secrets.token_hex(4)}.partial")
        try:
            async with await anyio.open_file(partial, "xb") as file:
                yield file
                await file.flush()
                await anyio.to_thread.run_sync(os.fsync, file.wrapped.fileno())
            await anyio.to_thread.run_sync(partial.replace, path)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(
            f"The export cannot be written to {path}: {error.strerror}. Check the free space and permissions there.",
            session_id=session_id,
        ) from error


def _checked_target(path: Path) -> Path:
    path = path.resolve()
    if not path.parent.is_dir():
        raise InvalidInput(f"There is no folder {path.parent} to export into. Create it first.")
    if path.exists() and not path.is_file():
        raise InvalidInput(f"{path} is not a file. Give the name of the file to write.")
    refuse_database(path)
    return path


def refuse_database(path: Path) -> None:
    """Told by its write-ahead log: just opening a database that this process uses would drop SQLite's locks."""
    if Path(f"{path.resolve()}-wal").exists():
        raise InvalidInput(f"{path} is a database, not an export. Give another path.")
