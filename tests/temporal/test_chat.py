"""A chat whose turns Temporal hands out."""

import anyio

from open_scaffold import agent, chat
from tests.temporal.parts import reaches


async def test_a_chat_is_answered_stopped_and_taken_over(cluster):
    stalled, stopped = anyio.Event(), anyio.Event()

    async def check(output):
        if output.endswith("Two"):
            stalled.set()
            try:
                await anyio.sleep_forever()
            finally:
                stopped.set()

    flow = chat("support", agent("helper", model="fake:m", check=check))
    async with cluster.worker(flow) as sessions:
        await sessions.send("s", "One", workflow="support")
        await reaches(sessions, "s", "waiting")
        await sessions.send("s", "Two")
        await stalled.wait()
        async with cluster.runtime() as other:
            await other.sessions.cancel_round("s")
        await stopped.wait()
        await reaches(sessions, "s", "waiting")
    async with cluster.worker(flow) as sessions:
        await sessions.send("s", "Three")
        messages = (await reaches(sessions, "s", "waiting"))["messages"]
    assert [each["role"] for each in messages] == ["user", "assistant"] * 3
    assert [each["content"] for each in messages[::2]] == ["One", "Two", "Three"]
