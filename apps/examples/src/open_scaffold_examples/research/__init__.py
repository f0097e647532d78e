"""Research under a budget: a planner, researchers side by side, an outline that a person edits, and a critic loop.

    python -m open_scaffold_examples.research
    scaffold run open_scaffold_examples.research --input "tidal power"

A script plays the model, so no key is needed, and one researcher fails on purpose.
`scaffold run ... --model openai:gpt-6.1-terra` uses a real model.
"""

from dataclasses import dataclass, field
from typing import Any

from open_scaffold import Budget, Price, ScaffoldError, agent, append, assign, human, phase, subflow, workflow
from open_scaffold.providers import FunctionProvider
from open_scaffold_examples.research.script import reply

MODEL = "script:researcher"
MAX_DRAFTS = 3


@dataclass
class Inquiry:
    question: str = ""
    answer: str = ""


inquiry = workflow(
    "inquiry",
    initial_state=Inquiry(),
    start=assign("question"),
    agent=agent(
        "researcher",
        state=Inquiry,
        model=MODEL,
        system="Answer in two sentences, and say what you are unsure of.",
        prompt=lambda inquiry: inquiry.question,
        update=assign("answer"),
    ),
)


@dataclass
class Outline:
    title: str = ""
    sections: list[str] = field(default_factory=list)


@dataclass
class Review:
    good: bool = False
    advice: str = ""


@dataclass
class Report:
    topic: str = "tidal power"
    questions: list[str] = field(default_factory=list)
    findings: list[Inquiry] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    outline: Outline = field(default_factory=Outline)
    text: str = ""
    reviews: list[Review] = field(default_factory=list)


def notes(report: Report) -> str:
    found = [f"- {each.question} {each.answer}" for each in report.findings]
    return "\n".join([f"Topic: {report.topic}", "Findings:", *found, *(f"Unanswered: {gap}" for gap in report.gaps)])


def brief(report: Report) -> str:
    lines = [notes(report), f"Title: {report.outline.title}", *(f"Section: {s}" for s in report.outline.sections)]
    if report.reviews:
        lines += [f"Your last draft:\n{report.text}", f"Advice: {report.reviews[-1].advice}"]
    return "\n".join(lines)


def note_gap(error: ScaffoldError, report: Report, question: str) -> None:
    report.gaps.append(f"{question} ({error.code})")


def after_review(report: Report) -> str:
    return "done" if report.reviews[-1].good or len(report.reviews) >= MAX_DRAFTS else "write"


planner = agent(
    "planner",
    state=Report,
    model=MODEL,
    system="List four questions that a short report on this topic must answer.",
    prompt=lambda report: report.topic,
    output=list[str],
    update=assign("questions"),
)
outliner = agent(
    "outliner",
    state=Report,
    model=MODEL,
    system="Outline a short report from these notes.",
    prompt=notes,
    output=Outline,
    update=assign("outline"),
)
writer = agent(
    "writer",
    state=Report,
    model=MODEL,
    system="Write the report in Markdown, with this title and these sections.",
    prompt=brief,
    update=assign("text"),
)
critic = agent(
    "critic",
    state=Report,
    model=MODEL,
    system="Is the draft true to the findings, and open about what is unanswered? If not, give advice.",
    prompt=lambda report: f"{notes(report)}\nDraft:\n{report.text}",
    output=Review,
    update=append("reviews"),
)

research = workflow(
    "research",
    initial_state=Report(),
    start=assign("topic"),
    budget=Budget(usd=0.25),
    phases={
        "plan": phase(run=planner, next="research"),
        "research": phase(
            run=subflow(inquiry, input=lambda report, question: question, update=append("findings")),
            for_each=lambda report: report.questions,
            parallel=4,
            on_item_error=note_gap,
            next="outline",
        ),
        "outline": phase(
            run=outliner,
            human=human.form("Edit the outline.", output=Outline, initial=lambda report: report.outline),
            on_response=assign("outline"),
            next="write",
        ),
        "write": phase(run=writer, next="review"),
        "review": phase(run=critic, next=after_review),
        "done": phase.terminal(),
    },
)

runtime_options: dict[str, Any] = {
    "providers": {"script": FunctionProvider(reply)},
    "prices": {MODEL: Price(input=3, output=15)},
}
