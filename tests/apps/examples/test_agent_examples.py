import json
import subprocess
import sys

import pytest

from open_scaffold import Approve, Deny, ProviderError, open_runtime, resume, run
from open_scaffold.providers import FunctionProvider
from open_scaffold_examples import refund_chat as shop
from open_scaffold_examples import research as study


@pytest.fixture(autouse=True)
def no_refunds_yet():
    shop.refunds.clear()


def python(*arguments, cwd, status=0):
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("decision", "paid", "said"),
    [
        (True, [("A100", 240)], "Refunded $240.00"),
        (Approve(arguments={"amount": 100}), [("A100", 100)], "Refunded $100.00"),
        (Approve(arguments={"amount": 999}), [], "$240.00 left to refund"),
        (Deny("Out of warranty."), [], "Out of warranty."),
    ],
)
async def test_the_manager_decides_a_large_refund(decision, paid, said):
    async with open_runtime(":memory:", **shop.runtime_options) as runtime:
        (question,) = (await run(shop.refund_chat, "Refund A100.", runtime=runtime, session_id="s")).pending
        assert (question.data["arguments"]["amount"], shop.refunds) == (240, {})
        await runtime.sessions.respond("s", decision)
        result = await resume(shop.refund_chat, "s", runtime=runtime)
    assert list(shop.refunds.values()) == paid
    assert said in result.state.messages[-1].text


async def test_the_chat_answers_each_message():
    replies = []
    async with open_runtime(":memory:", **shop.runtime_options) as runtime:
        result = await run(shop.refund_chat, "Hello", runtime=runtime, session_id="s")
        for line in ("Refund Z9.", "a101, please", "A101 again", " Bye"):
            replies.append(result.state.messages[-1].text)
            await runtime.sessions.send("s", line)
            result = await resume(shop.refund_chat, "s", runtime=runtime)
    for reply, expected in zip(replies, ["Which order", "no order Z9", "Refunded $12.00", "in full"], strict=True):
        assert expected in reply
    assert result.status == "waiting"


async def test_research_outlives_a_failed_researcher_and_follows_the_edited_outline(caplog):
    class Editor:
        def input_requested(self, request):
            return {**request.data, "sections": ["Mine"]}

    async with open_runtime(":memory:", **study.runtime_options) as runtime:
        result = await run(study.research, "bees", runtime=runtime, observer=Editor())
        children = await runtime.sessions.list(parent=result.session_id)
    report = result.state
    assert sorted(child.status for child in children) == ["completed", "completed", "completed", "failed"]
    assert (len(report.findings), report.gaps) == (3, ["What will bees be like in 2100? (REFUSED)"])
    assert [review.good for review in report.reviews] == [False, True]
    assert [line for line in report.text.splitlines() if line.startswith("##")] == ["## Mine", "## Open questions"]
    assert 0 < result.usage.usd < 0.25
    (warning,) = (each for each in caplog.records if each.name == "open_scaffold")
    assert "would not guess" in warning.message and not warning.exc_info


async def test_research_keeps_its_findings_when_the_supervisor_fails():
    def model(request):
        if request.messages[-1].role == "tool":
            raise ProviderError("AUTH_FAILED")
        return study.reply(request)

    options = {**study.runtime_options, "providers": {"script": FunctionProvider(model)}}
    async with open_runtime(":memory:", **options) as runtime:
        report = (await run(study.research, "bees", runtime=runtime)).state
    assert (len(report.findings), report.gaps) == (3, ["What will bees be like in 2100? (AUTH_FAILED)"])


@pytest.mark.parametrize(
    ("name", "shown"),
    [("refund_chat", ["Refunded $180.00", "Refunded $12.00"]), ("research", ["Stopped:", "## Risks", "2 drafts"])],
)
def test_python_m(name, shown, tmp_path):
    printed = python(f"open_scaffold_examples.{name}", cwd=tmp_path)
    assert [each for each in shown if each not in printed] == []


@pytest.mark.parametrize(("name", "question"), [("refund_chat", "approval"), ("research", "form")])
def test_scaffold_run_reaches_the_first_question(name, question, tmp_path):
    target = f"open_scaffold_examples.{name}"
    printed = python("open_scaffold_cli", "run", target, "--input", "A100", "--json", cwd=tmp_path, status=3)
    assert [each["type"] for each in json.loads(printed)["pending"]] == [question]
