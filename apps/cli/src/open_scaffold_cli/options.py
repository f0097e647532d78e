"""The arguments and options that several commands take, and the command lines that repeat them."""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from open_scaffold import InvalidInput, Mode, care

Database = Annotated[
    str | None,
    typer.Option(
        "--database",
        "-d",
        metavar="ADDRESS",
        help="A file's path or a server's address. Default: SCAFFOLD_DATABASE, else ./scaffold.db.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Model = Annotated[
    str | None, typer.Option("--model", metavar="PREFIX:NAME", help="Use this model in place of every agent's own.")
]
ModeOption = Annotated[
    Mode | None,
    typer.Option(
        "--mode", help="live (the default) calls models, playback uses only recordings, auto fills in their gaps."
    ),
]
Recordings = Annotated[
    Path | None,
    typer.Option("--recordings", metavar="DIR", help="Keep recordings in this folder, not in the database."),
]
SessionId = Annotated[str, typer.Argument(metavar="ID", help="A session's id, or a unique prefix of it.")]
Target = Annotated[str, typer.Argument(metavar="TARGET", help="file.py, file.py:name or package.module:name.")]


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    for each in given or []:
        if not all(each.partition("=")):
            raise InvalidInput(f"{option} takes NAME=VALUE here, not {each!r}.")
    return dict(each.split("=", 1) for each in given or [])


def command_line(*words: object, **options: object) -> str:
    """A `scaffold` command to copy into a shell. Options that are None are left out, and so is a password."""
    line = ["scaffold", *map(str, words)]
    for name, value in options.items():
        if value is not None:
            line += [f"--{name.replace('_', '-')}", without_secrets(str(value)) if name == "database" else str(value)]
    return shlex.join(line)


def without_secrets(address: str) -> str:
    return re.sub(r"(://[^/:@]*:)[^/]*(?=@)|((?:password|token)=)[^&]*", r"\1\2***", address, flags=re.IGNORECASE)


def database_address(database: str | None) -> str:
    return care.default_database() if database is None else database
