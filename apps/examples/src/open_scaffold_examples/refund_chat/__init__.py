"""A shop's chat. The assistant can refund an order, and above a limit a manager must approve or edit the amount.

    python -m open_scaffold_examples.refund_chat
    scaffold chat open_scaffold_examples.refund_chat

A script plays the model, so no key is needed. `scaffold chat ... --model openai:gpt-6.1-terra` uses a real one.
"""

from dataclasses import dataclass, field
from typing import Any

from open_scaffold import Message, ToolError, agent, append, chat, context, tool
from open_scaffold.providers import FunctionProvider
from open_scaffold_examples.refund_chat.script import reply

APPROVAL_ABOVE = 50
ORDERS = {"A100": ("espresso machine", 240.0), "A101": ("coffee filters", 12.0)}

refunds: dict[str, tuple[str, float]] = {}
"""Stands for the payment service: each refund under its idempotency key."""


def find_order(order_id: str) -> dict[str, str | float]:
    """Look up an order, and how much of it can still be refunded.

    Args:
        order_id: Such as A100.
    """
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return {"order_id": order_id, "item": ORDERS[order_id][0], "refundable": _refundable(order_id)}


@tool(approval=lambda amount: amount > APPROVAL_ABOVE)
async def refund(order_id: str, amount: float) -> str:
    """Pay money back to the customer.

    Args:
        order_id: Such as A100.
        amount: In US dollars.
    """
    key = context().key  # the same if a crash makes this call run again, so nobody is paid twice
    if key not in refunds:
        if not 0 < amount <= _refundable(order_id):
            raise ToolError(f"Order {order_id} has ${_refundable(order_id):.2f} left to refund, not ${amount:.2f}.")
        refunds[key] = (order_id, amount)
    return f"Refunded ${amount:.2f} for order {order_id}."


def _refundable(order_id: str) -> float:
    paid = ORDERS[order_id][1] if order_id in ORDERS else 0
    return paid - sum(amount for order, amount in refunds.values() if order == order_id)


@dataclass
class Chat:
    messages: list[Message] = field(default_factory=list)
    over: bool = False
    agent: str = "assistant"


def begin(text: str | None, chat: Chat) -> None:
    """A `start` for a workflow of your own around `assistant`. `chat` needs none."""
    chat.messages.append(Message("user", (text or "").strip() or "My order A100 arrived broken. I want a refund."))


def hear(text: str, chat: Chat) -> None:
    """An `on_response` for such a workflow, which can end once `over` is set."""
    said = text.strip()
    chat.over = said.lower() in ("", "bye")
    if not chat.over:
        chat.messages.append(Message("user", said))


assistant = agent(
    "assistant",
    state=Chat,
    model="script:assistant",
    system="You help a coffee shop's customers. Look an order up before you refund it. Be brief.",
    prompt=lambda chat: chat.messages,
    tools=[find_order, refund],
    max_turns=8,
    transcript=append("messages"),
)

refund_chat = chat("refund_chat", [assistant], initial_state=Chat(), renamed={"answer": "assistant"})

runtime_options: dict[str, Any] = {"providers": {"script": FunctionProvider(reply)}}
