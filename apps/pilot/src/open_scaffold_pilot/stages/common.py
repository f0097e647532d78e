"""What every stage's state and agents share."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from open_scaffold import ConfigError, ScaffoldError
from open_scaffold_pilot.goals import Goal
from open_scaffold_pilot.measures import Measurement
from open_scaffold_pilot.words import clipped, section

NO_GOAL = Goal("", [])
UNMEASURED = Measurement(1.0, [], [])
TURN_SECONDS = 600
CLAUDE_CODE_READS = ["Read", "Glob", "Grep"]
_MODELS_FAULTS = ("INVALID_OUTPUT", "TRUNCATED", "REFUSED", "CONTEXT_EXCEEDED", "MAX_TURNS", "TIMEOUT")
_OUTPUT_CHARACTERS = 6000


class Stage(Struct, kw_only=True):
    """A stage's input is its first state. `knowledge_tokens` is how much of what is known a prompt may get."""

    root: str = "."
    model: str = ""
    mission: str = ""
    round: int = 0
    knowledge_tokens: int = 3000

    def handed_down(self) -> dict[str, Any]:
        """Return the fields that every stage shares, for the input of another stage."""
        return {name: getattr(self, name) for name in Stage.__struct_fields__}

    @property
    def uses_claude_code(self) -> bool:
        """Whether `model` has the prefix `claude-code`."""
        return self.model.partition(":")[0] == "claude-code"


def take_fields(value: Struct, draft: Any) -> None:
    for name in value.__struct_fields__:
        setattr(draft, name, getattr(value, name))


def model_of(state: Stage, _item: object = None) -> str:
    if not state.model:
        raise ConfigError(
            "This mission needs a model. Start it again with one, such as --model openai:gpt-6.1-terra.",
            code="NO_MODEL",
        )
    return state.model


def read_only_options(state: Stage, _item: object = None) -> dict[str, Any]:
    return {"cwd": state.root, "tools": CLAUDE_CODE_READS} if state.uses_claude_code else {}


def is_models_fault(error: ScaffoldError) -> bool:
    """Such a failure is an outcome to learn from. Any other, such as a wrong key, stops the mission."""
    return error.code in _MODELS_FAULTS


def still_failing(measurement: Measurement, title: str = "What is still failing") -> str:
    unmet = measurement.unmet
    room = max(_OUTPUT_CHARACTERS // max(len(unmet), 1), 300)
    return section(title, (f"{score}\n{clipped(score.output, room)}".rstrip() for score in unmet))
