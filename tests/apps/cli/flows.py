"""Workflows for the command line to load. Those that wait do so until a file appears in the current folder."""

import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import anyio
from msgspec import to_builtins

from open_scaffold import (
    ProviderError,
    Retry,
    Usage,
    agent,
    append,
    assign,
    context,
    human,
    phase,
    step,
    subflow,
    tool,
    workflow,
)
from open_scaffold.providers import FunctionProvider, Reply, ToolCall
from tests.support.flows import blog, collect, one_phase

HOSTILE = "[bold red]loud[/] :smile: \x1b]0;title\x07\x1b[2J\x9b31m \u202eevil"


async def gate(name):
    Path(f"{name}.reached").touch()
    while not Path(name).exists():
        await anyio.sleep(0.01)


async def model(request):
    match request.agent:
        case "flaky" if not Path("tried").exists():
            Path("tried").touch()
            yield "A false start"
            await gate("fail")
            raise ProviderError("NETWORK", "The line dropped.")
        case "flaky":
            yield "The second "
            await gate("finish")
            yield "attempt."
        case "tidier" if request.messages[-1].role == "tool":
            yield f"Told: {request.messages[-1].text}"
        case "tidier":
            yield Reply(tool_calls=[ToolCall("remove", {"path": name}) for name in request.prompt.split()])
        case _:
            yield f"On {request.model}: {request.prompt}"
            yield Reply(usage=Usage(input_tokens=10, output_tokens=5, usd=0.01))


runtime_options = {"providers": {"fake": FunctionProvider(model)}}


def remove(path: str) -> str:
    """Remove a file."""
    return f"removed {path}"


def speaker(name, **settings):
    return agent(name, model="fake:m", prompt=lambda state: state["in"], update=append("out"), **settings)


def taking_text(name, **settings):
    return one_phase({"in": "", "out": []}, name=name, flow={"start": assign("in")}, **settings)


@dataclass
class Order:
    item: str
    amount: int
    size: Literal["small", "large"] = "small"
    gift: bool = False
    note: str | None = None
    tags: list[str] = field(default_factory=list)


async def gated_item(state, item):
    if item == 2:
        await gate("go")
    with Path("ledger").open("a") as ledger:
        print(item, file=ledger)
    return item


def noisy(state):
    print("a step talks")
    subprocess.run([sys.executable, "-S", "-c", "print('so does its child')"], check=True)


def broken(state):
    return 1 if Path("fixed").exists() else state["missing"]


def endless(state):
    Path("go.reached").touch()
    for _ in range(12_000):  # in slices: a signal that another thread took is handled only when this one wakes
        time.sleep(0.05)


async def blocking(state):
    endless(state)


async def reporting(state):
    context().progress(0.5, "half way")
    await gate("go")


def take_order(order, draft):
    draft["in"] = to_builtins(order)


def asking(question, next):
    return phase(human=question, on_response=lambda answer, draft: draft["out"].append(to_builtins(answer)), next=next)


questions = workflow(
    "questions",
    initial_state={"out": []},
    phases={
        "approve": asking(human.approval("Go ahead?"), "choose"),
        "choose": asking(human.choice("Which colour?", ["red", "green", "blue"]), "write"),
        "write": asking(human.freeform("Any notes?"), "fill"),
        "fill": asking(human.form("Check the order.", output=Order, initial=Order("tea", 1)), "done"),
        "done": phase.terminal(),
    },
)
echo = taking_text("echo", run=speaker("echo"))
flaky = taking_text("flaky", run=speaker("flaky", retry=Retry(attempts=2, backoff=0)))
tidy = taking_text("tidy", run=speaker("tidier", tools=[tool(remove, approval=True)]))
parent = taking_text("parent", run=subflow(blog, input=lambda state: state["in"]))
typed = one_phase({"in": None}, name="typed", flow={"input": Order, "start": take_order})
untyped = one_phase({"in": None}, name="untyped", flow={"start": assign("in")})
listening = one_phase(name="listening", human=human.approval("Done?"), flow={"on_signal": append("out")})
fan = one_phase(name="fan", run=collect(gated_item), for_each=lambda state: range(4))
wide = one_phase(name="wide", run=collect(lambda state, item: item), for_each=lambda state: range(100), parallel=8)
talkative = one_phase(name="talkative", run=step("noisy", run=noisy))
failing = one_phase(name="failing", run=collect(broken, "broken"))
stuck = one_phase(name="stuck", run=step("blocking", run=blocking))
threaded = one_phase(name="threaded", run=step("endless", run=endless))
slow = one_phase(name="slow", run=step("reporting", run=reporting))
