"""What the AG-UI tests talk to. As a program, it is a server that can be killed."""

import sys
from collections import Counter
from functools import partial
from pathlib import Path

import anyio

from open_scaffold import (
    ProviderError,
    Rejected,
    Retry,
    StreamChunk,
    agent,
    append,
    assign,
    chat,
    handoff,
    human,
    phase,
    subflow,
    tool,
    workflow,
)
from open_scaffold.providers import FunctionProvider, Reply, ToolCall
from open_scaffold_server import serve

asked = Counter()


async def model(request):
    last = request.messages[-1]
    asked[last.text] += 1
    word, _, rest = last.text.partition(" ")
    if word == "use":
        yield Reply(tool_calls=[ToolCall(rest, {})])
    elif word == "think":
        yield StreamChunk("thinking", "Hmm.")
        yield "Yes."
    elif word == "flaky":
        yield StreamChunk("thinking", f"Try {asked[last.text]}.")
        yield "Once"
        if asked[last.text] == 1:
            await anyio.sleep(0.1)
            raise ProviderError("NETWORK", retryable=True)
        yield " only."
    elif word == "await":
        yield "Well,"
        while not await anyio.Path(rest).exists():
            await anyio.sleep(0.02)
        yield " done."
    elif word == "count":
        yield str(asked[last.text])
    elif word == "echo":
        yield repr((request.system, [(each.role, each.content) for each in request.messages]))
    elif word == "fail":
        raise ProviderError("REFUSED")
    else:
        yield f"{request.agent}: {last.text}"


async def look():
    return "found"


async def pay():
    return "paid"


def no_blunder(output):
    if output.endswith("blunder"):
        raise Rejected("Try again.")


tools = [look, tool(pay, approval=True), handoff("billing")]
triage = agent("triage", model="fake:m", tools=tools, retry=Retry(backoff=0.01))
writer = agent(
    "writer", model="fake:m", prompt=lambda state: state["topic"], update=append("notes"), retry=Retry(backoff=0.01)
)
WORKFLOWS = [
    chat("support", [triage, agent("billing", model="fake:m")]),
    workflow(
        "essay",
        initial_state={"topic": "", "notes": []},
        start=assign("topic"),
        phases={
            "write": phase(run=writer, next="review"),
            "review": phase(human=human.choice("Tone?", ["warm", "dry"]), on_response=append("notes"), next="done"),
            "done": phase.terminal(),
        },
    ),
]
inner = subflow(WORKFLOWS[-1], input=lambda state: "flaky below")
WORKFLOWS += [
    workflow("outer", initial_state={}, phases={"run": phase(run=inner, next="done"), "done": phase.terminal()}),
    chat("checked", agent("careful", model="fake:m", check=no_blunder)),
]
SETTINGS = {"providers": {"fake": FunctionProvider(model)}, "identify": lambda request: request.headers.get("x-user")}

if __name__ == "__main__":
    place = {"database": Path(sys.argv[1]), "port": int(sys.argv[2]), "token": ""}
    anyio.run(partial(serve, WORKFLOWS, on_ready=partial(print, flush=True), **place, **SETTINGS))
