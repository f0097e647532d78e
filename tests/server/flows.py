"""The workflows and the scripted model that the server's, client's and inspector's tests run."""

import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import anyio

from open_scaffold import (
    Usage,
    agent,
    append,
    assign,
    chat,
    context,
    durable,
    human,
    phase,
    step,
    subflow,
    tool,
    workflow,
)
from open_scaffold.providers import FunctionProvider, Reply, ToolCall
from tests.support.flows import blog, collect, one_phase


@dataclass
class Address:
    city: str
    floor: int | None = None


@dataclass
class Order:
    item: str
    count: int = 1
    gift: bool = False
    speed: Literal["standard", "express"] = "standard"
    tags: list[str] = field(default_factory=list)
    address: Address | None = None


@dataclass
class Answers:
    out: list = field(default_factory=list)
    order: Order | None = None


async def gate(path):
    """Work that waits until a test makes that file, in whichever process."""
    while not Path(path).exists():
        await anyio.sleep(0.02)


async def model(request):
    if request.agent == "clerk" and request.messages[-1].role != "tool":
        yield Reply(tool_calls=[ToolCall("refund", {"amount": 40})], usage=Usage(100, 10, 0.001))
    elif request.agent == "clerk":
        yield f"Told: {request.messages[-1].text}"
    elif request.agent == "teller":
        yield "Once upon a time"
        await gate(request.prompt)
        yield ", the end."
    elif request.messages[-1].text == "ramble":
        yield "Well,"
        await anyio.sleep_forever()
    else:
        yield f"On: {request.prompt}"
        yield Reply(usage=Usage(1200, 34, 0.0125))


PROVIDERS = {"fake": FunctionProvider(model)}


def refund(amount: int) -> str:
    """Pay money back."""
    return f"refunded {amount}"


async def hold(state):
    await gate(state["gate"])
    return "through"


def speak(state):
    for _ in range(state["lines"]):
        context().emit("said:line", "x" * state["width"])


async def tick(state):
    await anyio.sleep(state["every"] * random.uniform(0.5, 1.5))
    return state["count"] + 1


def crash(state):
    raise ValueError("no luck")


def asking(question, next):
    return phase(human=question, on_response=append("out"), next=next)


survey = workflow(
    "survey",
    initial_state=Answers(),
    phases={
        "agree": asking(human.approval("Take part?"), "pick"),
        "pick": asking(human.choice("Which size?", ["small", 2, {"custom": True}]), "tell"),
        "tell": asking(human.freeform("Anything else?"), "order"),
        "order": phase(
            human=human.form("Your order", output=Order, initial=Order("tea")), on_response=assign("order"), next="done"
        ),
        "done": phase.terminal(),
    },
)
clerk = agent(
    "clerk", model="fake:m", prompt=lambda _: "Refund.", tools=[tool(refund, approval=True)], update=append("out")
)
teller = agent("teller", model="fake:m", prompt=lambda state: state["gate"], update=append("out"))
support = chat("support", [agent("helper", model="fake:m")])
gated = {"out": [], "gate": ""}


def price(order: str) -> int:
    return 140


async def pay(order: str) -> int:
    return await context().call(price, order)


@durable
async def payout(order: str) -> str:
    """Its question is withdrawn by the signal "waived"."""
    ctx = context()
    amount = await ctx.call(pay, order)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ctx.ask, human.approval(f"Pay {amount}?"))
        await anyio.lowlevel.checkpoint()  # The question comes first in the log.
        await ctx.receive("waived")
        tasks.cancel_scope.cancel()
    return await ctx.receive("paid out")


WORKFLOWS = [
    blog,
    survey,
    one_phase(name="desk", run=clerk),
    one_phase(gated, name="story", run=teller, flow={"start": assign("gate")}),
    one_phase(gated, name="held", run=collect(hold), flow={"start": assign("gate")}),
    one_phase(Answers(), name="shop", flow={"input": Order, "start": assign("order")}),
    one_phase(name="parent", run=subflow(blog, input=lambda _: "kin")),
    one_phase(name="broken", run=step("crash", run=crash)),
    one_phase(
        {"count": 0, "every": 0.0},
        name="ticker",
        run=step("tick", run=tick, update=assign("count")),
        until=lambda state: False,
        flow={"start": assign("every")},
    ),
    payout,
    one_phase(name="nap", sleep=2),
    one_phase(name="listener", human=human.approval("Done?"), flow={"on_signal": append("out")}),
    one_phase(
        {"lines": 0, "width": 0},
        name="chatter",
        run=step("speak", run=speak),
        human=human.approval("Enough?"),
        flow={"start": lambda given, draft: draft.update(given)},
    ),
    one_phase(
        {"count": 0, "goal": 0},
        name="counter",
        run=step("add", run=lambda state: state["count"] + 1, update=assign("count")),
        until=lambda state: state["count"] >= state["goal"],
        flow={"start": assign("goal"), "max_steps": None},
    ),
]
BY_NAME = {each.name: each for each in WORKFLOWS}
