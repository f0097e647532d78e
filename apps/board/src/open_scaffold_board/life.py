"""A task's life as a workflow. Between attempts its session waits, so a crash repeats only the step in flight."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from open_scaffold import Phase, ScaffoldError, Workflow, agent, append, assign, human, phase, step, workflow
from open_scaffold_board import prompts, validator
from open_scaffold_board.agents import COMMAND, Job
from open_scaffold_board.attempts import Attempt, Changes, Check, Metrics, Run, Start
from open_scaffold_board.board import Board
from open_scaffold_board.delivery import Delivery, deliver
from open_scaffold_board.settings import Agent, Settings
from open_scaffold_board.tasks import PLAN, Claim, Task
from open_scaffold_board.worktrees import measuring
from open_scaffold_board.worktrees.preparing import Preparer
from open_scaffold_board.worktrees.worktree import Worktree

WORKFLOW = "board-task"
_REPLY_KEPT = 4000
_AFTER = {"accepted": "deliver", "rejected": "incoming", "escalated": "blocked", "failed": "failed"}


class Birth(msgspec.Struct, frozen=True, rename="camel"):
    """A session's input. `counted` and `reasons` come from before it: a migration, or a life that ended."""

    task: Task
    counted: int = 0
    reasons: list[str] = []
    escalated: bool = False


@dataclass
class Life:
    birth: Birth | None = None
    attempts: list[Attempt] = field(default_factory=list)
    outcome: str = ""
    # The attempt under way:
    start: Start | None = None
    run: Run | None = None
    changes: Changes | None = None
    plan: str = ""
    failed_setup: Check | None = None
    checks: list[Check] = field(default_factory=list)


def born(life: Life) -> Birth:
    assert life.birth is not None
    return life.birth


def attempts_made(life: Life) -> int:
    return born(life).counted + len(life.attempts)


def life_workflow(
    board: Board,
    settings: Settings,
    claim: Claim | None,
    worker: Agent | None,
    warn: Callable[[str], None] = lambda _: None,
) -> Workflow[Life]:
    """Built for each claim: whoever takes up a session goes on with today's `agents.yaml`."""
    steps = _Steps(board, settings, claim, worker, warn)
    work = agent(
        "agent",
        model=(worker and worker.model) or f"{COMMAND}:",
        prompt=steps.prompt,
        options=steps.job,
        output=Run,
        update=assign("run"),
    )

    def doing(run: Any, then: Any, update: Any = None, **more: Any) -> Phase[Life]:
        return phase(run=step(run.__name__, run=run, update=update), next=then, **more)

    return workflow(
        WORKFLOW,
        initial_state=Life(),
        input=Birth,
        start=assign("birth"),
        phases={
            "added": phase(next=lambda life: "blocked" if born(life).escalated else "incoming"),
            "incoming": phase(human=human.freeform("Which agent claims it? The board answers this."), next="prepare"),
            "prepare": doing(steps.prepare, "work", _begin),
            "work": phase(run=work, next="measure"),
            "measure": doing(steps.measure, "setup", _measured),
            "setup": doing(steps.setup, "check", assign("failed_setup")),
            "check": doing(steps.check, "submit", append("checks"), for_each=steps.checks),
            "submit": doing(steps.submit, "validate"),
            "validate": doing(validate, lambda life: _AFTER[life.attempts[-1].verdict], append("attempts")),
            "deliver": doing(steps.deliver, _after_delivery, _delivered),
            "clean": doing(steps.clean, "done"),
            "blocked": phase(
                human=human.choice("How did its plan end? The board answers this.", ["done", "failed"]),
                on_response=assign("outcome"),
                next=lambda life: life.outcome,
            ),
            "done": phase.terminal(),
            "failed": phase.terminal(failed=True),
        },
    )


