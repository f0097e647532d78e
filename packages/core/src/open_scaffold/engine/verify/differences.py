"""Saying how a logged event differs from the one that today's code would log. No I/O."""

from __future__ import annotations

import difflib
import json
import textwrap
from typing import Any

from open_scaffold.domain import events as ev
from open_scaffold.domain.messages import Prompt

_MOST_LINES = 40
_WIDTH = 160


def gist(payload: ev.Payload | None) -> str:
    """What a decision does, without its data. It completes "today's code ..."."""
    match payload:
        case None:
            return "waits"
        case ev.PhaseEntered(phase=phase):
            return f"enters phase {phase!r}"
        case ev.PhaseRepeated() | ev.TimerStarted(repeat=True):
            return "repeats the phase" + (" after a sleep" if isinstance(payload, ev.TimerStarted) else "")
        case ev.PhaseExited(next=destination):
            return f"goes to phase {destination!r}"
        case ev.FanoutStarted(width=width):
            return f"fans out, with {width} work(s) an item"
        case ev.StepStarted(step=name) | ev.AgentStarted(agent=name) | ev.ChildStarted(workflow=name):
            return f"starts {payload.event_name.partition(':')[0]} {name!r}"
        case ev.AgentFailed(error=error) | ev.ChildFailed(error=error) | ev.WorkflowFailed(error=error):
            return f"fails with {error.get('code')}"
        case ev.StateUpdated(source="error", next=destination):
            return f"handles an error by going to phase {destination!r}"
        case ev.StateUpdated(source="cancel" | "message" as source, next=destination):
            return f"takes a {'cancellation' if source == 'cancel' else source} and goes to phase {destination!r}"
        case ev.StateUpdated(source=source):
            return {"answer": "applies the answer", "signal": "applies a signal"}.get(source, "applies a result")
        case ev.InputRequested(type=kind):
            return f"asks a question of type {kind}"
        case ev.SignalDropped():
            return "drops a signal"
        case ev.TimerStarted():
            return "sleeps"
        case ev.TimerFired():
            return "wakes"
    return "completes"


def prompt_lines(prompt: Prompt) -> list[str]:
    parts = [] if prompt.system is None else [("system", prompt.system)]
    parts += [
        (each.role, each.content if isinstance(each.content, str) else repr(each.content)) for each in prompt.messages
    ]
    return [line for role, text in parts for line in f"{role}: {text}".split("\n")]


def json_lines(value: Any) -> list[str]:
    return json.dumps(value, indent=2, ensure_ascii=False).split("\n")


def unified(title: str, logged: list[str], today: list[str]) -> str:
    lines = list(difflib.unified_diff(_wrapped(logged), _wrapped(today), "logged", "today", n=2, lineterm=""))
    rest = [f"... and {len(lines) - _MOST_LINES} more lines"] if len(lines) > _MOST_LINES else []
    return "\n".join([title, *lines[:_MOST_LINES], *rest])


def _wrapped(lines: list[str]) -> list[str]:
    """A long line is split, so that the diff shows the part of it that changed."""
    return [
        piece
        for line in lines
        for piece in ([line] if len(line) <= _WIDTH else textwrap.wrap(line, _WIDTH, drop_whitespace=False))
    ]
