"""The server's workflows, and those that only the inspector's tests need."""

from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import anyio

from open_scaffold import File, Message, Text, agent, append, assign, human, phase, step, tool, workflow
from tests.server import flows
from tests.support.flows import collect, one_phase


@dataclass
class Booking:
    day: date
    starts: datetime
    guests: list[str] = field(default_factory=lambda: ["host"])
    note: str | None = None
    extras: dict[str, int] = field(default_factory=dict)


Census = make_dataclass("Census", [(f"line{number}", str, "") for number in range(40)])


class ClockAhead:
    """The real time, until a test moves it on."""

    ahead = timedelta()

    def now(self):
        return datetime.now(UTC) + self.ahead

    async def sleep_until(self, time):
        await anyio.sleep(max(0, (time - self.now()).total_seconds()))


def asks(name, question):
    state = make_dataclass("Answered", [("answer", question.output | None, None)])
    return one_phase(state(), name=name, human=question, on_response=assign("answer"))


def charge(state):
    return {}["<b>card</b>"]


def needs_file(state):
    return Path(state["gate"]).read_text()


def attached(state):
    files = [
        File("data:text/csv;base64,YSxi", "text/csv", "sales.csv"),
        File("https://files.example/terms", "application/pdf", "terms.pdf"),
    ]
    return [Message("user", [Text("Read these."), *files])]


clerk = agent("clerk", model="fake:m", prompt=lambda _: "Refund.", tools=[tool(flows.refund)], update=assign("told"))
tellers = agent("teller", model="fake:m", prompt=lambda state, gate: gate, update=append("out"))

WORKFLOWS = [
    *flows.WORKFLOWS,
    asks("booking", human.form("Book a room", output=Booking)),
    asks("census", human.form("Fill it all in", output=Census)),
    asks("note", human.freeform("Any remarks?")),
    one_phase({"in": None}, name="untyped", flow={"start": assign("in")}),
    one_phase(name="payment", run=step("charge", run=charge)),
    one_phase(flows.gated, name="reader", run=collect(needs_file, "read"), flow={"start": assign("gate")}),
    one_phase(name="files", run=agent("filer", model="fake:m", prompt=attached)),
    one_phase(
        {"gates": [], "out": []},
        name="choir",
        run=tellers,
        for_each=lambda state: state["gates"],
        parallel=3,
        flow={"start": assign("gates")},
    ),
    one_phase(
        {"text": ""},
        name="editor",
        run=step("edit", run=lambda state: state["text"].replace("otter", "vole"), update=assign("text")),
        flow={"start": assign("text")},
    ),
    workflow(
        "mailing",
        initial_state={"names": ["ann", "bob"], "out": [], "told": ""},
        phases={
            "send": phase(run=collect(lambda _, name: name, "mail"), for_each=lambda it: it["names"], next="settle"),
            "settle": phase(run=clerk, next="check"),
            "check": phase(human=human.approval("All well?"), next="archive"),
            "archive": phase(run=step("shred", run=lambda state: None), next="done"),
            "done": phase.terminal(),
        },
    ),
]
