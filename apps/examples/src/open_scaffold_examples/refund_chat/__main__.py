"""Plays the customer and the manager, who lowers the amount. `scaffold run` lets you be both."""

from typing import Any

import anyio

from open_scaffold import AgentInfo, Approve, InputRequest, open_runtime, run
from open_scaffold_examples.refund_chat import refund_chat, runtime_options


class Cast:
    def __init__(self) -> None:
        self._lines = iter(["The filters in A101 were the wrong size too.", "bye"])

    def agent_completed(self, info: AgentInfo) -> None:
        print(f"assistant: {info.output}")

    def input_requested(self, request: InputRequest) -> Any:
        if request.type == "approval":
            print(f"  manager: {request.prompt} Yes, but $180.")
            return Approve(arguments={"amount": 180})
        print(f" customer: {(line := next(self._lines))}")
        return line


async def main() -> None:
    opening = "My order A100 arrived with a dent. I want a refund."
    print(f" customer: {opening}")
    async with open_runtime(":memory:", **runtime_options) as runtime:
        await run(refund_chat, opening, runtime=runtime, observer=Cast())


if __name__ == "__main__":
    anyio.run(main)
