"""A support desk: sort tickets side by side, draft a reply to the most urgent, and ask before sending it.

scaffold demo
scaffold run open_scaffold_examples.support_desk:desk --model PREFIX:NAME --input-file tickets.yaml
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from open_scaffold import Message, agent, append, assign, context, human, phase, step, workflow

RECORDED_MODEL = "openai:smollm2-360m"
RECORDINGS = Path(__file__).parent / "recordings"


@dataclass
class Ticket:
    id: str
    text: str


@dataclass
class Label:
    topic: Literal["billing", "bug", "shipping", "feature request"]
    priority: Literal["low", "high"]


@dataclass
class Desk:
    tickets: list[Ticket]
    labels: list[Label] = field(default_factory=list)
    drafts: list[str] = field(default_factory=list)
    approved: bool = False
    outcome: str = ""


TICKETS = [
    Ticket("T-1", "It would be nice if you added a dark mode some day."),
    Ticket("T-2", "Urgent! I was charged twice on my invoice and need a refund."),
    Ticket("T-3", "The settings page shows an error now and then. No hurry."),
    Ticket("T-4", "Do you ship to Portugal, and with which carrier?"),
]

# A very small model follows examples far better than it follows instructions.
EXAMPLE_LABELS = {
    "Search shows an error sometimes. It can wait.": Label("bug", "low"),
    "Urgent! My invoice is wrong and I was overcharged.": Label("billing", "high"),
    "Please add an export button, that would be nice.": Label("feature request", "low"),
    "Urgent! My parcel is lost.": Label("shipping", "high"),
    "Do you deliver to Norway?": Label("shipping", "low"),
    "A small typo shows on the help page. No hurry.": Label("bug", "low"),
}
EXAMPLE_TICKET = "My order arrived broken. I need a replacement this week!"
FULL_REPLY = (
    "I am sorry that your order arrived broken. I have asked our team to send you a replacement right away. "
    "We will email you as soon as it is done. Thank you for your patience."
)
SHORT_REPLY = "So sorry about the broken order! We will send your replacement today."


def take_tickets(tickets: list[Ticket] | None, desk: Desk) -> None:
    if tickets is not None:
        desk.tickets = tickets


def most_urgent(desk: Desk) -> Ticket:
    urgent = (ticket for ticket, label in zip(desk.tickets, desk.labels, strict=True) if label.priority == "high")
    return next(urgent, desk.tickets[0])


def sorting_prompt(desk: Desk, ticket: Ticket) -> list[Message]:
    messages = []
    for text, label in EXAMPLE_LABELS.items():
        messages += [Message("user", text), Message("assistant", json.dumps(asdict(label)))]
    return [*messages, Message("user", ticket.text)]


def writing_prompt(desk: Desk) -> list[Message]:
    example = SHORT_REPLY if desk.drafts else FULL_REPLY
    return [Message("user", EXAMPLE_TICKET), Message("assistant", example), Message("user", most_urgent(desk).text)]


def writing_rules(desk: Desk) -> str:
    length = "Your last reply was refused as too long. Use two short sentences." if desk.drafts else "Be friendly."
    return f"You work at a support desk. Apologize, and tell the customer what you will do. {length}"


def send(desk: Desk) -> str:
    """A real desk would call its mail service here, with `context().key` as the idempotency key."""
    context().emit("reply:sent", {"ticket": most_urgent(desk).id})
    return f"Replied to {most_urgent(desk).id}."


def hand_over(desk: Desk) -> str:
    return f"Left {most_urgent(desk).id} to a person."


def after_review(desk: Desk) -> str:
    return "send" if desk.approved else "draft" if len(desk.drafts) < 2 else "hand over"


classifier = agent(
    "classifier",
    model=RECORDED_MODEL,
    state=Desk,
    system="Label each support ticket with its topic. Its priority is high only if it says it is urgent.",
    prompt=sorting_prompt,
    output=Label,
    update=append("labels"),
)

writer = agent(
    "writer",
    model=RECORDED_MODEL,
    state=Desk,
    system=writing_rules,
    prompt=writing_prompt,
    update=append("drafts"),
)

sender = step("sender", state=Desk, run=send, update=assign("outcome"))
clerk = step("clerk", state=Desk, run=hand_over, update=assign("outcome"))

desk = workflow(
    "support-desk",
    initial_state=Desk(TICKETS),
    input=Annotated[list[Ticket], Meta(min_length=1)] | None,
    start=take_tickets,
    phases={
        "classify": phase(run=classifier, for_each=lambda desk: desk.tickets, parallel=4, next="draft"),
        "draft": phase(run=writer, next="review"),
        "review": phase(
            human=human.approval(lambda desk: f"Send this reply to {most_urgent(desk).id}?\n{most_urgent(desk).text}"),
            on_response=assign("approved"),
            next=after_review,
        ),
        "send": phase(run=sender, next="done"),
        "hand over": phase(run=clerk, next="done"),
        "done": phase.terminal(),
    },
)
