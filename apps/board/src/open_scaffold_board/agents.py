"""The wrapper around a coding agent. It is a provider, so a session logs the prompt, the tools and the cost."""

from __future__ import annotations

import importlib.util
import re
import shlex
import shutil
import time
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace
from returns.result import Result, Success

from open_scaffold import ConfigError, ScaffoldError, StreamChunk, Usage
from open_scaffold.providers import ClaudeCodeProvider, ModelRequest, Reply
from open_scaffold.services import Stream, unwrap
from open_scaffold_board.attempts import Run
from open_scaffold_board.board import Board
from open_scaffold_board.settings import Agent, Settings
from open_scaffold_board.tasks import PLAN
from open_scaffold_board.worktrees.setup import set_up
from open_scaffold_board.worktrees.worktree import Worktree
from open_scaffold_workspace import guarded, run_command

COMMAND = "command"
SETUP_FAULTS = frozenset({"INVALID_CONFIG", "MISSING_EXTRA", "AUTH_FAILED", "RATE_LIMITED", "NETWORK"})
"""Errors that say nothing about the task, so they count as no attempt."""

_MAX_REPLY = 500_000
_MAX_SHOWN = 20_000
_CANNOT_START = (126, 127)
_READING = ["Read", "Glob", "Grep", *(f"Bash(git {verb}:*)" for verb in ("status", "diff", "log", "show"))]
_WRITING = ["Edit(./**)", "Write(./**)", *(f"Bash(git {verb}:*)" for verb in ("add", "commit", "mv", "rm", "restore"))]


class Job(msgspec.Struct, frozen=True):
    """A request's options. `head` is None for a lightweight agent."""

    agent: str
    task: str
    attempt: int
    head: str | None


class _Report(msgspec.Struct):
    """The line of JSON with which a command may end. `claude -p --output-format json` prints one."""

    num_turns: int
    subtype: str = ""
    result: str | None = None


class Wrapper:
    """Its reply is a `Run`: an agent that fails is a measurement, not an error."""

    def __init__(self, board: Board, settings: Settings) -> None:
        self._board = board
        self._settings = settings

    async def complete(self, request: ModelRequest, stream: Stream) -> Result[Reply, ScaffoldError]:
        job = msgspec.convert(request.options, Job)
        agent = next(agent for agent in self._settings.agents if agent.name == job.agent)
        worktree = Worktree(self._board, job.task)
        if job.head is None:
            await worktree.make_empty()
        elif await worktree.mend(job.head):
            await worktree.fill(move_all=True)
            await set_up(worktree, self._settings.setup_commands, self._settings.timeout(agent))
        env = worktree.env | {
            "SCAFFOLD_ATTEMPT": str(job.attempt),
            "SCAFFOLD_MAX_TURNS": str(agent.max_turns),
        }
        if agent.command:
            run, usage = await self._command(agent, agent.command, worktree, env, request.prompt), None
            stream(StreamChunk("text", run.reply[-_MAX_SHOWN:] or "(no output)"))
        else:
            run, usage = await self._claude_code(agent, worktree, env, request, stream)
        return Success(Reply(msgspec.to_builtins(run), usage=usage, turns=run.turns or 1))

    async def _command(self, agent: Agent, command: str, worktree: Worktree, env: dict[str, str], prompt: str) -> Run:
        timeout = self._settings.timeout(agent)
        result = await run_command(
            command,
            cwd=worktree.path,
            timeout=timeout,
            input=prompt,
            env=env,
            max_output=_MAX_REPLY,
            lock=worktree.lock,
        )
        if result.exit_code in _CANNOT_START:
            raise ConfigError(
                f"The command of agent {agent.name!r} could not start: {result.output.strip()[-500:]}. "
                "It runs in the task's worktree, which has only committed files and what `setup` makes. "
                "Correct it in agents.yaml."
            )
        run = Run(
            agent=agent.name,
            exit_code=result.exit_code,
            seconds=round(result.seconds, 1),
            timed_out=result.timed_out,
            reply=result.output,
        )
        with suppress(msgspec.DecodeError, RecursionError):
            report = msgspec.json.decode(result.output.strip().rpartition("\n")[2], type=_Report)
            spent = report.subtype == "error_max_turns" or (not report.subtype and report.num_turns >= agent.max_turns)
            return replace(run, turns=report.num_turns, out_of_turns=spent, reply=report.result or run.reply)
        return run

    async def _claude_code(
        self, agent: Agent, worktree: Worktree, env: dict[str, str], request: ModelRequest, stream: Stream
    ) -> tuple[Run, Usage | None]:
        # The SDK starts the program itself, so it is handed a launcher that ties the program's life to ours.
        launcher = worktree.lock.with_suffix(".sh")
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(guarded([_claude_program()], lock=worktree.lock))} "$@"\n')
        launcher.chmod(0o700)
        provider = ClaudeCodeProvider(
            cli_path=launcher,
            cwd=worktree.path,
            env=env,
            max_turns=agent.max_turns,
            allowed_tools=self._allowed_tools(agent),
            permission_mode="dontAsk",
        )
        began = time.monotonic()
        run, usage = Run(agent=agent.name, exit_code=1, seconds=0, timed_out=True), None
        try:
            with anyio.move_on_after(self._settings.timeout(agent)):
                plain = replace(request, model=agent.model, output_schema=None, options={})
                reply = unwrap(await provider.complete(plain, stream))
                run, usage = (
                    replace(run, exit_code=0, timed_out=False, turns=reply.turns, reply=reply.output),
                    reply.usage,
                )
        except ScaffoldError as error:
            if error.code in SETUP_FAULTS:
                raise
            turns, spent = error.details.get("turns"), error.code == "MAX_TURNS"
            run = replace(run, timed_out=False, turns=turns, out_of_turns=spent, reply=error.message)
            usage = msgspec.convert(error.details.get("usage"), Usage | None)
        finally:
            launcher.unlink(missing_ok=True)
        return replace(run, seconds=round(time.monotonic() - began, 1)), usage

    def _allowed_tools(self, agent: Agent) -> list[str]:
        if agent.allowed_tools is not None:
            return [agent.allowed_tools] if isinstance(agent.allowed_tools, str) else agent.allowed_tools
        if agent.role == PLAN:
            return [*_READING, "Edit(./PLAN.md)", "Write(./PLAN.md)"]
        if agent.lightweight:
            return _READING
        # Commas and brackets would end the rule.
        checks = [f"Bash({check})" for check in self._settings.check_commands if not re.search(r"[(),\n]", check)]
        return [*_READING, *_WRITING, *checks]


def _claude_program() -> str:
    """The one that the user signed in to, or else the one that comes with the SDK."""
    sdk = importlib.util.find_spec("claude_agent_sdk")
    bundled = str(Path(sdk.origin).with_name("_bundled")) if sdk and sdk.origin else ""
    if found := shutil.which("claude") or shutil.which("claude", path=bundled):
        return found
    raise ConfigError("Claude Code was not found. Install it with: pip install 'open-scaffold[claude-code]'")
