"""Looking after the worktrees of tasks that stopped short of the phases that would."""

from __future__ import annotations

from open_scaffold import ScaffoldError
from open_scaffold_board.board import Board
from open_scaffold_board.locks import locked
from open_scaffold_board.worktrees.worktree import Worktree


async def tidy_worktrees(board: Board) -> list[str]:
    """Remove those of escalated tasks, whose branches stay. Gives what the user should know."""
    notes = []
    for id in board.worktrees.names():
        for entry in board.queues.entries("id = ? AND (escalated OR queue = 'cancelled')", id):
            worktree = Worktree(board, id)
            try:
                if entry.escalated and (commit := await _remove(worktree)):
                    notes.append(f"Task {id} left files uncommitted. They are kept: `git show {commit[:12]}`.")
                elif not entry.escalated and (worktree.path / ".gitmodules").exists():
                    # Its last attempt was never measured, and the user may remove the worktree by hand.
                    async with locked(worktree.lock):
                        await worktree.keep_submodule_commits()
            except (ScaffoldError, OSError) as error:
                notes.append(f"The worktree {worktree.path} stays, since its work could not be kept. {error}")
    return notes


async def _remove(worktree: Worktree) -> str | None:
    async with locked(worktree.lock), worktree.board.changing_repository() as git:
        return None if await _is_needed(worktree) else await worktree.discard(git)


async def _is_needed(worktree: Worktree) -> bool:
    """While `retry` can take the escalation back, the next agent should find the uncommitted files."""
    entry = worktree.board.queues.entry(worktree.task_id)
    if not entry.escalated:
        return True
    return entry.queue == "blocked" and worktree.top.is_filled and bool(await worktree.top.uncommitted())
