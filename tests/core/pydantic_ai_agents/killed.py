"""Runs an agent whose process is killed in the middle of its second reply, the first time."""

import asyncio
import os
import signal
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from open_scaffold import context, durable, open_runtime, resume, run
from open_scaffold.pydantic_ai import ScaffoldDurability

effects = Path("effects")
is_first = not effects.exists()


def note(effect):
    with effects.open("a") as file:
        file.write(f"{effect}\n")


async def reply(messages, info):
    note(f"request {len(messages)}")
    if len(messages) == 1:
        yield {0: DeltaToolCall("pay", '{"amount": 40}')}
        return
    yield "Paid "
    if is_first:
        while "text:delta" not in [event.name for event in await context().sessions.events("s")]:
            await asyncio.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    yield "40."


def pay(amount: int) -> str:
    note(f"pay {amount}")
    return "ok"


clerk = Agent(FunctionModel(stream_function=reply), tools=[pay], capabilities=[ScaffoldDurability()])


@durable
async def flow() -> str:
    return (await clerk.run("Pay.")).output


async def main():
    async with open_runtime(database="log.db") as runtime:
        result = await (run(flow, session_id="s", runtime=runtime) if is_first else resume(flow, "s", runtime=runtime))
        print(result.state.output)


if __name__ == "__main__":
    asyncio.run(main())
