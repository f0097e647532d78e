"""One process's share of the work: its agents, and the validator's sweeps."""

from __future__ import annotations

import math

import anyio
from anyio.abc import TaskGroup

from open_scaffold import Runtime, ScaffoldError, StoreError, open_runtime
from open_scaffold_board.agents import COMMAND, SETUP_FAULTS, Wrapper
from open_scaffold_board.board import Board
from open_scaffold_board.driver import Say, advance, tell_endings
from open_scaffold_board.folders import Folders
from open_scaffold_board.problems import problems
from open_scaffold_board.settings import CLAUDE_CODE, Agent, Settings
from open_scaffold_board.tasks import Claim
from open_scaffold_board.worktrees.tidying import tidy_worktrees

_TICK_SECONDS = 0.5
"""Between looks for dead processes and lost claims, which nothing announces."""
_IDLE_SECONDS = 5


class Runner:
    def __init__(self, board: Board, settings: Settings, say: Say, *, until_idle: bool) -> None:
        self._board = board
        self._settings = settings
        self._say = say
        self._until_idle = until_idle
        self._folders = Folders(board)
        self._working: dict[str | None, tuple[Claim, anyio.CancelScope]] = {}
        """By agent. None is the validator, finishing a submission that was left."""
        self._next_look: dict[str | None, float] = {}
        self._resting_agents: dict[str | None, float] = {}
        self._resting_tasks: dict[str, float] = {}
        self._next_sweep = 0.0
        self._reported: set[str] = set()
        self._changed = anyio.Event()
        self._stopping = False
        self.faults = 0
        """How often the board itself could not go on with a task."""

    def stop(self) -> None:
        """Claim nothing more, and end when the attempts under way have."""
        self._stopping = True

    async def run(self) -> None:
        wrapper = Wrapper(self._board, self._settings)
        providers = {CLAUDE_CODE: wrapper, COMMAND: wrapper}
        with self._board.runners.join() as name:
            async with (
                open_runtime(self._board.sessions_file, providers=providers) as runtime,
                anyio.create_task_group() as tasks,
            ):
                while True:
                    await self._sweep(runtime, tasks)
                    if not self._stopping:
                        self._claim(name, runtime, tasks)
                    if (self._until_idle or self._stopping) and not (self._working or self._changed.is_set()):
                        break
                    with anyio.move_on_after(_TICK_SECONDS):
                        await self._changed.wait()
        self._report([*self._folders.sync(), *problems(self._board, self._settings)])

    async def _sweep(self, runtime: Runtime, tasks: TaskGroup) -> None:
        board, changed = self._board, self._changed.is_set()
        self._changed = anyio.Event()
        for id in board.claims.free(board.runners.is_alive, self._settings.claim_seconds):
            self._say(id, "freed", "Its claim was too old, or its process is gone.")
            changed = True
        for claim, scope in self._working.values():
            if not board.claims.holds(claim):
                scope.cancel()
        if changed:
            self._next_look.clear()
            self._report(self._folders.move_files())
        is_due = anyio.current_time() >= self._next_sweep
        if changed or is_due:
            tasks.start_soon(self._tidy)
        if is_due:
            self._next_sweep = anyio.current_time() + self._settings.interval_seconds
            self._report([*self._folders.sync(), *problems(board, self._settings)])
        await tell_endings(board, runtime)

    async def _tidy(self) -> None:
        self._report(await tidy_worktrees(self._board))

    def _claim(self, runner: str, runtime: Runtime, tasks: TaskGroup) -> None:
        now, claims = anyio.current_time(), self._board.claims
        skip = [id for id, until in self._resting_tasks.items() if until > now]
        for agent in [None, *self._settings.agents]:
            name = agent.name if agent else None
            if name in self._working or now < max(self._next_look.get(name, 0), self._resting_agents.get(name, 0)):
                continue
            if agent is None:
                claim = claims.take_provisional(runner, skip)
            else:
                claim = claims.take(runner, agent.name, agent.role, skip)
            if claim is not None:
                self._working[name] = claim, anyio.CancelScope()
                tasks.start_soon(self._work, runtime, agent)
            elif not self._until_idle:
                interval = agent.interval_seconds if agent else self._settings.interval_seconds
                self._next_look[name] = now + (_IDLE_SECONDS if interval is None else interval)

    async def _work(self, runtime: Runtime, agent: Agent | None) -> None:
        name = agent.name if agent else None
        claim, scope = self._working[name]
        problem = None
        try:
            if agent is not None:
                self._say(claim.task.id, "claimed", f"by {agent.name}, attempt {claim.entry.attempts + 1}")
                self._report(self._folders.move_files())
            with scope:
                await advance(self._board, runtime, self._settings, claim, agent, self._tell)
            if scope.cancelled_caught:
                self._say(claim.task.id, "stopped", "It was cancelled, or its claim was freed.")
        except StoreError:
            raise
        except ScaffoldError as error:
            cause = error.__cause__
            problem = cause.message if isinstance(cause, ScaffoldError) else error.message
            if self._board.claims.holds(claim):
                self._rest(claim.task.id, name if error.code in SETUP_FAULTS else None)
                self._say(claim.task.id, "held", problem)
        finally:
            self._board.claims.release(claim, problem)
            del self._working[name]
            self._changed.set()

    def _rest(self, task: str, agent: str | None) -> None:
        """The task rests longer than a faulty agent, so that one task cannot keep it from all the others."""
        self.faults += 1
        pause = math.inf if self._until_idle else self._settings.interval_seconds
        self._resting_tasks[task] = anyio.current_time() + pause * (2 if agent else 1)
        if agent:
            self._resting_agents[agent] = anyio.current_time() + pause

    def _tell(self, task: str, word: str, details: str) -> None:
        if word == "warning":
            self._report([details])
        else:
            self._say(task, word, details)

    def _report(self, found: list[str]) -> None:
        for problem in found:
            if problem not in self._reported:
                self._reported.add(problem)
                self._say("", "warning", problem)
