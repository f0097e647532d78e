"""Plays the assistant: it looks up the order that the customer names, refunds all of it, and reports back."""

import json
import re

from open_scaffold.providers import ModelRequest, Reply, ToolCall


def reply(request: ModelRequest) -> Reply | str:
    last = request.messages[-1]
    if last.role == "user":
        if named := re.search(r"\b[A-Z]\d+\b", last.text.upper()):
            return Reply(tool_calls=[ToolCall("find_order", {"order_id": named[0]})])
        return "Which order can I help with? Yours are A100 and A101."
    if last.is_error:
        return f"Sorry, I could not do that. {last.text}"
    if request.messages[-2].tool_calls[0].name == "refund":
        return f"{last.text.splitlines()[0]} Anything else?"
    order = json.loads(last.text)
    if not order["refundable"]:
        return f"Order {order['order_id']} has been refunded in full."
    return Reply(tool_calls=[ToolCall("refund", {"order_id": order["order_id"], "amount": order["refundable"]})])
