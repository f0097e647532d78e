"""list, show and events."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any

import msgspec
import typer

from open_scaffold import Event, SessionInfo
from open_scaffold import events as ev
from open_scaffold.services import untaken_workflows
from open_scaffold_cli.conversations import history_lines
from open_scaffold_cli.functions import CallTree, is_function, say_awaited_signals
from open_scaffold_cli.invoking import command, failed_at, stored_traceback
from open_scaffold_cli.live.running import respond_commands
from open_scaffold_cli.live.story import crash_text, dropped_text, question_lines
from open_scaffold_cli.live.view import View
from open_scaffold_cli.options import Database, Json, SessionId
from open_scaffold_cli.output import console, highlighted_json, is_terminal, print_json, print_table, remark, say
from open_scaffold_cli.stored import PAGE, find_session, is_missing, open_existing, stored_events
from open_scaffold_cli.text import STATUS_STYLES, ago, brief, count, local_time, short_id, untaken_text, usage_text

_NAME_STYLES = {
    "workflow": "bold",
    "phase": "cyan",
    "agent": "magenta",
    "step": "green",
    "input": "yellow",
    "signal": "yellow",
}
_TROUBLE = ("failed", "crashed", "dropped")


@command
async def list_sessions(
    status: Annotated[
        list[str] | None, typer.Option("--status", "-s", metavar="STATUS", help="Only these. It can be repeated.")
    ] = None,
    workflow: Annotated[str | None, typer.Option("--workflow", "-w", metavar="NAME", help="Only this one's.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, metavar="N", help="At most so many.")] = 50,
    before: Annotated[str | None, typer.Option(metavar="ID", help="Start after this one: the next page.")] = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """A status is queued, running, waiting, paused, interrupted, completed, failed or aborted.

    Examples:
      scaffold list
      scaffold list --status waiting --workflow blog --json
    """
    found: list[SessionInfo] = []
    untaken: dict[str, str | None] = {}
    # Before the first run there is no default database, and that is no mistake.
    if database is not None or not is_missing(database):
        async with open_existing(database) as runtime:
            last = before and (await find_session(runtime, before)).id
            found = await runtime.sessions.list(
                status=statuses(status), workflow=workflow, limit=limit + 1, before=last
            )
            untaken = {} if as_json else await untaken_workflows(runtime.store, found)
    if as_json:
        print_json(found[:limit])
    elif not found:
        remark("No session matches." if status or workflow or before else "No sessions yet. Try: scaffold demo")
    else:
        print_sessions(found[:limit], untaken)
        if len(found) > limit:
            remark((f"There are more. Add: --before {short_id(found[limit - 1].id)}", "dim"))


@command
async def show(
    id: SessionId,
    at: Annotated[int | None, typer.Option(metavar="N", help="Show the state after the first N events.")] = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """With its durable calls, the questions and signals that it waits for, and if it has failed, its error and where
    in your code that began.

    Examples:
      scaffold show 3f2a
      scaffold show 3f2a --at 12 --json
    """
    async with open_existing(database) as runtime:
        info = await find_session(runtime, id)
        position = info.length if at is None else at
        state = await runtime.sessions.state(info.id, position)
        if as_json:
            print_json(msgspec.to_builtins(info) | {"position": position, "state": state})
            return
        has_phases = not await is_function(runtime, info)
        calls, troubles = CallTree(), {}
        for nearest in (await untaken_workflows(runtime.store, [info])).values():
            troubles["worker"] = (untaken_text(nearest), "yellow")
        start = max(position - PAGE, 0) if has_phases else 0
        async for event in stored_events(runtime, msgspec.structs.replace(info, length=position), start):
            calls.add(event)
            match event.payload:
                case ev.WorkflowCrashed() as crashed if crashed.wake_at == info.wake_at:
                    troubles["crashed"] = (crash_text(crashed), "red")
                case ev.SignalDropped() as dropped:
                    troubles["dropped"] = (f"signal {dropped_text(dropped)}", "red")
        for name, value in (*_facts(info, has_phases), *troubles.items()):
            say((f"{name:<9}", "dim"), value)
        calls.print(info.id, database)
        if lines := stored_traceback(info.error):
            say(("\ntraceback\n", "dim"), lines)
        when = "" if at is None else f" after {count(at, 'event')}"
        if info.style == "chat" and state:
            say((f"\nconversation{when}", "dim"))
            View().print(history_lines(state["messages"]))
            state = {name: value for name, value in state.items() if name != "messages"}
        say((f"\nstate{when}", "dim"))
        console().print(highlighted_json(state), soft_wrap=True)
        for request, answering in zip(info.pending, respond_commands(info, database), strict=True):
            say()
            View().print(question_lines(request))
            say(("    Answer with: ", "dim"), answering)
        if info.signals:
            say()
            await say_awaited_signals(runtime, info, database)


@command
async def events(
    id: SessionId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing until the session ends.")] = False,
    start: Annotated[int, typer.Option("--from", min=0, metavar="N", help="Start at this position.")] = 0,
    names: Annotated[
        list[str] | None,
        typer.Option("--name", metavar="PATTERN", help="Only these events, such as 'tool:*'. It can be repeated."),
    ] = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """An event a line: its position, time, name and payload. With --json, each line is the whole event.

    Examples:
      scaffold events 3f2a
      scaffold events 3f2a --follow --name 'agent:*' --json
    """
    out = console()
    width = out.width if is_terminal(out) else None

    def print_event(event: Event) -> None:
        if not names or any(fnmatchcase(event.name, pattern) for pattern in names):
            print_json(event, None) if as_json else _print_line(event, width)

    async with open_existing(database) as runtime:
        info = await find_session(runtime, id)
        if follow:
            async with runtime.sessions.follow(info.id, start) as live:
                async for event in live:
                    print_event(event)
        else:
            async for event in stored_events(runtime, info, start):
                print_event(event)


def statuses(given: list[str] | None) -> Any:
    return [status.strip().lower() for each in given for status in each.split(",")] if given else None


def print_sessions(sessions: list[SessionInfo], untaken: Mapping[str, str | None] | None = None) -> None:
    rows = [
        (
            short_id(info.id),
            brief(info.workflow, 30),
            (info.status, STATUS_STYLES[info.status]),
            brief(info.phase or "", 20),
            ago(info.updated_at),
            usage_text(info.usage),
            (brief(untaken_text(untaken[info.workflow])), "yellow")
            if untaken and info.workflow in untaken and info.status in ("queued", "waiting")
            else (brief(_why_stopped(info), 60), "dim"),
        )
        for info in sessions
    ]
    print_table(("ID", "WORKFLOW", "STATUS", "PHASE", "UPDATED", "USAGE", ""), rows)


def _why_stopped(info: SessionInfo) -> str:
    if info.pending:
        return info.pending[0].prompt
    return f"signal {', '.join(info.signals)}" if info.signals else str((info.error or {}).get("message", ""))


def event_summary(event: Event, limit: int) -> str:
    if isinstance(called := event.payload, ev.StepCalled):
        return brief(f"call={called.call} kind={called.kind} {called.name}({called.arguments})", limit)
    fields = msgspec.to_builtins(event.payload)
    return brief("  ".join(f"{name}={brief(value, limit)}" for name, value in fields.items()), limit)


def _print_line(event: Event, width: int | None) -> None:
    when, name = f"{event.timestamp.astimezone():%H:%M:%S.%f}"[:-3], f"{brief(event.name):<19}"
    if width is None:  # a long log is usually piped, and rich is slow
        print(f"{event.position:>5}  {when}  {name}  {event_summary(event, 200)}".rstrip(), flush=True)
    else:
        style = "red" if event.name.endswith(_TROUBLE) else _NAME_STYLES.get(event.name.partition(":")[0], "dim")
        summary = event_summary(event, max(width - len(name) - 23, 20))
        say((f"{event.position:>5}  {when}  ", "dim"), (name, style), f"  {summary}")


def _facts(info: SessionInfo, has_phases: bool) -> Iterator[tuple[str, str | tuple[str, str]]]:
    facts: dict[str, Any] = {
        "session": info.id,
        "workflow": info.workflow + (f", version {info.version}" if (info.version or 1) > 1 else ""),
        "status": (info.status, STATUS_STYLES[info.status]),
        "phase": has_phases and info.style != "chat" and info.phase,
        "error": info.error and (info.error.get("message", ""), "red"),
        "at": (place := failed_at(info.error)) and (place, "cyan"),
        "priority": info.priority and str(info.priority),
        "wakes": info.wake_at and local_time(info.wake_at),
        "events": f"{info.length:,}",
        "usage": usage_text(info.usage),
        "parent": info.parent,
        "fork of": info.forked_from and f"{info.forked_from} at {info.forked_at}",
        "metadata": info.metadata and brief(info.metadata, 500),
        "started": local_time(info.created_at),
        "updated": f"{local_time(info.updated_at)} ({ago(info.updated_at)})",
    }
    return ((name, value) for name, value in facts.items() if value)
