"""export, import, delete and erase."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from open_scaffold import InvalidInput, Runtime, SessionInfo, SessionNotFound, open_runtime
from open_scaffold_cli.invoking import command
from open_scaffold_cli.options import Database, Json, SessionId
from open_scaffold_cli.output import print_json, progress, say
from open_scaffold_cli.stored import database_file, find_session, open_existing
from open_scaffold_cli.text import count, short_id


@command
async def export(
    id: SessionId,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """An event a line, with its children's too. The file holds every prompt and reply.

    Example:
      scaffold export 3f2a otters.jsonl
    """
    async with open_existing(database) as runtime:
        info = await find_session(runtime, id)
        if file.exists() and os.path.samefile(file, database_file(database) or os.devnull):
            raise InvalidInput(f"{file} is the database itself. Choose another name.")
        if file.is_file() and not force:
            raise InvalidInput(f"{file} exists. Choose another name, or replace it with --force.")
        with progress("Exporting") as advance:
            await runtime.sessions.export(info.id, file, on_progress=advance)
    print_json(info) if as_json else say(f"Exported {short_id(info.id)} to {file}: {count(info.length, 'event')}.")


@command
async def import_session(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An export.")],
    database: Database = None,
    as_json: Json = False,
) -> None:
    """The session keeps its id. A file that is cut off or edited is refused with its line, and imports nothing.

    Example:
      scaffold import otters.jsonl --database other.db
    """
    if not file.exists():
        raise InvalidInput(f"There is no file {file}. Check the path.")
    async with open_runtime(database) as runtime:
        with progress("Importing") as advance:
            info = await runtime.sessions.import_(file, on_progress=advance)
    print_json(info) if as_json else say(f"Imported {info.id}: {info.workflow}, {info.status}.")


@command
async def delete(
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="Sessions' ids, or unique prefixes of them.")],
    database: Database = None,
    as_json: Json = False,
) -> None:
    """This cannot be undone. A running session is refused: abort it first.

    Their forks live on, and their prompts and replies stay in the recordings. To remove those too, use scaffold erase.

    The whole id of a session that is gone removes any children that it left.

    Example:
      scaffold delete 3f2a 9c41
    """
    async with open_existing(database) as runtime:
        found = {info.id: info for id in ids for info in await _meant_by(runtime, id)}
        for info in found.values():
            await runtime.sessions.delete(info.id)
            say(f"Deleted {info.id}: {info.workflow}, {info.status}.")
    if as_json:
        print_json(list(found.values()))
    else:
        say("Recordings are kept. To remove a session's too: scaffold erase ID")


@command
async def erase(
    id: Annotated[str, typer.Argument(metavar="ID", help="The session's whole id.")],
    recordings: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder of recordings to erase it from as well.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the sessions that would go.")] = False,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Its children and snapshots go too, and on SQLite no byte stays in the files. This cannot be undone.

    Exports, backups and backtests are yours to remove. The id of a session that is gone removes what it left,
    which also finishes an erasure that was cut short.

    Example:
      scaffold erase order-1
    """
    if recordings is not None and not recordings.is_dir():
        raise InvalidInput(f"There is no folder {recordings}. Check the path.")
    async with open_existing(database, recordings=recordings) as runtime:
        with progress("Erasing"):
            # The whole id is tried first, or that of a deleted session would be taken for a prefix of another's.
            try:
                erased = await runtime.sessions.erase(id, dry_run=dry_run)
            except SessionNotFound:
                whole = [info.id for info in await runtime.sessions.list(id_prefix=id, limit=1)]
                if not whole:
                    raise
                raise InvalidInput(f"Give the whole id to erase, such as {whole[0]}.") from None
    if as_json:
        print_json(erased)
        return
    for info in erased:
        say(f"{'Would erase' if dry_run else 'Erased'} {info.id}: {info.workflow}, {info.status}.")
    if not erased:
        say(f"Erased what was left of {id}.")


async def _meant_by(runtime: Runtime, id: str) -> list[SessionInfo]:
    try:
        return [await runtime.sessions.get(id)]
    except SessionNotFound:
        orphans = await runtime.sessions.list(parent=id) if id.isprintable() else []
        return orphans or [await find_session(runtime, id)]
