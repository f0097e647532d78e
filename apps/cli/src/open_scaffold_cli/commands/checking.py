"""graph and verify."""

from __future__ import annotations

import textwrap
from typing import Annotated

import typer

import open_scaffold
from open_scaffold import VerifyReport
from open_scaffold_cli import targets
from open_scaffold_cli.invoking import DONE, FAILED, command
from open_scaffold_cli.options import Database, Json, Model, Target
from open_scaffold_cli.output import print_json, progress, remark, say
from open_scaffold_cli.stored import find_session, open_existing
from open_scaffold_cli.text import count, short_id


@command
async def graph(target: Target, database: Database = None, as_json: Json = False) -> None:
    """A route that a function chooses is dotted. No callback is called, and the database is not opened.

    Examples:
      scaffold graph flows.py:blog
      scaffold graph flows.py:blog > blog.mmd
    """
    workflow = targets.load(target).only()
    drawn = open_scaffold.graph(workflow)
    print_json(drawn) if as_json else say(drawn.to_mermaid())
    if workflow.style == "function":
        remark(
            f"{workflow.name} is a function, so its calls are known only as it runs. See them with: scaffold show ID"
        )


@command
async def verify(
    target: Target,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Default: every session of the target's workflows.")
    ] = None,
    model: Model = None,
    database: Database = None,
    as_json: Json = False,
) -> int:
    """It shows the first prompt, patch or route that would differ, and whether the session can still be resumed.
    It calls no model, step or tool, and writes nothing. The status is 1 if any session differs.

    Examples:
      scaffold verify flows.py
      scaffold verify flows.py:blog 3f2a 9c41 --json
    """
    loaded = targets.load(target)
    names = dict.fromkeys(workflow.name for workflow in loaded.workflows.values())
    reports: list[VerifyReport] = []
    async with open_existing(**targets.runtime_options([loaded], model=model, database=database)) as runtime:
        sessions = [await find_session(runtime, id) for id in ids or []]
        if not ids:
            sessions = [info for name in names for info in await runtime.sessions.list(workflow=name)]
        with progress("Verifying") as advance:
            for info in sessions:
                reports.append(await open_scaffold.verify(loaded.named(info.workflow), info.id, runtime=runtime))
                advance(len(reports), len(sessions))
    differing = [report for report in reports if not report.ok]
    if as_json:
        print_json(reports)
    elif not reports:
        say(f"There are no stored sessions of {', '.join(names)}, so nothing was checked.")
    else:
        for report in differing:
            _print_difference(report)
        mark = ("✗ ", "red") if differing else ("✓ ", "green")
        say(mark, f"Today's code matches {len(reports) - len(differing):,} of {count(len(reports), 'session')}.")
        for note in dict.fromkeys(report.note for report in reports if report.note):
            say(("Note: ", "yellow"), note)
    return FAILED if differing else DONE


def _print_difference(report: VerifyReport) -> None:
    verdict = ("can be resumed", "yellow") if report.resumable else ("cannot be resumed", "red")
    say((short_id(report.session_id), "bold"), f" differs at position {report.position}, and ", verdict)
    for line in (report.difference or "").splitlines():
        say((textwrap.indent(line, "  "), {"+": "green", "-": "red", "@": "dim"}.get(line[:1], "")))
    say()
