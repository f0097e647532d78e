"""Exports between a local file and the server."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path

import anyio

from open_scaffold import InvalidInput
from open_scaffold.care import export_file
from open_scaffold_client.wire import Wire, session_path

OnProgress = Callable[[int, int], object]
"""Told how many events are done, and how many there are."""

_CHUNK = 256 * 1024


async def download(wire: Wire, id: str, path: Path, on_progress: OnProgress | None) -> None:
    route, done = session_path(id, "/export"), 0
    async with export_file(path, id) as file, wire.stream(route, timeout=None) as (headers, chunks):
        if not (total := headers.get("scaffold-event-count", "")).isdecimal():
            raise wire.stranger("it sent no export")
        with wire.reaching():
            async for chunk in chunks:
                await file.write(chunk)
                done += chunk.count(b"\n")
                if on_progress is not None:
                    on_progress(done, int(total))


async def upload(wire: Wire, path: Path, on_progress: OnProgress | None) -> str:
    """Gives the id of the session at the top."""
    try:
        data = await anyio.Path(path).read_bytes()
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from error
    total = data.count(b"\n")

    async def chunks() -> AsyncGenerator[bytes, None]:
        done = 0
        for start in range(0, len(data), _CHUNK):
            yield (chunk := data[start : start + _CHUNK])
            done += chunk.count(b"\n")
            if on_progress is not None:
                on_progress(done, total)

    headers = {"Content-Type": "application/x-ndjson", "Content-Length": str(len(data))}
    async with aclosing(chunks()) as content:
        created = await wire.call(
            "POST", "/sessions/import", dict[str, str], content=content, headers=headers, timeout=None
        )
    return created["sessionId"]
