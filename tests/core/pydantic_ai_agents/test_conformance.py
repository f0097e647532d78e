"""pydantic-ai's own suite for durable engines. A recovery is a fork of the log, resumed."""

from uuid import uuid4

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from open_scaffold import Retry, ScaffoldError, durable, resume, run
from open_scaffold.pydantic_ai import ScaffoldDurability

WHOLE = "conformance"


class Engine:
    name = "Open Scaffold"

    def __init__(self, runtime):
        self.runtime = runtime

    def durability(self):
        return ScaffoldDurability(retry=Retry(attempts=1))

    async def run(self, agent, prompt):
        @durable(name=WHOLE)
        async def flow() -> str:
            try:
                return (await agent.run(prompt)).output
            except Exception as error:
                self.raised = error
                raise

        self.flow, self.prefix, id = flow, f"{agent.name}.", uuid4().hex
        return await self.outcome(id, run(flow, session_id=id, runtime=self.runtime))

    async def recover(self, run, *, after=None):
        events = await self.runtime.sessions.events(run.id)
        ends = [index for index, event in enumerate(events) if event.name in ("step:completed", "step:failed")]
        results = [index for index in ends if events[index].name == "step:completed"]
        position = ends[-1] if after is None else results[after - 1] + 1
        fork = await self.runtime.sessions.fork(run.id, position)
        return await self.outcome(fork.id, resume(self.flow, fork.id, runtime=self.runtime))

    async def outcome(self, id, running):
        self.raised = None
        try:
            output = (await running).state.output
        except ScaffoldError as error:
            output = self.raised or error
        events = await self.runtime.sessions.events(id)

        def calls(name):
            steps = [event.payload.step for event in events if event.name == name]
            return [step.removeprefix(self.prefix) for step in steps if step != WHOLE]

        return EngineRun(id, output, units=calls("step:completed"), failed=calls("step:failed"))


class TestOpenScaffold(DurableEngineSuite):
    @pytest.fixture
    def engine(self, runtime):
        return Engine(runtime)