@dataclass
class _Steps:
    board: Board
    settings: Settings
    claim: Claim | None
    worker: Agent | None
    warn: Callable[[str], None]

    async def prepare(self, life: Life) -> Start | None:
        return None if self._worker().lightweight else await self._preparer(life).prepare(self._task(life))

    def prompt(self, life: Life) -> str:
        reasons = life.attempts[-1].reasons if life.attempts else born(life).reasons
        return prompts.prompt(born(life).task, life.start, self.settings.check_commands, reasons)

    def job(self, life: Life) -> dict[str, Any]:
        head = life.start.head if life.start else None
        return msgspec.structs.asdict(Job(self._worker().name, born(life).task.id, attempts_made(life) + 1, head))

    async def measure(self, life: Life) -> tuple[Changes | None, str]:
        assert life.run is not None
        task, worktree = self._task(life), self._worktree(life)
        changes = await measuring.measure(worktree, task, life.start) if life.start else None
        if task.role != PLAN:
            return changes, ""
        return changes, await measuring.written_plan(worktree, life.start, life.run.reply)

    async def setup(self, life: Life) -> Check | None:
        """The agent may have changed what has to be installed or built."""
        return await self._preparer(life).set_up() if self.checks(life) else None

    def checks(self, life: Life) -> list[str]:
        can_be_checked = life.start and not life.failed_setup and born(life).task.role != PLAN
        return self.settings.check_commands if can_be_checked else []

    async def check(self, life: Life, command: str) -> Check:
        return await self._worktree(life).check(command, self.settings.timeout(self.worker))

    async def submit(self, life: Life) -> None:
        if life.checks and life.changes:
            await self._worktree(life).undo(life.changes.uncommitted)
        self._hold(life)

    async def deliver(self, life: Life) -> Delivery:
        self._hold(life)
        task = self._task(life)
        if task.role == PLAN:
            return Delivery("The plan was accepted.")
        if life.start is None or life.changes is None:
            return Delivery("The agent's reply is the result.")
        return await deliver(self._preparer(life), task, life.start, life.changes.head, _metrics(life))

    async def clean(self, life: Life) -> None:
        await self._worktree(life).remove(self._task(life))

    def _hold(self, life: Life) -> None:
        """Make the task provisional. From here on it cannot be cancelled, so nothing cancelled is ever merged."""
        if self.claim is None or not self.board.claims.submit(self.claim, _metrics(life)):
            raise ScaffoldError("The claim on the task was lost.")

    def _worker(self) -> Agent:
        if self.worker is None:
            raise ScaffoldError("No agent has claimed the task.")
        return self.worker

    def _task(self, life: Life) -> Task:
        """The claim's copy, whose default branch may have been settled since the session began."""
        return self.claim.task if self.claim else born(life).task

    def _preparer(self, life: Life) -> Preparer:
        return Preparer(self._worktree(life), self.settings, self.settings.timeout(self.worker), self.warn)

    def _worktree(self, life: Life) -> Worktree:
        return Worktree(self.board, born(life).task.id)


def _begin(start: Start | None, life: Life) -> None:
    life.start, life.run, life.changes, life.plan, life.checks = start, None, None, "", []
    life.failed_setup = None


def _measured(found: tuple[Changes | None, str], life: Life) -> None:
    life.changes, life.plan = found


def _metrics(life: Life) -> Metrics:
    assert life.run is not None
    run = replace(life.run, reply=life.run.reply[-_REPLY_KEPT:])
    return Metrics(run, life.changes, list(life.checks), life.failed_setup)


def validate(life: Life) -> Attempt:
    task, metrics = born(life).task, _metrics(life)
    return validator.judge(task, attempts_made(life) + 1, metrics, validator.faults(task, metrics, life.plan))


def _delivered(delivery: Delivery, life: Life) -> None:
    if delivery.refused or delivery.checks:
        last = life.attempts[-1]
        metrics = Metrics(last.metrics.run, last.metrics.changes, last.metrics.checks, merge_checks=delivery.checks)
        reasons = [delivery.note] if delivery.refused else []
        life.attempts[-1] = validator.judge(born(life).task, last.number, metrics, reasons)
    if not delivery.refused:
        life.outcome = delivery.note


def _after_delivery(life: Life) -> str:
    return "clean" if life.outcome else _AFTER[life.attempts[-1].verdict]
