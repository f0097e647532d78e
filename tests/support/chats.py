"""A chat for the command line and the inspector to show."""

import anyio

from open_scaffold import ProviderError, agent, chat, handoff, tool
from open_scaffold.providers import FunctionProvider, Reply, ToolCall


async def model(request):
    """Obeys "use TOOL", fails on "fail", stalls on "ramble", and otherwise echoes."""
    last = request.messages[-1]
    if last.role == "user" and last.text.startswith("use "):
        yield Reply(tool_calls=[ToolCall(last.text.split()[1], {})])
    elif last.text == "fail":
        raise ProviderError("REFUSED")
    elif last.text == "ramble":
        yield "Well, now"
        await anyio.sleep_forever()
    else:
        yield f"Heard: {last.text}"


@tool(approval=True)
async def pay():
    return "paid"


support = chat(
    "support",
    [agent("triage", model="fake:m", tools=[handoff("billing")]), agent("billing", model="fake:m", tools=[pay])],
)
runtime_options = {"providers": {"fake": FunctionProvider(model)}}
