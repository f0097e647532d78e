"""Output that does not fit is sent back a limited number of times."""

from dataclasses import dataclass

import pytest

from open_scaffold import AgentError, agent, resume, run
from tests.support.flows import one_phase, scripted


@dataclass
class Count:
    n: int


async def test_a_resume_gives_a_failed_agent_its_repairs_again():
    replies = iter([*["many"] * 5, '{"n": 3}'])
    counter = agent(
        "counter",
        model="fake:m",
        prompt=lambda state: "How many?",
        output=Count,
        update=lambda count, draft: draft["out"].append(count.n),
    )
    flow = one_phase(run=counter)
    async with scripted(lambda request: next(replies), mode="live") as runtime:
        with pytest.raises(AgentError, match="after 3 tries"):
            await run(flow, runtime=runtime, session_id="s")
        assert (await resume(flow, "s", runtime=runtime)).state["out"] == [3]
