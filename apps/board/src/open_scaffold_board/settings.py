"""`agents.yaml`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from open_scaffold import InvalidInput
from open_scaffold_board.task_files import FLAGS
from open_scaffold_board.tasks import IMPLEMENT
from open_scaffold_workspace import read_yaml

CLAUDE_CODE = "claude-code"
_VALIDATOR_ROLES = ("validator", "validate")
_SWEEP_SECONDS = 30
_SHARE_OF_CLAIM = 5 / 6

Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Words = Annotated[str, Meta(pattern=r"\S")]
Commands = list[Words] | dict[str, Words] | Words

TEMPLATE = """\
# The agents of `scaffold board run`. Each works on one task at a time, in that task's own worktree.
agents:
  - name: builder
    role: implement         # it claims the tasks that have this ROLE
    model: claude-code      # or with a model's name, as in claude-code:sonnet
    max_turns: 50
    # allowed_tools: [Read, Glob, Grep, "Edit(./**)", "Bash(git add:*)", "Bash(git commit:*)"]
    # timeout_seconds: 3000 # for one run of the agent, and for each check or setup command
    # interval_seconds: 5   # between looks at an empty queue

  - name: planner
    role: plan              # it splits a task that keeps failing into micro-tasks
    model: claude-code
    # lightweight: true     # no worktree: it sees only its prompt

  # Any other coding agent is a shell command that reads the prompt on standard input.
  # - name: other
  #   command: my-agent --yes

# Shell commands that install what a worktree needs, since it starts with committed files only.
# They run before the agent, and again before the checks. Install into the worktree, not into a shared place.
setup:
  # - python3 -m venv .venv && .venv/bin/pip install -q -e . pytest
  # - npm install

# Shell commands that the board runs in the worktree after the agent, and on the merge. Each must exit with 0.
checks:
  # - .venv/bin/pytest -q
  # - npm test

# interval_seconds: 30      # between the validator's sweeps
# claim_seconds: 3600       # a claim that is older is freed
"""


class Agent(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    name: Words
    role: Words = IMPLEMENT
    model: Words | None = None
    command: Words | None = None
    max_turns: Annotated[int, Meta(gt=0)] = 50
    allowed_tools: list[Words] | Words | None = None
    interval_seconds: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    timeout_seconds: Seconds | None = None
    lightweight: bool | str = False

    def __post_init__(self) -> None:
        self.role = self.role.strip().lower()
        if str(self.lightweight).lower() not in FLAGS:
            raise ValueError(f"lightweight is {self.lightweight!r}. Use true or false")
        self.lightweight = FLAGS[str(self.lightweight).lower()]
        if self.lightweight and self.role == IMPLEMENT:
            raise ValueError(f"A lightweight agent has no worktree to commit in, so its role cannot be {IMPLEMENT}")
        if self.model and self.command:
            raise ValueError("Give an agent a model or a command, not both")
        if not self.command:
            self.model = _claude_model(self.model or CLAUDE_CODE)


class Settings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    agents: list[Agent] = []
    setup: Commands = []
    checks: Commands = []
    interval_seconds: Seconds = _SWEEP_SECONDS
    claim_seconds: Seconds = 3600

    def __post_init__(self) -> None:
        names = [agent.name for agent in self.agents]
        for agent in self.agents:
            if names.count(agent.name) > 1:
                raise ValueError(f"Two agents are named {agent.name!r}. Rename one")
            if (agent.timeout_seconds or 0) >= self.claim_seconds:
                raise ValueError(
                    f"The timeout_seconds of {agent.name!r} must be under claim_seconds ({self.claim_seconds:g}), "
                    "or it would lose its task first. Raise claim_seconds"
                )
            if agent.role in _VALIDATOR_ROLES:
                self.interval_seconds = agent.interval_seconds or self.interval_seconds
        # The validator is built in. An entry for it only sets how often it sweeps.
        self.agents = [agent for agent in self.agents if agent.role not in _VALIDATOR_ROLES]

    @property
    def check_commands(self) -> list[str]:
        return _as_list(self.checks)

    @property
    def setup_commands(self) -> list[str]:
        return _as_list(self.setup)

    def timeout(self, agent: Agent | None) -> float:
        """It ends before the claim does, so that a hang counts as a failed attempt."""
        return (agent and agent.timeout_seconds) or self.claim_seconds * _SHARE_OF_CLAIM


def read_settings(path: Path) -> Settings:
    if not path.exists():
        raise InvalidInput(f"There is no {path}. Write one with `scaffold board init`.")
    return read_yaml(path, Settings)


def _as_list(commands: Commands) -> list[str]:
    if isinstance(commands, str):
        return [commands]
    return list(commands.values() if isinstance(commands, dict) else commands)


def _claude_model(model: str) -> str:
    prefix, colon, name = model.strip().partition(":")
    if prefix.lower() == CLAUDE_CODE:
        return f"{CLAUDE_CODE}:{name}"
    if colon:
        raise ValueError(f"The model {model!r} has no tools to edit files. Use {CLAUDE_CODE}:NAME, or a command")
    return f"{CLAUDE_CODE}:{prefix}"
