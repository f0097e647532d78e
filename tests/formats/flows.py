"""The code that the stored samples ran. Its names and prompts are part of them, so they must not change."""

from dataclasses import dataclass, field
from datetime import date

from open_scaffold import agent, append, assign, human, phase, step, subflow, tool, workflow


@dataclass
class Stop:
    town: str
    on: date


@dataclass
class Trip:
    stops: list[Stop] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    approved: bool = False


def book(town: str) -> str:
    """Book a room."""
    return f"Booked in {town}"


booking = workflow(
    "booking",
    initial_state={"town": "", "note": ""},
    start=assign("town"),
    agent=agent(
        "clerk",
        model="sample:1",
        prompt=lambda state: f"Book a room in {state['town']}.",
        tools=[tool(book, approval=True)],
        update=assign("note"),
    ),
)


def trip(weather):
    """`weather(state, stop)` is the work that the samples fail in."""
    planner = agent("planner", model="sample:1", prompt="Plan two stops.", output=list[Stop], update=assign("stops"))
    stay = subflow(booking, input=lambda t: t.stops[0].town, update=lambda child, t: t.notes.append(child["note"]))
    forecast = step("weather", run=weather, update=append("notes"))
    return workflow(
        "trip",
        initial_state=Trip(),
        phases={
            "plan": phase(run=planner, next="weather"),
            "weather": phase(run=forecast, for_each=lambda t: t.stops, next="review"),
            "review": phase(human=human.approval("Go?"), on_response=assign("approved"), next="book"),
            "book": phase(run=stay, next="done"),
            "done": phase.terminal(),
        },
    )
