"""replay, fork and diff."""

from __future__ import annotations

import difflib
from typing import Annotated, Any

import anyio
import msgspec
import typer

from open_scaffold import Event, InvalidInput, StateError, apply_patches
from open_scaffold_cli.commands.reading import event_summary
from open_scaffold_cli.comparing import Change, changes, first_difference
from open_scaffold_cli.files import json_or_text
from open_scaffold_cli.functions import say_awaited_signals, say_output
from open_scaffold_cli.invoking import command
from open_scaffold_cli.live.running import outcome
from open_scaffold_cli.live.view import live_view
from open_scaffold_cli.options import Database, Json, SessionId, command_line
from open_scaffold_cli.output import console, json_text, print_json, print_table, say, styled
from open_scaffold_cli.stored import find_session, open_existing, stored_events
from open_scaffold_cli.text import STATUS_STYLES, brief, count, short_id, usage_text

_LONGEST_WAIT = 2.0
"""Seconds. A session may have waited days for an answer."""


@command
async def replay(
    id: SessionId,
    speed: Annotated[float, typer.Option(min=0, metavar="X", help="How many times faster; 0 does not wait.")] = 1,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """It shows the log at the pace it was written, with long waits cut to two seconds. Nothing is run. With --json
    it prints an event a line.

    Examples:
      scaffold replay 3f2a
      scaffold replay 3f2a --speed 5
    """
    async with open_existing(database) as runtime:
        info = await find_session(runtime, id)
        async with live_view() as view:
            if not as_json:
                view.print([styled((info.workflow, "bold"), (f"  replay of session {info.id}", "dim"))])
            due, before = anyio.current_time(), None
            async for event in stored_events(runtime, info):
                if speed and before is not None:
                    due += min((event.timestamp - before).total_seconds(), _LONGEST_WAIT) / speed
                await anyio.sleep_until(due)
                before = event.timestamp
                print_json(event, None) if as_json else view.show(event)
        if not as_json:
            say(*outcome(info))
            if view.story.is_function:
                await say_output(runtime, info)
            await say_awaited_signals(runtime, info, database)


@command
async def fork(
    id: SessionId,
    at: Annotated[int | None, typer.Option(metavar="N", help="Keep the first N events. Default: all.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="/PATH=JSON", help="Change the fork's state. It can be repeated."),
    ] = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """The fork is paused until you resume it. `scaffold events` shows the positions. A path is a JSON Pointer, and
    /list/- appends. A value that is not JSON is taken as text.

    Examples:
      scaffold fork 3f2a --at 12
      scaffold fork 3f2a --at 3 --set /topic=badgers --set '/limits/words=200'
    """
    async with open_existing(database) as runtime:
        source = await find_session(runtime, id)
        state = await runtime.sessions.state(source.id, at)
        patches = [] if state is None else _patches(state, settings or [])
        info = await runtime.sessions.fork(source.id, at, patches)
    if as_json:
        print_json(info)
        return
    say(f"Forked {short_id(source.id)} at position {info.forked_at} as ", (info.id, "bold"), ".")
    say(("Run it with:  ", "dim"), command_line("resume", "TARGET", short_id(info.id), database=database))
    say(("Then compare: ", "dim"), command_line("diff", short_id(source.id), short_id(info.id), database=database))


@command
async def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="A session's id, or a unique prefix of it.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another, such as a fork of A.")],
    database: Database = None,
    as_json: Json = False,
) -> None:
    """It shows where their logs part, and how their latest states differ.

    Example:
      scaffold diff 3f2a 9c41
    """
    async with open_existing(database) as runtime:
        left, right = [await find_session(runtime, id) for id in (a, b)]
        parting = await first_difference(stored_events(runtime, left), stored_events(runtime, right))
        changed = list(changes(*[await runtime.sessions.state(info.id) for info in (left, right)]))
    if as_json:
        print_json({"a": left, "b": right, "firstDifference": parting, "changes": changed})
        return
    rows = [
        (mark, short_id(info.id), info.workflow, (info.status, STATUS_STYLES[info.status]), usage_text(info.usage))
        for mark, info in ((("-", "red"), left), (("+", "green"), right))
    ]
    print_table((), rows)
    say("\nThe logs say the same." if parting is None else ("\nThe logs part at", "bold"))
    if parting is not None:
        say((f"- {_described(parting['a'])}", "red"), (f"\n+ {_described(parting['b'])}", "green"))
    say((f"\nThe states differ in {count(len(changed), 'place')}", "bold") if changed else "\nThe states are equal.")
    for change in changed:
        _print_change(change)


def _patches(state: Any, settings: list[str]) -> list[dict[str, Any]]:
    patches = []
    for setting in settings:
        path, equals, text = setting.partition("=")
        if not equals or not path.startswith("/"):
            raise InvalidInput(f"--set takes /PATH=JSON, such as /topic='\"otters\"', not {setting!r}.")
        patch = {"op": "replace", "path": path, "value": json_or_text(text, f"The value for {path}")}
        try:
            state = apply_patches(state, [patch])
        except StateError:
            patch["op"] = "add"
            try:
                state = apply_patches(state, [patch])
            except StateError as error:
                raise InvalidInput(f"--set {path} does not apply. {error.message}") from error
        patches.append(patch)
    return patches


def _described(event: Event | None) -> str:
    if event is None:
        return "the end"
    lead = f"{event.position}  {brief(event.name)}  "
    return lead + event_summary(event, max(console().width - len(lead) - 2, 40))


def _print_change(change: Change) -> None:
    say((change.path or "/", "cyan"))
    before, after = _lines(change.a), _lines(change.b)
    for line in list(difflib.unified_diff(before, after, n=1, lineterm=""))[3:]:
        say(
            ("  …", "dim") if line[0] == "@" else (f"{line[0]} {line[1:]}", {"-": "red", "+": "green"}.get(line[0], ""))
        )


def _lines(value: Any) -> list[str]:
    if value is msgspec.UNSET:
        return []
    return (value if isinstance(value, str) and "\n" in value else json_text(value)).split("\n")
