"""A support chat whose model obeys the user's words, and a server for it that can be killed."""

import sys
from collections import Counter
from functools import partial
from pathlib import Path

import anyio

from open_scaffold import ProviderError, Retry, StreamChunk, agent, chat, context, handoff, human, tool
from open_scaffold.providers import FunctionProvider, Reply, ToolCall
from open_scaffold_server import serve

attempts = Counter()


async def model(request):
    last = request.messages[-1]
    word, _, rest = last.text.partition(" ")
    attempts[last.text] += 1
    if word == "use":
        calls = [
            ToolCall(name, {"order": "A1"} if name in ("look_up", "refund") else {}, name) for name in rest.split()
        ]
        yield Reply(tool_calls=calls)
    elif word == "think":
        yield StreamChunk("thinking", "Hmm.")
        yield "Yes."
    elif word == "count":
        yield f"Reply {attempts[last.text]}."
    elif word == "fail":
        raise ProviderError("REFUSED")
    elif word in ("wait", "falter"):  # Both go on once the file that is named exists.
        first = not Path(rest).exists()
        yield "One, " if first else "Again: one, "
        while not Path(rest).exists():
            await anyio.sleep(0.01)
        if first and word == "falter":
            raise ProviderError("NETWORK", retryable=True)
        yield "two."
    else:
        yield f"{request.agent}: {last.text}"


async def look_up(order: str):
    return {"order": order, "total": 12}


async def refund(order: str):
    return f"Refunded {order}."


async def broken():
    raise ValueError("No such shelf.")


async def stuck():
    await anyio.sleep_forever()


async def confirm():
    return f"Sure: {await context().ask(human.approval('Really?'))}"


async def interview():
    return await context().ask(human.freeform("Your name?"))


TOOLS = [look_up, tool(refund, approval=True), broken, stuck, confirm, interview, handoff("billing")]
triage = agent("triage", model="fake:m", tools=TOOLS, retry=Retry(backoff=0.01))
support = chat("support", [triage, agent("billing", model="fake:m")])
PROVIDERS = {"fake": FunctionProvider(model)}

if __name__ == "__main__":
    settings = {"database": sys.argv[1], "port": int(sys.argv[2]), "token": "", "providers": PROVIDERS}
    anyio.run(partial(serve, [support], on_ready=partial(print, flush=True), **settings))
