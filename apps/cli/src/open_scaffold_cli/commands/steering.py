"""respond, send, cancel, signal, pause and abort."""

from __future__ import annotations

from typing import Annotated

import typer

from open_scaffold import InvalidAnswer, Runtime, SessionFinished, SessionInfo, open_runtime
from open_scaffold_cli.answers import read_answer
from open_scaffold_cli.files import json_or_text, read_argument
from open_scaffold_cli.invoking import command
from open_scaffold_cli.options import Database, Json, SessionId, command_line
from open_scaffold_cli.output import print_json, remark, say
from open_scaffold_cli.stored import find_session, open_existing
from open_scaffold_cli.text import STATUS_STYLES, brief, short_id


@command
async def respond(
    id: SessionId,
    answer: Annotated[str, typer.Argument(metavar="ANSWER", help="The answer; - reads it from stdin.")],
    request_id: Annotated[
        str | None, typer.Option(metavar="QUESTION", help="Which question, when several are open.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who answers, for the log.")] = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """ANSWER is read by the question's type: yes or no; an option or its number; text; or JSON for a form, laid over
    its initial values. A tool's approval also takes 'no: REASON', or changed arguments as JSON.

    Examples:
      scaffold respond 3f2a yes
      scaffold respond 3f2a '{"title": "Otters"}' --by editor
      scaffold respond 3f2a 'no: that file is needed' --request-id q14-3f2a91c0
    """
    text = read_argument("-").rstrip("\n") if answer == "-" else answer
    async with open_existing(database) as runtime:
        info = await find_session(runtime, id)
        matching = [request for request in info.pending if request_id in (None, request.id)]
        if len(matching) > 1:
            listed = "".join(f"\n  {request.id}  {brief(request.prompt)}" for request in matching)
            raise InvalidAnswer(f"Several questions are open. Say which with --request-id:{listed}")
        if matching:
            await runtime.sessions.respond(info.id, read_answer(matching[0], text), matching[0].id, by)
        else:  # the runtime knows whether it was answered already, or never asked
            await runtime.sessions.respond(info.id, text, request_id, by)
        await _confirm(runtime, info, "Answered.", database, as_json)


@command
async def send(
    id: SessionId,
    message: Annotated[str, typer.Argument(metavar="TEXT", help="The message; - reads it from stdin.")],
    workflow: Annotated[
        str | None, typer.Option("--workflow", "-w", metavar="NAME", help="Start this chat as ID, if need be.")
    ] = None,
    message_id: Annotated[
        str | None, typer.Option(metavar="KEY", help="Messages with the same one count once, so a retry is safe.")
    ] = None,
    replace: Annotated[
        str | None, typer.Option(metavar="KEY", help="Cut the history at this earlier message, and go on from there.")
    ] = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """It is stored at once, and a worker or `scaffold chat` answers it. It denies an open tool approval. With
    --workflow, ID is the whole id.

    Examples:
      scaffold send thread-1 'I was charged twice.' --workflow support --message-id m1
      scaffold send thread-1 'I was charged three times.' --replace m1
    """
    text = read_argument("-").rstrip("\n") if message == "-" else message
    async with open_runtime(database) if workflow else open_existing(database) as runtime:
        whole = id if workflow else (await find_session(runtime, id)).id
        sent = await runtime.sessions.send(whole, text, workflow=workflow, message_id=message_id, replace=replace)
        info = await runtime.sessions.get(whole)
        if as_json:
            print_json({"sessionId": whole, "messageId": sent, "status": info.status})
        else:
            await _confirm(runtime, info, f"Sent message {sent}.", database, as_json)


@command
async def cancel(id: SessionId, database: Database = None, as_json: Json = False) -> None:
    """Text that was streamed and tools that finished are kept. A chat then waits for its next message, and another
    workflow goes where its phase's on_cancel says. With nothing running it does nothing.

    Example:
      scaffold cancel 3f2a
    """
    async with open_existing(database) as runtime:
        info = _unfinished(await find_session(runtime, id))
        await runtime.sessions.cancel_round(info.id)
        await _confirm(runtime, info, "Asked it to stop its round.", database, as_json)


@command
async def signal(
    id: SessionId,
    value: Annotated[str, typer.Argument(metavar="VALUE", help="JSON, or else text.")],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Keep it for context().receive(NAME).")
    ] = None,
    signal_id: Annotated[
        str | None, typer.Option(metavar="KEY", help="Signals with the same one count once, so a retry is safe.")
    ] = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """With --name it goes to the next context().receive of that name, and is kept until there is one. Without, the
    workflow's on_signal gets it between two rounds.

    Examples:
      scaffold signal 3f2a 'keep it short'
      scaffold signal 3f2a '{"priority": 1}'
      scaffold signal 3f2a '{"amount": 40}' --name settled --signal-id evt_81
    """
    async with open_existing(database) as runtime:
        info = await find_session(runtime, id)
        await runtime.sessions.signal(info.id, json_or_text(value, "The signal"), name, signal_id)
        if info.signals and name not in info.signals:
            remark(
                (f"It waits for --name {' or '.join(info.signals)}, so this signal does not end that wait.", "yellow")
            )
        await _confirm(runtime, info, "Sent.", database, as_json)


@command
async def pause(id: SessionId, database: Database = None, as_json: Json = False) -> None:
    """Workers leave a paused session alone until someone resumes it. For a child, its parent is paused with it.

    Example:
      scaffold pause 3f2a
    """
    async with open_existing(database) as runtime:
        info = _unfinished(await find_session(runtime, id))
        await runtime.sessions.pause(info.id)
        await _confirm(runtime, info, "Asked it to pause.", database, as_json)


@command
async def abort(
    id: SessionId,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the log.")] = "",
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Its work in flight is cancelled. It cannot be resumed, but it can be forked. For a child, its parent is
    aborted with it.

    Example:
      scaffold abort 3f2a --reason 'wrong customer'
    """
    async with open_existing(database) as runtime:
        info = _unfinished(await find_session(runtime, id))
        await runtime.sessions.abort(info.id, reason)
        await _confirm(runtime, info, "Asked it to abort.", database, as_json)


def _unfinished(info: SessionInfo) -> SessionInfo:
    if info.status in ("completed", "aborted"):
        raise SessionFinished(f"Session {info.id} is {info.status} already.", session_id=info.id)
    return info


async def _confirm(runtime: Runtime, info: SessionInfo, done: str, database: str | None, as_json: bool) -> None:
    info = await runtime.sessions.get(info.id)
    if as_json:
        print_json(info)
        return
    say(f"{done} Session {short_id(info.id)} is ", (info.status, STATUS_STYLES[info.status]), ".")
    if info.status in ("queued", "paused", "interrupted"):
        lead = "Go on with: " if info.status == "paused" else "A worker will take it up. Or go on here: "
        say((lead, "dim"), command_line("resume", "TARGET", short_id(info.parent or info.id), database=database))
