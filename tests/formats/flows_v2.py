"""The code of the samples that format 2 added. Its names and prompts are part of them, so they must not change."""

import hashlib

from open_scaffold import (
    Compact,
    File,
    Schedule,
    agent,
    chat,
    context,
    durable,
    handoff,
    human,
    phase,
    step,
    tool,
    workflow,
)
from open_scaffold.providers import Reply, ToolCall

HANDBOOK = File.from_bytes(b"Rooms are free from noon.", "text/plain", "handbook.txt")


def filler(seed, blocks):
    """Text that does not compress away."""
    return "".join(hashlib.sha256(f"{seed} {block}".encode()).hexdigest() for block in range(blocks))


def model(request):
    last = request.messages[-1]
    if request.model_name == "small":
        return "They have talked about rooms."
    if request.agent == "desk" and "bill" in last.text:
        return Reply(tool_calls=[ToolCall("transfer_to_billing", {})])
    if request.agent == "billing" and last.role == "tool" and "Transferred" in last.text:
        return Reply(tool_calls=[ToolCall("ledger", {"input": "Room 4"})])
    return f"{request.agent} after {len(request.messages)}: {filler(last.text, 3)}"


ledger = agent("ledger", model="later:1", system="Look the room up.")
compact = Compact(tokens=400, keep=2, model="later:small")
desk = agent("desk", model="later:1", tools=[handoff("billing")], compact=compact)
billing = agent("billing", model=["later:1", "later:2"], tools=[tool(ledger, description="Ask the ledger.")])
concierge = chat("concierge", [desk, billing])


def refund(price):
    """`price(order)` is the work that the sample has finished."""

    async def look_up(order: str) -> int:
        return price(order)

    @durable(name="refund", schedule=Schedule("0 3 * * *", timezone="Europe/Oslo", input="nightly"))
    async def refund(order: str) -> list[int]:
        ctx = context()
        amount = await ctx.call(look_up, order)
        await ctx.sleep(0.001)
        fee = await ctx.receive("fee", output=int)
        return [amount, fee] if await ctx.ask(human.approval("Pay?")) else []

    return refund


def _write_on(piece, draft):
    draft["text"] += piece


report = workflow(
    "report",
    initial_state={"text": "", "forks": []},
    phases={
        "write": phase(
            run=step("write", run=lambda state: filler(len(state["text"]), 100), update=_write_on),
            until=lambda state: len(state["text"]) >= 19_200,
            next="review",
        ),
        "review": phase(human=human.approval("Send?"), next="done"),
        "done": phase.terminal(),
    },
)
