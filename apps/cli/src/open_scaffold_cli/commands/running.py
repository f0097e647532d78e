"""run, chat, resume and demo."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from open_scaffold import Budget, BudgetExceeded, InvalidInput, Runtime, SessionInfo, Workflow, open_runtime
from open_scaffold_cli import targets
from open_scaffold_cli.functions import say_output
from open_scaffold_cli.inputs import read_input
from open_scaffold_cli.invoking import command, exit_status
from open_scaffold_cli.live.chatting import converse
from open_scaffold_cli.live.running import run_live
from open_scaffold_cli.options import Database, Json, Model, ModeOption, Recordings, SessionId, Target, command_line
from open_scaffold_cli.output import console, despite_closed_pipe, is_terminal, print_table, say
from open_scaffold_cli.stored import find_session, open_existing
from open_scaffold_cli.text import brief, short_id

ChosenId = Annotated[
    str | None, typer.Option("--session-id", metavar="ID", help="The session's id. One that exists is continued.")
]


@command
async def run(
    target: Target,
    input: Annotated[
        str | None,
        typer.Option("--input", "-i", metavar="TEXT", help="The input: text, or JSON if the workflow takes no text."),
    ] = None,
    input_file: Annotated[
        Path | None,
        typer.Option("--input-file", "-f", metavar="FILE", help="Read the input from JSON, YAML or text; - is stdin."),
    ] = None,
    session_id: ChosenId = None,
    mode: ModeOption = None,
    recordings: Recordings = None,
    model: Model = None,
    database: Database = None,
    as_json: Json = False,
) -> int:
    """Questions are asked in place; with no terminal, one ends the command with status 3. Ctrl-C pauses the session
    once its work in flight is done, and a second Ctrl-C stops at once.

    Examples:
      scaffold run flows.py --input otters
      scaffold run flows.py:triage --input-file tickets.yaml --json
      scaffold run app.flows:blog --mode playback --recordings recordings
    """
    given: dict[str, Any] = {"mode": mode, "recordings": recordings, "model": model, "database": database}
    loaded = targets.load(target)
    workflow = loaded.only()
    value = read_input(workflow, input, input_file)
    async with open_runtime(**targets.runtime_options([loaded], **given)) as runtime:
        return await _run(runtime, workflow, value, session_id, target, given, as_json)


@command
async def chat(
    target: Target,
    session_id: ChosenId = None,
    mode: ModeOption = None,
    recordings: Recordings = None,
    model: Model = None,
    database: Database = None,
) -> int:
    """Approvals are asked in place. Ctrl-D leaves, and --session-id goes on, also in the middle of a reply. With no
    terminal each line of stdin is a message, and a question ends the command with status 3.

    Examples:
      scaffold chat support.py
      scaffold chat support.py --session-id thread-1
    """
    given: dict[str, Any] = {"mode": mode, "recordings": recordings, "model": model, "database": database}
    loaded = targets.load(target)
    chats = [each for each in loaded.workflows.values() if each.style == "chat"]
    if not chats:
        raise InvalidInput(f"{target} has no workflow made by chat(). Use: {command_line('run', target)}")
    async with open_runtime(**targets.runtime_options([loaded], **given)) as runtime:
        id = session_id and await _whole_id(runtime, session_id)
        workflow = chats[0] if len(chats) == 1 else loaded.only()
        return await converse(
            workflow, runtime=runtime, session_id=id, go_on=_chat_on(target, given), database=database
        )


@command
async def resume(
    target: Target,
    id: SessionId,
    budget_usd: Annotated[
        float | None, typer.Option(min=0, metavar="DOLLARS", help="A new budget for the whole session.")
    ] = None,
    budget_tokens: Annotated[int | None, typer.Option(min=0, metavar="N", help="Likewise, in tokens.")] = None,
    mode: ModeOption = None,
    recordings: Recordings = None,
    model: Model = None,
    database: Database = None,
    as_json: Json = False,
) -> int:
    """It may be waiting, paused, failed or interrupted. Work that it has finished is not done again.

    Examples:
      scaffold resume flows.py 3f2a
      scaffold resume flows.py 3f2a --budget-usd 5
    """
    given: dict[str, Any] = {"mode": mode, "recordings": recordings, "model": model, "database": database}
    loaded = targets.load(target)
    budget = None if budget_usd is None and budget_tokens is None else Budget(usd=budget_usd, tokens=budget_tokens)
    async with open_existing(**targets.runtime_options([loaded], **given)) as runtime:
        info = await find_session(runtime, id)
        return await _run(runtime, loaded.named(info.workflow), None, info.id, target, given, as_json, budget)


@command
async def demo(
    model: Annotated[
        str | None, typer.Option(metavar="PREFIX:NAME", help="Run it live on this model, not from the recording.")
    ] = None,
    session_id: ChosenId = None,
    database: Database = None,
    as_json: Json = False,
) -> int:
    """It sorts four tickets side by side, streams a reply to the most urgent, and asks whether to send it. If you
    refuse, it drafts the reply once more. With no terminal it approves by itself.

    Examples:
      scaffold demo
      scaffold demo --model anthropic:claude-haiku-5-5
    """
    from open_scaffold_examples.support_desk import RECORDED_MODEL, RECORDINGS, desk

    source: dict[str, Any] = {"model": model} if model else {"mode": "playback", "recordings": RECORDINGS}
    async with open_runtime(database, **source) as runtime:
        if not model:
            say((f"Playing a recording of a small local model ({RECORDED_MODEL}). No model is called.", "yellow"))
            say(("To run it live: ", "dim"), "scaffold demo --model PREFIX:NAME\n")
        info = await run_live(
            desk,
            runtime=runtime,
            session_id=session_id and await _whole_id(runtime, session_id),
            go_on=lambda id: command_line("demo", session_id=id, model=model, database=database),
            database=database,
            as_json=as_json,
            unattended=_approve,
            paced=not model,
        )
    if info.status == "completed":
        say("\nEvery step of that is stored. Look at the session:")
        views = {"show": "its state", "events": "its log", "replay": "watch it again"}
        rows = [(command_line(name, short_id(info.id), database=database), what) for name, what in views.items()]
        rows.append((command_line("serve", database=database), "the inspector, in a browser"))
        print_table((), [(f"  {line}", (f"# {what}", "dim")) for line, what in rows])
    return exit_status(info.status)


async def _run(
    runtime: Runtime,
    workflow: Workflow[Any],
    input: Any,
    session_id: str | None,
    target: str,
    given: dict[str, Any],
    as_json: bool,
    budget: Budget | None = None,
) -> int:
    is_chat, is_attended = workflow.style == "chat", is_terminal(console()) and sys.stdin and sys.stdin.isatty()
    go_on_with = _chat_on(target, given) if is_chat else lambda id: command_line("resume", target, id, **given)
    if is_chat and is_attended and not as_json and budget is None:
        return await converse(
            workflow,
            runtime=runtime,
            session_id=session_id,
            go_on=go_on_with,
            database=given["database"],
            opening=input,
        )
    info = await run_live(
        workflow,
        input,
        runtime=runtime,
        session_id=session_id,
        go_on=go_on_with,
        database=given["database"],
        as_json=as_json,
        budget=budget,
        dead_ends=[BudgetExceeded.code],
    )
    if info.status == "failed" and (info.error or {}).get("code") == BudgetExceeded.code:
        go_on = command_line("resume", target, short_id(info.id), **given, **_budget_options(info))
        with despite_closed_pipe():
            say(("Go on, with a larger total: ", "dim"), go_on)
    if info.status == "completed" and not as_json:
        with despite_closed_pipe():
            await (say_output if workflow.style == "function" else _print_state)(runtime, info)
    return exit_status(info.status)


def _chat_on(target: str, given: dict[str, Any]) -> Callable[[str], str]:
    return lambda id: command_line("chat", target, session_id=id, **given)


def _budget_options(info: SessionInfo) -> dict[str, str | None]:
    """A session with no budget was stopped by a child's."""
    budget = info.budget
    in_dollars = budget.usd is not None if budget else bool(info.usage.usd)
    in_tokens = budget.tokens is not None if budget else not in_dollars
    return {"budget_usd": "DOLLARS" if in_dollars else None, "budget_tokens": "TOKENS" if in_tokens else None}


async def _print_state(runtime: Runtime, info: SessionInfo) -> None:
    state = await runtime.sessions.state(info.id)
    print_table((), [((f"  {brief(name)}", "dim"), brief(value, 200)) for name, value in state.items()])


async def _whole_id(runtime: Runtime, id: str) -> str:
    """The demo and a chat print their own continuation with a short id."""
    found = await runtime.sessions.list(id_prefix=id, limit=1)
    return found[0].id if found and short_id(found[0].id) == id else id


def _approve(request: object) -> bool:
    say(("    There is no terminal to ask on, so the demo approves.", "dim"))
    return True
