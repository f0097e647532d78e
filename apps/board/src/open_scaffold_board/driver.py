"""Keeping a task's row and its session in step. The session decides; the row follows, also after a crash."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio
import msgspec
from msgspec.structs import replace

from open_scaffold import (
    Runtime,
    ScaffoldError,
    SessionBusy,
    SessionNotFound,
    StoreError,
    Workflow,
    WorkflowError,
    run,
)
from open_scaffold_board import prompts
from open_scaffold_board.attempts import Attempt
from open_scaffold_board.board import Board
from open_scaffold_board.life import Birth, Life, attempts_made, life_workflow
from open_scaffold_board.plans import parse_plan
from open_scaffold_board.settings import Agent, Settings
from open_scaffold_board.task_files import names_a_branch
from open_scaffold_board.tasks import MAIN, PLAN, Claim, Entry, Queue, Task, session_id

Say = Callable[[str, str, str], None]
"""Takes a task's id, one word for what happened, and the details."""

_HANDOVER_SECONDS = 15
"""How long the holder of a freed claim may take to notice, and stop its agent."""


async def advance(
    board: Board, runtime: Runtime, settings: Settings, claim: Claim, worker: Agent | None, say: Say
) -> None:
    """Take a claimed task through one attempt, or through what is left of one."""
    claim = replace(claim, task=await _on_default_branch(board, claim.task))
    entry, task = claim.entry, claim.task
    flow = life_workflow(board, settings, claim, worker, partial(say, "", "warning"))
    id = session_id(entry.id, entry.life)
    birth = Birth(task, entry.attempts, [entry.note] if entry.note else [])
    phase, life = await _run(runtime, flow, id, birth)
    # With more attempts than the row knows of, the session is ahead, and the row must catch up first.
    if worker is not None and phase == "incoming" and attempts_made(life) <= entry.attempts:
        await runtime.sessions.respond(id, worker.name, by=worker.name)
        phase, life = await _run(runtime, flow, id, birth)
    last = life.attempts[-1] if life.attempts else None
    note = life.outcome or ("\n".join(last.reasons) if last else "")
    made = board.claims.settle(claim, phase, attempts_made(life), note, _children(board, claim, phase, life))
    if made is not None and phase == "cancelled":
        say(entry.id, "cancelled", "Its session was aborted.")
    elif made is not None and last is not None:
        say(entry.id, last.verdict, note + (f"\nNew tasks: {', '.join(made)}" if made else ""))


async def tell_endings(board: Board, runtime: Runtime) -> None:
    """End the sessions of tasks that were cancelled, or whose plan is over."""
    for task_id, life, queue in board.queues.endings():
        id = session_id(task_id, life)
        try:
            if queue == "cancelled":
                with suppress(SessionNotFound):
                    await runtime.sessions.abort(id, "The task was cancelled.")
            else:
                flow = life_workflow(board, Settings(), None, None)
                birth = Birth(board.queues.task(task_id), escalated=True)
                if (await _run(runtime, flow, id, birth))[0] == "blocked":
                    await runtime.sessions.respond(id, queue, by="board")
                    await _run(runtime, flow, id, birth)
        except ScaffoldError as error:
            if isinstance(error, StoreError):
                raise
            continue  # another process is telling it
        board.queues.told(task_id, life)


async def attempts_of(runtime: Runtime, entry: Entry) -> dict[str, list[Attempt]]:
    """Each of a task's sessions, with its attempts."""
    found = {}
    for id in (session_id(entry.id, life) for life in range(1, entry.life + 1)):
        with suppress(SessionNotFound):
            found[id] = msgspec.convert((await runtime.sessions.state(id) or {}).get("attempts", []), list[Attempt])
    return found


async def _on_default_branch(board: Board, task: Task) -> Task:
    """A task may have `main` in a repository without one: from a migration, from version 0.1, or before any commit."""
    if task.branch != MAIN or (default := await board.default_branch()) == MAIN or names_a_branch(task.text):
        return task
    return board.queues.set_branch(task, default)


async def _run(runtime: Runtime, flow: Workflow[Life], id: str, birth: Birth) -> tuple[Queue, Life]:
    """Run until the session rests. The phases in which it does are named after the queues."""
    give_up = anyio.current_time() + _HANDOVER_SECONDS
    while True:
        exists = False
        with suppress(SessionNotFound):
            exists = bool(await runtime.sessions.get(id))
        try:
            result = await run(flow, None if exists else birth, runtime=runtime, session_id=id)
        except SessionBusy:
            if anyio.current_time() > give_up:
                raise
            await anyio.sleep(0.1)
        except WorkflowError:
            if (await runtime.sessions.get(id)).phase != "failed":
                raise
            return "failed", msgspec.convert(await runtime.sessions.state(id), Life)
        else:
            if result.status == "aborted":
                return "cancelled", result.state
            if result.status == "paused":
                raise ScaffoldError(f"Its session, {id}, was paused. It goes on at the next claim.")
            return msgspec.convert(result.phase, Queue), result.state


def _children(board: Board, claim: Claim, queue: Queue, life: Life) -> list[Task]:
    if queue == "blocked":
        return [prompts.planning_task(claim.task, life.attempts)]
    if queue == "done" and claim.task.role == PLAN:
        return prompts.micro_tasks(board.queues.task(claim.entry.parent or claim.task.id), parse_plan(life.plan))
    return []
