"""A small support desk, and a model for it that keeps what it was asked."""

from open_scaffold import Usage, agent, assign, human, phase, step, workflow
from open_scaffold.providers import Reply, ToolCall

USAGE = Usage(input_tokens=10, output_tokens=5, usd=0.01)


class Model:
    def __init__(self):
        self.asked = []

    def __call__(self, request):
        self.asked.append(request.agent)
        last = request.messages[-1]
        if request.agent != "payer":
            return Reply(last.text.upper(), usage=USAGE)
        if last.role == "tool":
            return Reply("Paid.", usage=USAGE)
        return Reply(tool_calls=[ToolCall("refund", {"amount": len(last.text)})], usage=USAGE)


def desk(ledger, *, sort="Sort", pay="Pay", write="Write"):
    """It sorts a ticket, refunds, asks a person, writes and sends. Every effect goes to `ledger`."""

    async def refund(amount: int) -> str:
        ledger.append(("refund", amount))
        return "ok"

    async def send(state):
        ledger.append(("send", state["reply"]))

    def asking(name, verb, field, **more):
        return agent(name, model="fake:m", prompt=lambda s: f"{verb} {s['ticket']}", update=assign(field), **more)

    return workflow(
        "desk",
        initial_state={"ticket": "", "topic": "", "paid": "", "reply": "", "approved": False},
        start=lambda input, draft: draft.update(ticket=input),
        phases={
            "sort": phase(run=asking("sorter", sort, "topic"), next="pay"),
            "pay": phase(run=asking("payer", pay, "paid", tools=[refund]), next="review"),
            "review": phase(human=human.approval("Reply?"), on_response=assign("approved"), next="write"),
            "write": phase(run=asking("writer", write, "reply"), next="send"),
            "send": phase(run=step("send", run=send), next="done"),
            "done": phase.terminal(),
        },
    )
