"""db backup, restore, vacuum, check and prune."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from open_scaffold import InvalidInput, care
from open_scaffold_cli.commands.reading import print_sessions, statuses
from open_scaffold_cli.invoking import DONE, FAILED, command
from open_scaffold_cli.options import Database, Json, database_address
from open_scaffold_cli.output import print_json, progress, say
from open_scaffold_cli.root import new_app
from open_scaffold_cli.stored import database_file, open_existing
from open_scaffold_cli.text import count

_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}

db = new_app(
    """Care for the database. All but prune are for SQLite files.

    \b
    Examples:
      scaffold db backup nightly.db
      scaffold db prune --older-than 30d --dry-run
    """
)


@db.command()
@command
async def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The copy. It must not exist.")],
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Copy the database, even while it is in use.

    Example:
      scaffold db backup nightly.db
    """
    with progress("Backing up"):
        await care.backup_database(database_address(database), file)
    print_json(_written(file)) if as_json else say(f"Backed up to {file} ({_size(file)}).")


@db.command()
@command
async def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the database if it exists.")] = False,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Replace all that the database holds by a backup.

    Nothing else may have the database open. A damaged backup is refused.

    Example:
      scaffold db restore nightly.db --force
    """
    path = database_file(database)
    if path and os.path.isfile(path) and not force:
        raise InvalidInput(f"{path} exists, and a restore replaces every session in it. Add --force to do that.")
    with progress("Restoring"):
        await care.restore_database(file, database_address(database))
    print_json(_written(path or "")) if as_json else say(f"Restored {path} from {file}.")


@db.command()
@command
async def vacuum(database: Database = None, as_json: Json = False) -> None:
    """Give the space of deleted sessions back.

    Writers wait meanwhile.

    Example:
      scaffold db vacuum
    """
    with progress("Vacuuming"):
        await care.vacuum_database(database_address(database))
    path = database_file(database) or ""
    print_json(_written(path)) if as_json else say(f"Vacuumed {path}. It now takes {_size(path)}.")


@db.command()
@command
async def check(database: Database = None, as_json: Json = False) -> int:
    """Check the file and every session's log for damage.

    The status is 1 if there is any.

    Example:
      scaffold db check
    """
    with progress("Checking"):
        problems = await care.check_database(database_address(database))
    if as_json:
        print_json({"ok": not problems, "problems": problems})
    elif problems:
        for problem in problems:
            say(("✗ ", "red"), problem)
        say("Restore a backup with: scaffold db restore FILE --force")
    else:
        say(("✓ ", "green"), f"{database_file(database)} is sound.")
    return FAILED if problems else DONE


@db.command()
@command
async def prune(
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="With no event for so long: 90s, 15m, 12h, 30d or 2w.")
    ] = None,
    status: Annotated[
        list[str] | None,
        typer.Option("--status", "-s", metavar="STATUS", help="It can be repeated. Default: completed and aborted."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be deleted.")] = False,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Delete sessions by age and status.

    A running session is always left. Prompts and replies stay in the recordings: scaffold erase removes those too.

    Examples:
      scaffold db prune --older-than 30d --dry-run
      scaffold db prune --status failed --older-than 1w
    """
    if older_than is None and not status:
        raise InvalidInput("Say which sessions to delete, with --older-than, --status or both.")
    age = None if older_than is None else _seconds(older_than)
    async with open_existing(database) as runtime:
        with progress("Pruning"):
            pruned = await runtime.sessions.prune(older_than=age, status=statuses(status), dry_run=dry_run)
    if as_json:
        print_json(pruned)
        return
    if dry_run and pruned:
        print_sessions(pruned)
    say(f"{'Would delete' if dry_run else 'Deleted'} {count(len(pruned), 'session')}.")
    if pruned and not dry_run:
        say("Recordings are kept. To remove a session's too: scaffold erase ID")


def _seconds(age: str) -> float:
    parts = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw]|sec|min|(?:second|minute|hour|day|week)s?)", age.strip())
    if parts is None:
        raise InvalidInput(f"--older-than takes a number and a unit, such as 15m, 12h, 30d or 2w, not {age!r}.")
    return float(parts[1]) * _SECONDS[parts[2][0]]


def _written(path: str | Path) -> dict[str, object]:
    path = os.path.realpath(os.path.expanduser(path))
    return {"file": path, "bytes": os.path.getsize(path)}


def _size(path: str | Path) -> str:
    from rich.filesize import decimal

    return decimal(os.path.getsize(os.path.expanduser(path)))
