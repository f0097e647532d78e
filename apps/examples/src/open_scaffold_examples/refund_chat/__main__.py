"""Plays the customer and the manager, who lowers the amount. `scaffold chat` lets you be both."""

from typing import Any

import anyio

from open_scaffold import AgentInfo, Approve, InputRequest, open_runtime, resume
from open_scaffold_examples.refund_chat import refund_chat, runtime_options

CUSTOMER = ["My order A100 arrived with a dent. I want a refund.", "The filters in A101 were the wrong size too."]


class Cast:
    def agent_completed(self, info: AgentInfo) -> None:
        print(f"assistant: {info.output}")

    def input_requested(self, request: InputRequest) -> Any:
        print(f"  manager: {request.prompt} Yes, but $180.")
        return Approve(arguments={"amount": 180})


async def main() -> None:
    async with open_runtime(":memory:", **runtime_options) as runtime:
        for line in CUSTOMER:
            print(f" customer: {line}")
            await runtime.sessions.send("thread-1", line, workflow=refund_chat.name)
            await resume(refund_chat, "thread-1", runtime=runtime, observer=Cast())


if __name__ == "__main__":
    anyio.run(main)
