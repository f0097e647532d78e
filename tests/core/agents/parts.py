"""What the tests of agents, tools and children share."""

import anyio

from open_scaffold import agent, append
from open_scaffold.providers import Reply, ToolCall
from tests.support.flows import one_phase
from tests.support.model_caller import LeapingClock


class Script:
    """A model that makes these turns of tool calls, and then says "Done". It goes by the request alone."""

    def __init__(self, *turns, usage=None):
        self.turns = [[turn] if isinstance(turn, ToolCall) else turn for turn in turns]
        self.usage = usage
        self.requests = []

    async def __call__(self, request):
        self.requests.append(request)
        turn = sum(message.role == "assistant" for message in request.messages)
        if turn < len(self.turns):
            return Reply(tool_calls=self.turns[turn], usage=self.usage)
        return Reply("Done", usage=self.usage)

    @property
    def results(self):
        """The tool messages of the last request."""
        return [message for message in self.requests[-1].messages if message.role == "tool"]

    @property
    def told(self):
        return [message.content for message in self.results]


def call(tool, /, **arguments):
    return ToolCall(tool, arguments)


def helper(*tools, name="helper", **settings):
    return agent(name, **{"model": "fake:m", "prompt": "Go.", "tools": tools, "update": append("out"), **settings})


def using(*tools, flow=None, **settings):
    return one_phase(run=helper(*tools, **settings), flow=flow)


class SkippingClock(LeapingClock):
    """Also keeps how long each sleep was."""

    def __init__(self):
        super().__init__()
        self.waits = []

    async def sleep_until(self, when):
        before = self.time
        await super().sleep_until(when)
        if when > before:
            self.waits.append((when - before).total_seconds())


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.005)
