"""Backtest a shorter prompt for the classifier, on the local model that `make model` serves.

python -m open_scaffold_examples.support_desk.try_prompt

It keeps the baselines in ./tickets.db, so a second run pays only for the new prompt. A model wrote and labelled the
tickets.
"""

import csv
import sys
from pathlib import Path

import anyio

from open_scaffold import (
    BacktestReport,
    Case,
    Runtime,
    ScaffoldError,
    agent,
    append,
    backtest,
    open_runtime,
    phase,
    run,
    workflow,
)
from open_scaffold_examples.support_desk import RECORDED_MODEL, Desk, Label, Ticket, desk, take_tickets
from open_scaffold_examples.support_desk.record import Greedy

LABELLED = list(csv.DictReader((Path(__file__).parent / "model_labelled_tickets.csv").read_text().splitlines()))

# The change to try: definitions of the topics, in place of the six examples.
instructed = agent(
    "classifier",
    model=RECORDED_MODEL,
    state=Desk,
    system=(
        "Label the support ticket. Its topic is billing for charges, invoices and refunds; bug when the software "
        "misbehaves; shipping for parcels and delivery; feature request when it asks for something new. "
        "Its priority is high only if it says it is urgent, and otherwise low."
    ),
    prompt=lambda desk, ticket: ticket.text,
    output=Label,
    update=append("labels"),
)

# The baselines end where the backtest will cut them, so that no reply is drafted for nothing.
sorting_only = workflow(
    desk.name,
    initial_state=Desk([]),
    input=list[Ticket],
    start=take_tickets,
    phases={"classify": desk.phases["classify"], "draft": phase.terminal()},
)

new_desk = workflow(
    desk.name,
    initial_state=Desk([]),
    input=list[Ticket],
    start=take_tickets,
    phases={**desk.phases, "classify": phase(run=instructed, for_each=lambda desk: desk.tickets, next="draft")},
)


def right_topic(case: Case) -> bool:
    return [label.topic for label in case.state.labels] == [case.metadata["topic"]]


def right_priority(case: Case) -> bool:
    return [label.priority for label in case.state.labels] == [case.metadata["priority"]]


async def compare(rows: list[dict[str, str]], runtime: Runtime) -> BacktestReport:
    for number, row in enumerate(rows, 1):
        ticket, labels = Ticket(f"T-{number}", row["text"]), {"topic": row["topic"], "priority": row["priority"]}
        await run(sorting_only, [ticket], session_id=ticket.id, metadata=labels, runtime=runtime)
    scores = {"topic": right_topic, "priority": right_priority}
    return await backtest(new_desk, runtime=runtime, until="draft", scores=scores, concurrency=1)


async def main() -> None:
    async with Greedy() as model, open_runtime("tickets.db", providers={"openai": model}) as runtime:
        report = await compare(LABELLED, runtime)
    for name, score in report.scores.items():
        interval = f"{score.low:+.2f} to {score.high:+.2f}"
        print(f"{name:9} {score.before:7.2f} -> {score.after:7.2f}   {interval}   {score.verdict}")
    print("See each ticket with:  scaffold serve --database backtests.db")


if __name__ == "__main__":
    try:
        anyio.run(main)
    except ScaffoldError as error:
        sys.exit(error.message)
