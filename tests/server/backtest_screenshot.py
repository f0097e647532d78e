"""Draws docs/images/backtest.png, from a backtest of a scripted model: python -m tests.server.backtest_screenshot"""

import json
import tempfile
import zlib
from pathlib import Path

import anyio

from open_scaffold import Usage, agent, assign, backtest, judge, open_runtime, phase, run, step, workflow
from open_scaffold.providers import FunctionProvider, Reply
from tests.server.browser import chromium
from tests.server.hosts import in_thread
from tests.support.needs import ROOT

# Each ticket, its true topic, and what the scripted model calls it under the old prompt and under the new.
TICKETS = [
    *[("I was charged twice this month.", "billing", "billing", "billing")] * 17,
    *[("The app closes when I open a report.", "bug", "bug", "bug")] * 14,
    *[("How do I add a teammate?", "account", "account", "account")] * 11,
    *[("The invoice page shows an error.", "bug", "billing", "bug")] * 14,
    *[("An error on my invoice: the total is too high.", "billing", "billing", "bug")] * 2,
    *[("It broke, and I want my money back.", "refund", "bug", "refund")] * 2,
]
OLD_PROMPT = "Name the ticket's topic."
NEW_PROMPT = "Name the ticket's topic. Go by what went wrong, not by the page that it names."


def model(request):
    if request.agent == "judge":
        text = json.dumps({"reason": "Scripted.", "passed": zlib.crc32(request.prompt.encode()) % 7 > 0})
    elif request.agent == "classifier":
        text = next(each for each in TICKETS if each[0] in request.prompt)[2 if request.system == OLD_PROMPT else 3]
    else:
        text = f"Thank you for writing. {request.prompt.split('.')[0]} is on it."
    tokens = Usage(300 + len(request.prompt) + len(request.system or "") // 4, len(text))
    price = {"small": 1e-6, "large": 5e-6}[request.model.rpartition(":")[2]]
    return Reply(text, usage=Usage(tokens.input_tokens, tokens.output_tokens, price * tokens.tokens))


def support(system, classifier_model):
    classifier = agent(
        "classifier", model=classifier_model, system=system, prompt=lambda it: it["ticket"], update=assign("topic")
    )
    writer = agent(
        "writer",
        model="scripted:large",
        prompt=lambda it: f"Our {it['topic']} team. Answer: {it['ticket']}",
        update=assign("reply"),
    )
    return workflow(
        "support-desk",
        initial_state={"ticket": "", "topic": "", "reply": ""},
        start=assign("ticket"),
        phases={
            "classify": phase(run=classifier, next=lambda it: "refund" if it["topic"] == "refund" else "write"),
            "refund": phase(run=step("issue refund", run=lambda it: None), next="write"),
            "write": phase(run=writer, next="done"),
            "done": phase.terminal(),
        },
    )


async def play(into):
    async with open_runtime(":memory:", providers={"scripted": FunctionProvider(model)}) as runtime:
        old = support(OLD_PROMPT, "scripted:large")
        for number, (ticket, topic, *_) in enumerate(TICKETS):
            text, id = f"{ticket} ({number})", f"ticket-{1001 + number}"
            await run(old, text, runtime=runtime, session_id=id, metadata={"topic": topic})
        scores = {
            "right topic": lambda case: case.state["topic"] == case.metadata["topic"],
            "helpful": judge("scripted:small", "The reply tells the customer what happens next."),
        }
        return await backtest(support(NEW_PROMPT, "scripted:small"), runtime=runtime, scores=scores, into=into)


def main():
    with tempfile.TemporaryDirectory() as folder:
        report = anyio.run(play, into := Path(folder) / "backtests.db")
        with in_thread(into, []) as url, chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 800}, device_scale_factor=1.5)
            page.goto(f"{url}/#/backtests/{report.id}")
            page.get_by_text("Trials, worst first").wait_for()
            page.get_by_role("link", name="Backtests").wait_for()
            page.get_by_text("Show older").wait_for()
            page.screenshot(path=ROOT / "docs" / "images" / "backtest.png", animations="disabled")


if __name__ == "__main__":
    main()
