"""Research under a budget: a supervisor starts researchers as tools, a person edits the outline, and a critic reviews.

    python -m open_scaffold_examples.research
    scaffold run open_scaffold_examples.research --input "tidal power"

A script plays the model, so no key is needed, and one researcher fails on purpose.
`scaffold run ... --model openai:gpt-6.1-terra` uses a real model.
"""

from dataclasses import dataclass, field
from typing import Any

from open_scaffold import (
    Budget,
    Price,
    Rejected,
    ScaffoldError,
    agent,
    append,
    assign,
    context,
    human,
    phase,
    tool,
    workflow,
)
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


def assignment(report: Report) -> str:
    return "\n".join([f"Topic: {report.topic}", *(f"Question: {question}" for question in report.questions)])


def has_findings(gaps: list[str]) -> None:
    if not context().state.findings:
        raise Rejected("Nothing has been found yet. Ask a researcher first.")


def make_do(error: ScaffoldError, report: Report) -> str:
    """If the supervisor fails, the report is written from what its researchers had found."""
    answered = {finding.question for finding in report.findings}
    for question in report.questions:
        if question not in answered:
            note_gap(error, report, question)
    return "outline"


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
# Each call is a child session. It shares the budget, and its failure is an error that the supervisor is told of.
ask_researcher = tool(
    inquiry,
    name="ask_researcher",
    description="Start a researcher on one question. Several can work at once.",
    update=append("findings"),
)
supervisor = agent(
    "supervisor",
    state=Report,
    model=MODEL,
    system="Have researchers answer these questions, and follow up where an answer is thin. "
    "Then list the questions that are still unanswered, each with the reason.",
    prompt=assignment,
    tools=[ask_researcher],
    max_turns=5,
    output=list[str],
    check=has_findings,
    update=assign("gaps"),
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
        "research": phase(run=supervisor, on_error=make_do, next="outline"),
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
