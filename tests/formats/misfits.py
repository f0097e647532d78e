"""Agents whose model first sends what does not fit. The release runs this file too, so it uses nothing newer."""

import json
from typing import Annotated, Literal

import pydantic
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from open_scaffold import agent, open_runtime, phase, run, workflow
from open_scaffold.providers import FunctionProvider, Reply, ToolCall


class Line(BaseModel):
    count: int = Field(ge=0)
    size: Literal["small", "large"]


class Order(BaseModel, extra="forbid"):
    lines: list[Line]
    note: str = ""

    @pydantic.field_validator("note")
    @classmethod
    def is_calm(cls, note):
        if "!" in note:
            raise ValueError("too loud")
        return note


@pydantic.dataclasses.dataclass
class Point:
    x: int


class Named(TypedDict):
    name: str


LINE = {"count": 1, "size": "small"}
CASES = {
    "limit": (Line, {**LINE, "count": -1}, LINE),
    "two faults": (Line, {"count": None, "size": "huge"}, LINE),
    "misspelt": (Line, {"cuont": 1, "size": "small"}, LINE),
    "missing": (Order, {"lines": [{}, {}]}, {"lines": []}),
    "nested": (Order, {"lines": [LINE, {**LINE, "size": "huge"}]}, {"lines": []}),
    "extra": (Order, {"lines": [], "other": 1}, {"lines": []}),
    "validator": (Order, {"lines": [], "note": "Now!"}, {"lines": []}),
    "optional": (Line | None, "none", None),
    "union": (Line | Order, {"lines": 1}, LINE),
    "dataclass": (Point, {"x": "left"}, {"x": 1}),
    "annotated": (pydantic.constr(min_length=2), "a", "ab"),
    "typed dict": (Named, {"nmae": "a"}, {"name": "a"}),
}


def search(
    text: str = Field(description="What to look for."),
    limit: int = Field(5, gt=0),
    tags: list[str] = Field(default_factory=list),  # noqa: B008
    page: Annotated[int, Field(default=1, ge=1)] = 2,
    *,
    depth: Annotated[int, Field(default=3)],
):
    return [text, limit, tags, page, depth]


def taking(declared):
    def take(value):
        return "Taken."

    take.__annotations__ = {"value": declared}
    return take


def model(request):
    door, _, case = request.messages[0].text.partition(": ")
    turn = sum(message.role == "assistant" for message in request.messages)
    if door == "output":
        return json.dumps(CASES[case][1 + turn])
    if door == "argument" and turn < 2:
        return Reply(tool_calls=[ToolCall("take", {"value": CASES[case][1 + turn]})])
    if door == "search" and turn < 1:
        return Reply(tool_calls=[ToolCall("search", {"text": "owls", "limit": 2, "tags": [], "depth": 1})])
    return "Done."


async def run_all(recordings, mode):
    """Gives how many model turns each agent took."""
    settings = {"search": {"tools": [search]}}
    for case, (declared, _, _) in CASES.items():
        settings[f"output: {case}"] = {"output": declared}
        settings[f"argument: {case}"] = {"tools": [taking(declared)]}
    turns, providers = {}, {"sample": FunctionProvider(model)}
    async with open_runtime(":memory:", providers=providers, recordings=recordings, mode=mode) as runtime:
        for prompt, more in settings.items():
            work = agent("clerk", model="sample:m", prompt=prompt, **more)
            phases = {"work": phase(run=work, next="done"), "done": phase.terminal()}
            result = await run(workflow("w", initial_state={}, phases=phases), runtime=runtime)
            events = await runtime.sessions.events(result.session_id)
            turns[prompt] = sum(event.name in ("agent:replied", "agent:completed") for event in events)
    return turns
