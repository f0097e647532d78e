"""Removing the worktrees of escalated tasks, whose sessions never come to the phase that would."""

from __future__ import annotations

from open_scaffold_board.board import Board
from open_scaffold_board.locks import locked
from open_scaffold_board.worktrees.worktree import Worktree
from open_scaffold_workspace import GitError


async def remove_escalated_worktrees(board: Board) -> list[str]:
    """Their branches stay. Gives what the user should know."""
    notes = []
    for id in board.worktrees.names():
        if not board.queues.entries("id = ? AND escalated", id):
            continue
        worktree = Worktree(board, id)
        try:
            async with locked(worktree.lock), board.changing_repository() as git:
                if await _is_needed(worktree):
                    continue
                if commit := await worktree.discard(git):
                    notes.append(f"Task {id} left files uncommitted. They are kept: `git show {commit[:12]}`.")
        except (GitError, OSError) as error:
            notes.append(f"The worktree {worktree.path} stays, since its work could not be kept. {error}")
    return notes


async def _is_needed(worktree: Worktree) -> bool:
    """While `retry` can take the escalation back, the next agent should find the uncommitted files."""
    entry = worktree.board.queues.entry(worktree.task_id)
    if not entry.escalated:
        return True
    return entry.queue == "blocked" and worktree.top.is_filled and bool(await worktree.top.uncommitted())
