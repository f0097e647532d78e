"""One agent that meets everything: a sub-agent, a summary, a fallback in mid-stream and a rejection."""

from open_scaffold import Compact, ProviderError, Rejected, Usage, agent, assign, tool, workflow
from open_scaffold.providers import FunctionProvider, Reply, ToolCall


def is_sure(text):
    if "Perhaps" in text:
        raise Rejected("Do not guess.")


async def model(request):
    last = request.messages[-1]
    if request.model == "fake:brief":
        yield "They asked about tides."
    elif request.agent == "lead" and len(request.messages) == 1:
        yield Reply(tool_calls=[ToolCall("scout", {"input": "When is high tide?"})])
        return
    elif request.model == "fake:first":
        yield "Half a thou"
        raise ProviderError("NETWORK", "The line dropped.")
    elif "rejected" in last.text:
        yield "At noon." if request.agent == "scout" else "Sail at noon."
    else:
        yield "Perhaps at six."
    yield Reply(usage=Usage(100, 10))


MODELS = ["fake:first", "fake:second"]
scout = agent("scout", model=MODELS, check=is_sure)
lead = agent(
    "lead",
    model=MODELS,
    prompt="When do we sail? " + "Mind the tide. " * 150,
    tools=[tool(scout)],
    check=is_sure,
    compact=Compact(tokens=500, model="fake:brief", keep=2),
    update=assign("answer"),
)
voyage = workflow("voyage", initial_state={"answer": ""}, agent=lead)
runtime_options = {"providers": {"fake": FunctionProvider(model)}}
