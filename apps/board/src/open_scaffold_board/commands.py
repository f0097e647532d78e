"""`scaffold board`. What runs sessions is imported where it is needed, which keeps `status` quick."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from open_scaffold import InvalidInput, open_runtime
from open_scaffold_board import views
from open_scaffold_board.board import Board, find_board, open_board
from open_scaffold_board.folders import Folders, Stage
from open_scaffold_board.plans import parse_plan
from open_scaffold_board.problems import no_branch, problems
from open_scaffold_board.settings import TEMPLATE, read_settings
from open_scaffold_board.task_files import read_task
from open_scaffold_board.tasks import QUEUES, Entry, Queue, Task, branch_of
from open_scaffold_cli import kit
from open_scaffold_workspace import listed, read_text

app = kit.new_app("A task queue for coding agents that checks their work. Use it inside a git repository.")

TaskId = Annotated[str, typer.Argument(metavar="ID", help="A task's id.")]

_NEXT_STAGE = {
    Stage.shadow: "The folders are the truth, and no agent gets their tasks. Go on with --stage primary.",
    Stage.primary: "The board is the truth, and moves the files. Finish with --stage only.",
    Stage.only: "The board no longer reads or moves the files.",
}


@app.callback()
def _quiet_runtime(command: typer.Context) -> None:
    # The board reports each failure itself, in its own terms.
    logger = logging.getLogger("open_scaffold.failures")
    command.call_on_close(partial(logger.setLevel, logger.level))
    logger.setLevel(logging.CRITICAL)


@app.command()
@kit.command
async def init() -> None:
    """Write a commented .scaffold/agents.yaml."""
    with open_board(await find_board()) as board:
        if board.settings_file.exists():
            kit.say(f"{board.settings_file} exists, and was left as it is.")
        else:
            board.settings_file.write_text(TEMPLATE)
            kit.say(f"Wrote {board.settings_file}. Put your checks in it, then use `scaffold board add FILE`.")


@app.command()
@kit.command
async def add(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Tasks in Markdown.")],
    replace: Annotated[bool, typer.Option("--replace", help="Read a known task anew, and begin it again.")] = False,
) -> int:
    """Add task files. Adding one twice changes nothing."""
    status, outcomes = kit.DONE, []
    with open_board(await find_board()) as board:
        tips: dict[str, str | None] = {}
        default_branch, doubts = await board.default_branch(), list[str]()
        for path in files:
            try:
                task = read_task(path, doubts.append, default_branch)
                outcomes.append([task.id, await _ingest(board, task, kit.safe(path.resolve()), replace)])
            except InvalidInput as error:
                kit.report(error)
                status = kit.WRONG_INPUT
                continue
            if task.branch not in tips:
                tips[task.branch] = await board.tip(task.branch)
        kit.print_table([], outcomes)
        missing = [no_branch(name) for name in tips if not tips[name]]
        views.warn([*doubts, *missing, *problems(board, None)])
        await _pass_on(board)
    return status


@app.command()
@kit.command
async def run(
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Exit when there is nothing to claim.")] = False,
) -> int:
    """Run the agents and the validator.

    Several processes may share a board. Ctrl-C lets the attempts under way finish; a second one stops them.
    """
    from open_scaffold_board.runner import Runner

    with open_board(await find_board()) as board:
        runner = Runner(board, read_settings(board.settings_file), views.news, until_idle=until_idle)

        async def stop_gently() -> None:
            kit.remark("Stopping after the attempts under way. Press Ctrl-C again to stop them now.")
            runner.stop()

        if not until_idle:
            kit.remark("Watching for tasks. Press Ctrl-C to stop.")
        async with kit.interruptible(stop_gently) as scope:
            await runner.run()
        views.counts(_counts(board.queues.entries()))
    return kit.WAITING if scope.cancelled_caught else kit.FAILED if until_idle and runner.faults else kit.DONE


@app.command()
@kit.command
async def status(as_json: kit.Json = False) -> None:
    """Show the counts by queue, then each task."""
    with open_board(await find_board()) as board:
        entries = sorted(board.queues.entries(), key=lambda entry: QUEUES.index(entry.queue))
        found = [f"Task {entry.id} is held: {entry.problem}" for entry in entries if entry.problem]
        try:
            found += problems(board, read_settings(board.settings_file) if board.settings_file.exists() else None)
        except InvalidInput as error:
            found += [error.message, *problems(board, None)]
        found += Folders(board).disagreements()
    if as_json:
        kit.print_json({"counts": _counts(entries), "tasks": entries, "problems": found})
    else:
        views.counts(_counts(entries))
        views.tasks(entries)
        views.warn(found)


@app.command()
@kit.command
async def show(id: TaskId, as_json: kit.Json = False) -> None:
    """Show one task: its attempts, metrics, reasons and diff."""
    from open_scaffold_board.driver import attempts_of

    with open_board(await find_board()) as board:
        entry = board.queues.entry(id)
        task, waits = board.queues.task(id), board.queues.waits_for(id)
        children = [child.id for child in board.queues.entries("parent = ?", id)]
        path = board.worktrees.path(entry.id)
        worktree = str(path) if path.exists() else None
        async with open_runtime(board.sessions_file) as runtime:
            sessions = await attempts_of(runtime, entry)
    if as_json:
        history = [attempt for attempts in sessions.values() for attempt in attempts]
        more = {"waitsFor": waits, "children": children, "worktree": worktree, "sessions": [*sessions]}
        kit.print_json(msgspec.to_builtins(task) | msgspec.to_builtins(entry) | more | {"history": history})
        return
    facts = {
        "Agent": entry.agent,
        "Outcome": entry.note if entry.queue == "done" or (entry.escalated and entry.queue == "failed") else None,
        "Held": entry.problem,
        "Waits for": listed(waits),
        "Part of": entry.parent,
        "Split into": listed(children),
        "Worktree": worktree,
    }
    views.task(entry, task, facts, sessions)


@app.command()
@kit.command
async def retry(id: TaskId) -> None:
    """Give a failed or cancelled task a fresh set of attempts."""
    with open_board(await find_board()) as board:
        await _moved(board, board.queues.retry(id))


@app.command()
@kit.command
async def cancel(id: TaskId) -> None:
    """Stop a task and its micro-tasks. Their work is kept."""
    with open_board(await find_board()) as board:
        await _moved(board, board.queues.cancel(id) or [id])


@app.command()
@kit.command
async def plan(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A plan in Markdown.")], as_json: kit.Json = False
) -> None:
    """Check a plan document, and list its micro-tasks."""
    text = read_text(file)
    try:
        parsed = parse_plan(text)
    except InvalidInput as error:
        raise InvalidInput(f"{file}: {error.message}") from error
    if as_json:
        fields = ("id", "description", "files", "depends")
        kit.print_json({"tasks": [{name: getattr(row, name) for name in fields} for row in parsed.tasks]})
    else:
        views.plan(parsed)


@app.command()
@kit.command
async def migrate(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="It has a folder for each queue.")],
    stage: Annotated[
        Stage | None, typer.Option(case_sensitive=False, help="It is shadow at first, and then stays as last set.")
    ] = None,
    as_json: kit.Json = False,
) -> None:
    """Take over a queue that is kept in folders."""
    with open_board(await find_board()) as board:
        folders = Folders(board)
        found = folders.migrate(directory.resolve(), stage)
        now, counts = folders.stage or Stage.shadow, _counts(board.queues.entries())
        await _pass_on(board)
    if as_json:
        kit.print_json({"stage": now, "counts": counts, "problems": found})
        return
    for problem in found:
        kit.say(problem)
    views.counts(counts)
    kit.say(f"The stage is {now}. {_NEXT_STAGE[now]}")


async def _ingest(board: Board, task: Task, source: str, replace: bool) -> str:
    if replace and (known := board.queues.find(task.id)):
        before = board.queues.task(known.id).branch
        if task.branch != before and await board.tip(branch_of(known.id)):
            raise InvalidInput(f"{source}: its work began on {before}, so BRANCH cannot change. Use another id.")
        board.queues.replace(task, source)
        return f"replaced: {board.queues.entry(task.id).queue}"
    if board.queues.add(task, source):
        return f"added: {board.queues.entry(task.id).queue}"
    stored = board.queues.task(task.id)
    if stored.text != task.text:
        return "is on the board already. Its file has changed since: use --replace to read it."
    if msgspec.structs.replace(stored, id=task.id, title=task.title) != task:
        return "is on the board already, with other fields than its file gives now. Use --replace to read them."
    return "is on the board already."


def _counts(entries: Sequence[Entry]) -> dict[Queue, int]:
    found = Counter(entry.queue for entry in entries)
    return {queue: found[queue] for queue in QUEUES}


async def _moved(board: Board, ids: Sequence[str]) -> None:
    for entry in map(board.queues.entry, ids):
        kit.say((entry.id, "bold"), f" is {entry.queue}.")
    await _pass_on(board)


async def _pass_on(board: Board) -> None:
    """Bring files and sessions into line with a change that was made by hand."""
    views.warn(Folders(board).move_files())
    if board.queues.endings():
        from open_scaffold_board.driver import tell_endings

        async with open_runtime(board.sessions_file) as runtime:
            await tell_endings(board, runtime)
