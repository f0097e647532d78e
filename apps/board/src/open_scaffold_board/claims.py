"""Who may advance which task. Each write under a claim does nothing once that claim has been freed."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable, Collection, Sequence

import msgspec

from open_scaffold_board.attempts import Metrics
from open_scaffold_board.database import Database
from open_scaffold_board.queues import NO_CLAIM, Queues
from open_scaffold_board.tasks import Claim, Queue, Task

# A provisional task keeps its place: its work is measured, and only the validator is still to come.
_FREE = f"queue = CASE queue WHEN 'claimed' THEN 'incoming' ELSE queue END, {NO_CLAIM}"


class Claims:
    def __init__(self, database: Database, queues: Queues) -> None:
        self._db = database
        self._queues = queues

    def take(self, runner: str, agent: str, role: str, skip: Collection[str] = ()) -> Claim | None:
        """The most urgent, then the oldest, incoming task of a role."""
        return self._take(runner, agent, "claimed", skip, "queue = 'incoming' AND role = ? AND followed = 0", role)

    def take_provisional(self, runner: str, skip: Collection[str] = ()) -> Claim | None:
        """A submission that was left half way."""
        return self._take(runner, None, "provisional", skip, "queue = 'provisional' AND runner IS NULL")

    def holds(self, claim: Claim) -> bool:
        return bool(self._db("SELECT 1 FROM tasks WHERE id = ? AND claim = ?", claim.task.id, claim.token))

    def submit(self, claim: Claim, metrics: Metrics) -> bool:
        return self._update(claim, "queue = 'provisional', metrics = ?", msgspec.json.encode(metrics))

    def release(self, claim: Claim, problem: str | None = None) -> bool:
        """Give a task back, with no attempt counted."""
        return self._update(claim, f"{_FREE}, problem = ?", problem)

    def settle(
        self, claim: Claim, queue: Queue, attempts: int, note: str, children: Sequence[Task] = ()
    ) -> list[str] | None:
        """Record where the session got to. The tasks that it makes are part of the same commit, so they come once.

        Gives their ids, or None if the claim was lost.
        """
        escalated = queue == "blocked"
        with self._db.transaction():
            if not self._update(claim, "attempts = ?, escalated = ?", attempts, escalated):
                return None
            ids = self._queues.add_children(claim.task.id if escalated else claim.entry.parent, children)
            self._queues.move(claim.task.id, queue, note)
            return ids

    def free(self, is_alive: Callable[[str], bool], max_seconds: float) -> list[str]:
        """Free the claims of dead processes, and those that are too old. Gives their tasks."""
        held = self._db("SELECT id, claim, runner, claimed_at FROM tasks WHERE runner IS NOT NULL")
        return [
            id
            for id, token, runner, since in held
            if (since < time.time() - max_seconds or not is_alive(runner))
            and self._db(f"UPDATE tasks SET {_FREE} WHERE id = ? AND claim = ? RETURNING 1", id, token)
        ]

    def _take(
        self, runner: str, agent: str | None, queue: Queue, skip: Collection[str], where: str, *values: object
    ) -> Claim | None:
        token = secrets.token_hex(8)
        with self._db.transaction():
            for id in self._db.column(
                "UPDATE tasks SET queue = ?, runner = ?, claim = ?, claimed_at = ?, agent = ?, problem = NULL "
                f"WHERE age = (SELECT age FROM tasks WHERE {where} AND id NOT IN (SELECT value FROM json_each(?)) "
                "ORDER BY priority, age LIMIT 1) RETURNING id",
                *(queue, runner, token, time.time(), agent, *values, json.dumps(list(skip))),
            ):
                return Claim(token, self._queues.entry(id), self._queues.task(id))
        return None

    def _update(self, claim: Claim, changes: str, *values: object) -> bool:
        sql = f"UPDATE tasks SET {changes} WHERE id = ? AND claim = ? RETURNING 1"
        return bool(self._db(sql, *values, claim.task.id, claim.token))
