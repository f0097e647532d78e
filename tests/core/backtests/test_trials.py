"""What a trial gets for each thing that it reaches."""

import pytest

from open_scaffold import agent, backtest, chat, context, durable, resume, run
from tests.core.backtests.desk import Model, desk
from tests.core.durability.parts import reaches
from tests.support.flows import one_phase, scripted


@pytest.fixture
def model():
    return Model()


@pytest.fixture
async def runtime(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with scripted(model) as opened:
        await run(desk([]), "late", runtime=opened, session_id="s")
        await opened.sessions.respond("s", True)
        await resume(desk([]), "s", runtime=opened)
        model.asked.clear()
        yield opened


@pytest.mark.parametrize(
    ("change", "options", "outcome", "asked", "effects"),
    [
        ({}, {}, "same", [], []),
        ({}, {"resample": ["sorter"]}, "changed", ["sorter"], []),
        ({"write": "Pen"}, {}, "blocked", ["writer"], []),
        ({"write": "Pen"}, {"until": "send"}, "changed", ["writer"], []),
        ({"write": "Pen"}, {"until": "write"}, "same", [], []),
        ({"write": "Pen"}, {"reuse": ["send"]}, "changed", ["writer"], []),
        ({"write": "Pen"}, {"allow": ["send"]}, "changed", ["writer"], [("send", "PEN LATE")]),
        ({"write": "Pen"}, {"stand_ins": {"send": lambda state: None}}, "changed", ["writer"], []),
        ({"write": "Pen"}, {"plan": True}, "changed", [], []),
        ({"pay": "Repay"}, {}, "blocked", ["payer"], []),
        ({"sort": "File"}, {}, "unanswered", ["sorter"], []),
        ({"sort": "File"}, {"answers": "reuse", "reuse": ["send"]}, "changed", ["sorter"], []),
    ],
)
async def test_only_what_differs_is_paid_for_and_nothing_runs_without_leave(
    runtime, model, change, options, outcome, asked, effects
):
    ledger = []
    (trial,) = (await backtest(desk(ledger, **change), runtime=runtime, **options)).trials
    assert (trial.outcome, model.asked, ledger) == (outcome, asked, effects), trial.reason


async def test_a_blocked_trial_says_what_it_would_have_done(runtime):
    (trial,) = (await backtest(desk([], pay="Repay"), runtime=runtime)).trials
    assert trial.reason == "would call refund(amount=10); it called refund(amount=8)"


async def test_a_reused_reply_counts_at_its_logged_cost_but_is_not_spent(runtime):
    scores = {"penned": lambda case: case.state["reply"].startswith("PEN")}
    report = await backtest(desk([], write="Pen"), runtime=runtime, until="send", scores=scores)
    assert report.trials[0].scores == {"penned": 1, "cost": pytest.approx(0.04), "tokens": 60}
    assert (report.spent.tokens, report.scores["penned"].verdict) == (15, "unclear")


async def test_a_durable_function_s_calls_and_children_are_judged_one_by_one(runtime, model):
    ledger = []

    def function(ending):
        async def pay(amount: int):
            ledger.append(amount)

        writer = agent("writer", model="fake:m")
        child = one_phase(name="child", run=agent("helper", model="fake:m", prompt="Help."))

        @durable(name="function")
        async def body(text: str) -> str:
            await context().call(pay, 3)
            await context().run(child)
            return await context().run(writer, text + ending)

        return body

    await run(function("."), "a", runtime=runtime)
    model.asked.clear()
    outcomes = [(await backtest(function(ending), runtime=runtime)).trials[0].outcome for ending in ".!"]
    assert (outcomes, model.asked, ledger) == (["same", "changed"], ["writer"], [3])


async def test_a_chat_gets_its_messages_again(runtime, model):
    flow = chat("talk", agent("host", model="fake:m"))
    async with runtime.worker([flow]):
        for text in ("one", "two"):
            await runtime.sessions.send("c", text, workflow="talk")
            await reaches(runtime, "c", "waiting")
    model.asked.clear()
    assert ((await backtest(flow, runtime=runtime)).trials[0].outcome, model.asked) == ("same", [])
    (trial,) = (await backtest(flow, runtime=runtime, model="fake:other")).trials
    assert (trial.outcome, model.asked) == ("changed", ["host", "host"])


async def test_a_chat_that_was_run_with_an_input_gets_it_once(runtime, model):
    flow = chat("talk", agent("host", model="fake:m"))
    await run(flow, "hello", runtime=runtime)
    model.asked.clear()
    assert ((await backtest(flow, runtime=runtime)).trials[0].outcome, model.asked) == ("same", [])
    await backtest(flow, runtime=runtime, model="fake:other")
    assert model.asked == ["host"]


async def test_a_call_that_a_new_check_makes_can_be_allowed(runtime):
    looked_up = []

    async def look_up(text: str):
        looked_up.append(text)

    async def check(output):
        await context().call(look_up, output)

    old, new = (one_phase(run=agent("host", model="fake:m", prompt="Go.", check=each)) for each in (None, check))
    await run(old, runtime=runtime)
    assert ((await backtest(new, runtime=runtime)).trials[0].outcome, looked_up) == ("blocked", [])
    await backtest(new, runtime=runtime, allow=["look_up"])
    assert looked_up == ["GO."]
