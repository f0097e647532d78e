"""Scores and judges, and what the report makes of trials that fail or cannot be scored."""

import pytest

from open_scaffold import Budget, ProviderError, Usage, agent, assign, backtest, judge, resume, run
from open_scaffold.providers import Reply
from tests.core.backtests.desk import USAGE, Model, desk
from tests.support.flows import one_phase, scripted

TICKETS = 8
KIND = {"kind": judge("fake:judge", "The reply says please.")}


def replying(verb):
    work = agent("writer", model="fake:m", prompt=lambda state: f"{verb} {state['ticket']}", update=assign("reply"))
    return one_phase({"ticket": "", "reply": ""}, run=work, flow={"start": assign("ticket")})


@pytest.fixture
def judged():
    return []


@pytest.fixture
async def runtime(judged, tmp_path, monkeypatch):
    def model(request):
        if request.model == "fake:down" or request.prompt.startswith("Crash"):
            raise ProviderError("BAD_REQUEST", "No.", retryable=False)
        if request.agent != "judge":
            return Reply(request.prompt, usage=Usage(10, 5) if request.model == "fake:unpriced" else USAGE)
        judged.append(request)
        return Reply({"reason": "I read it.", "passed": "Please" in request.prompt}, usage=USAGE)

    monkeypatch.chdir(tmp_path)
    async with scripted(model) as opened:
        for number in range(TICKETS):
            await run(replying("Wait"), str(number), runtime=opened)
        yield opened


async def test_a_judge_is_called_model_judged_and_is_paid_once_for_equal_runs(runtime, judged):
    report = await backtest(replying("Please"), runtime=runtime, scores=KIND | {"any": lambda case: 1}, repeat=2)
    kind = report.scores["kind"]
    assert (kind.before, kind.after, kind.verdict, kind.sessions) == (0, 1, "better", TICKETS)
    assert [name for name, each in report.scores.items() if each.model_judged] == ["kind"]
    assert len(judged) == 2 * TICKETS
    assert "The reply says please." in judged[0].system
    assert report.spent.tokens == 4 * TICKETS * USAGE.tokens


async def test_a_judge_that_gives_no_verdict_says_what_would_help(runtime):
    down = await backtest(replying("Wait"), runtime=runtime, scores={"kind": judge("fake:down", "Kind?")})
    assert down.scores["kind"].unscored == {"a judge whose model answers": TICKETS}
    assert "Judge 'kind' gave no verdict" in down.trials[0].reason
    broke = await backtest(replying("Wait"), runtime=runtime, scores=KIND, budget=Budget(tokens=3 * USAGE.tokens))
    assert (broke.scores["kind"].sessions, broke.scores["kind"].unscored) == (3, {"a larger budget=": TICKETS - 3})


async def test_a_trial_that_fails_counts_against_the_change_and_saves_nothing(runtime, judged):
    scores = {"lenient": lambda case: True, "fragile": lambda case: len(case.state["reply"][0]), **KIND}
    report = await backtest(replying("Crash"), runtime=runtime, scores=scores)
    assert {trial.outcome for trial in report.trials} == {"failed"}
    found = {name: (each.difference, each.verdict, each.unscored) for name, each in report.scores.items()}
    worse, level = (-1, "worse", {}), (0, "unclear", {})
    assert found == {"lenient": worse, "fragile": worse, "kind": level, "cost": level, "tokens": level}
    assert len(judged) == TICKETS


async def test_a_score_that_fails_only_on_a_trial_leaves_it_unscored(runtime):
    scores = {"at": lambda case: case.state["reply"].index("Wait")}
    report = await backtest(replying("Please"), runtime=runtime, scores=scores)
    assert (report.scores["at"].after, report.scores["at"].unscored) == (None, {"a score that takes every case": 8})
    assert "Score 'at' raised ValueError" in report.trials[0].reason


async def test_a_score_may_be_async_and_cannot_change_what_another_sees(runtime):
    async def taking(case):
        return len(case.state.pop("reply"))

    report = await backtest(replying("Wait"), runtime=runtime, scores={"first": taking, "second": taking})
    assert {(each.outcome, each.scores["first"], each.scores["second"]) for each in report.trials} == {("same", 6, 6)}


async def test_a_model_with_no_price_does_not_pass_for_a_free_one(runtime):
    scores = (await backtest(replying("Wait"), runtime=runtime, model="fake:unpriced")).scores
    assert (scores["cost"].verdict, scores["cost"].unscored) == ("unclear", {"a price for each model": TICKETS})
    assert scores["tokens"].sessions == TICKETS


@pytest.mark.parametrize(
    ("change", "options", "remedy"),
    [
        ({"write": "Pen"}, {}, "allow=, reuse= or stand_ins="),
        ({"sort": "File"}, {}, "answers="),
        ({"write": "Pen"}, {"budget": Budget(tokens=0)}, "a larger budget="),
        ({}, {"against": desk([], sort="File")}, "answers="),
    ],
)
async def test_a_trial_that_stops_short_is_counted_with_the_option_that_would_score_it(change, options, remedy):
    async with scripted(model := Model()) as runtime:
        await run(desk([]), "late", runtime=runtime, session_id="s")
        await runtime.sessions.respond("s", True)
        await resume(desk([]), "s", runtime=runtime)
        report = await backtest(desk([], **change), runtime=runtime, scores=KIND, into=":memory:", **options)
    assert [(each.sessions, each.unscored) for each in report.scores.values()] == [(0, {remedy: 1})] * 3
    assert "judge" not in model.asked
