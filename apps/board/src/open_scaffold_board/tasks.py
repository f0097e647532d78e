"""What a task is, and where it stands."""

from __future__ import annotations

import difflib
import re
import typing
from collections.abc import Iterable
from typing import Literal

import msgspec

Queue = Literal["blocked", "incoming", "claimed", "provisional", "done", "failed", "cancelled"]
QUEUES: tuple[Queue, ...] = typing.get_args(Queue)
Kind = Literal["task", "planning", "micro"]

IMPLEMENT = "implement"
PLAN = "plan"
MAIN = "main"
MAX_ID_BYTES = 100
ID_RULE = f"letters, digits, '.', '-' and '_', starting with a letter or digit, {MAX_ID_BYTES} bytes at most"


class Task(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """What was asked for. It is read once, and `text` is context for the agent."""

    id: str
    title: str
    priority: str = "P2"
    complexity: str = "medium"
    role: str = IMPLEMENT
    branch: str = MAIN
    skip_pr: bool = False
    blocked_by: tuple[str, ...] = ()
    kind: Kind = "task"
    text: str = ""


class Entry(msgspec.Struct, frozen=True, rename="camel"):
    """A task's row on the board, without its text."""

    id: str
    title: str
    queue: Queue
    priority: str
    role: str
    attempts: int
    parent: str | None
    escalated: bool
    agent: str | None
    note: str | None
    """How the last attempt ended: where its work went, or why it was rejected."""
    problem: str | None
    """What stopped the board, through no fault of the agent's work."""
    life: int
    """From 1. A retry begins a new life, which is a new session."""


class Claim(msgspec.Struct, frozen=True):
    """The sole right to advance a task. Every write names `token`, so one that was freed changes nothing."""

    token: str
    entry: Entry
    task: Task


def session_id(task_id: str, life: int) -> str:
    return f"task:{task_id}" if life == 1 else f"task:{task_id}:{life}"


def branch_of(task_id: str) -> str:
    return f"board/{task_id}"


def is_id(text: str) -> bool:
    """An id is also the name of a folder, a branch and a session."""
    fits = len(text.encode(errors="replace")) <= MAX_ID_BYTES
    return fits and bool(re.fullmatch(r"[^\W_][\w.-]*", text)) and is_branch(text)


def is_branch(text: str) -> bool:
    """Git's rules for a branch name, which also keep it from being taken for an option."""
    forbidden = r"[\s~^:?*\[\\]|\.\.|@\{|//|^[-/]|(^|/)\.|\.lock(/|$)|[/.]$|^(@|HEAD)$"
    return 0 < len(text) <= 200 and text.isprintable() and not re.search(forbidden, text)


def nearest(wrong: str, names: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the closest name, or nothing."""
    return "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(wrong, list(names), 1, cutoff))
