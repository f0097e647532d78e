"""start."""

from __future__ import annotations

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from open_scaffold import InvalidInput, open_runtime
from open_scaffold.services import untaken_workflows
from open_scaffold_cli.files import json_or_text
from open_scaffold_cli.inputs import read_input
from open_scaffold_cli.invoking import command
from open_scaffold_cli.options import Database, Json, pairs
from open_scaffold_cli.output import print_json, remark, say
from open_scaffold_cli.text import STATUS_STYLES, local_time, short_id, untaken_text


@command
async def start(
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="The workflow's name, not its file.")],
    input: Annotated[
        str | None, typer.Option("--input", "-i", metavar="TEXT", help="The input: JSON, or else text.")
    ] = None,
    input_file: Annotated[
        Path | None,
        typer.Option("--input-file", "-f", metavar="FILE", help="Read the input from JSON, YAML or text; - is stdin."),
    ] = None,
    priority: Annotated[int, typer.Option(metavar="N", help="A higher one is taken first. It may be negative.")] = 0,
    start_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Not before this ISO 8601 time. With no offset it is local.")
    ] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A label: JSON, or else text. It can be repeated.")
    ] = None,
    session_id: Annotated[
        str | None, typer.Option(metavar="ID", help="The session's id. With one, a retry queues no second session.")
    ] = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """It loads no code and runs nothing. A worker that has the workflow takes the session, and checks its input.

    Examples:
      scaffold start blog --input otters
      scaffold start blog --input owls --priority 10 --metadata tenant=acme
      scaffold start digest --start-at 2030-05-01T09:00+02:00
    """
    if re.search(r"\.py(:|$)", workflow):
        raise InvalidInput(f"start takes a workflow's name, and {workflow} is a file. Give the name, or use: run")
    value, when = read_input(None, input, input_file), None if start_at is None else _moment(start_at)
    labels = {key: json_or_text(text, f"The value of {key}") for key, text in pairs("--metadata", metadata).items()}
    async with open_runtime(database) as runtime:
        info = await runtime.sessions.start(
            workflow, value, session_id=session_id, metadata=labels, priority=priority, start_at=when
        )
        untaken = await untaken_workflows(runtime.store, [info])
    if as_json:
        print_json(info)
    else:
        until = f" until {local_time(info.wake_at)}" if info.wake_at else ""
        say(f"Session {short_id(info.id)} is ", (info.status, STATUS_STYLES[info.status]), f"{until}.")
    if workflow in untaken:
        remark((untaken_text(untaken[workflow]), "yellow"))


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    except (ValueError, OverflowError, OSError):
        raise InvalidInput(
            f"--start-at takes a time such as 2030-05-01T09:00 or 2030-05-01T07:00Z, not {text!r:.80}."
        ) from None
