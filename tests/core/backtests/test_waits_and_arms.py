"""A trial's errors, questions, timers and signals; and `until`, `against` and `repeat`."""

import itertools

import pytest

from open_scaffold import (
    CannotResume,
    ProviderError,
    StepError,
    agent,
    append,
    backtest,
    context,
    durable,
    human,
    open_runtime,
    phase,
    resume,
    run,
    subflow,
    workflow,
)
from open_scaffold_testing import ManualClock, ScriptedAnswers
from tests.core.backtests.desk import Model, desk
from tests.core.backtests.generated import ENDED, everyone
from tests.core.durability.parts import reaches
from tests.support.flows import collect, one_phase, scripted


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def try_out(flow, runtime, **options):
    """Gives the only trial and its state, having checked that no worker would find anything to do."""
    (trial,) = (await backtest(flow, runtime=runtime, **options)).trials
    async with open_runtime("backtests.db") as own:
        assert {info.status for info in await everyone(own.sessions)} <= set(ENDED)
        return trial, await own.sessions.state(trial.trial_id)


def saying(text, name="writer"):
    return agent(name, model="fake:m", prompt=text, update=append("out"))


async def test_a_step_s_logged_error_stands_until_resample_names_it():
    def broken(state):
        raise ValueError("down")

    async with scripted() as runtime:
        with pytest.raises(StepError):
            await run(one_phase(run=collect(broken)), runtime=runtime)
        mended = one_phase(run=collect(lambda state: "up", read_only=True))
        assert (await try_out(mended, runtime))[0].outcome == "same"
        trial, state = await try_out(mended, runtime, resample=["collect"])
    assert (trial.outcome, state["out"]) == ("changed", ["up"])


async def test_items_in_another_order_keep_their_replies_and_only_a_new_one_is_paid_for():
    asked = []

    def flow(items):
        return one_phase(run=saying(lambda state, item: item), for_each=lambda state: items, parallel=3)

    async with scripted(lambda request: asked.append(request.prompt) or f"{request.prompt}{len(asked)}") as runtime:
        old = (await run(flow("abc"), runtime=runtime)).state["out"]
        _, state = await try_out(flow("cdab"), runtime)
    assert (state["out"], asked[3:]) == ([old[2], "d4", old[0], old[1]], ["d"])


@pytest.mark.parametrize(
    ("answers", "timeout", "outcome", "taken"),
    [
        (None, None, "unanswered", []),
        (None, 600, "unanswered", []),
        ("reuse", None, "changed", ["left"]),
        (lambda request: "right", None, "changed", ["right"]),
        (lambda request: "up", None, "unanswered", []),
        (lambda request: 1 / 0, None, "unanswered", []),
        (lambda request: None, None, "unanswered", []),
        (lambda request: None, 600, "changed", ["right"]),
    ],
)
async def test_a_question_on_another_state(answers, timeout, outcome, taken):
    def flow(text):
        waits = {"timeout": timeout, "default": "right"} if timeout else {}
        return one_phase(
            run=saying(text), human=human.choice("Way?", ["left", "right"], **waits), on_response=append("out")
        )

    async with scripted() as runtime:
        await run(flow("old"), runtime=runtime, observer=ScriptedAnswers(["left"]))
        trial, state = await try_out(flow("new"), runtime, answers=answers)
    assert (trial.outcome, state["out"][1:], trial.assumed) == (outcome, taken, len(taken))


async def test_a_long_timer_is_not_waited_for():
    async with scripted() as runtime:
        await run(one_phase(run=saying("Go.")), runtime=runtime)
        trial, _ = await try_out(one_phase(run=saying("Go."), sleep=86_400), runtime)
    assert trial.outcome == "same"


async def test_a_signal_arrives_where_it_did_after_a_difference():
    def flow(text):
        phases = {
            "first": phase(run=saying(text), sleep=60, next="second"),
            "second": phase(run=saying(lambda state: state["out"][-1], "echo"), next="done"),
            "done": phase.terminal(),
        }
        return workflow("flow", initial_state={"out": []}, phases=phases, on_signal=append("out"))

    asked, clock = [], ManualClock()
    async with scripted(lambda request: asked.append(request.prompt) or request.prompt, clock=clock) as runtime:
        async with runtime.worker([flow("old")]):
            await runtime.sessions.start("flow", session_id="s")
            await runtime.sessions.wait_for("s", "timer:started")
            await runtime.sessions.signal("s", "news")
            await runtime.sessions.wait_for("s", "signal:received")
            clock.advance(60)
            await reaches(runtime, "s", "completed")
        _, state = await try_out(flow("new"), runtime)
    assert (state["out"], asked) == (["new", "news", "news"], ["old", "news", "new"])


async def test_a_signal_that_the_baseline_never_got_leaves_the_trial_and_its_child_ended():
    @durable(name="child")
    async def child() -> str:
        return await context().receive("go")

    async with scripted() as runtime:
        await run(one_phase(run=saying("Go.")), runtime=runtime)
        trial, _ = await try_out(one_phase(run=[saying("Go."), subflow(child)]), runtime)
    assert (trial.outcome, "'go'" in trial.reason) == ("unanswered", True)


async def test_a_failed_trial_cannot_be_resumed():
    def model(request):
        if request.prompt == "new":
            raise ProviderError("REFUSED")
        return "Done."

    async with scripted(model) as runtime:
        await run(one_phase(run=saying("old")), runtime=runtime)
        trial, _ = await try_out(new := one_phase(run=saying("new")), runtime)
    assert trial.outcome == "failed"
    async with scripted(database="backtests.db") as own:
        with pytest.raises(CannotResume, match="backtest's trial"):
            await resume(new, trial.trial_id, runtime=own)


async def test_until_scores_both_sides_where_they_enter_the_phase():
    async with scripted(Model()) as runtime:
        await run(desk([]), "late", runtime=runtime, observer=ScriptedAnswers([True]))
        scores = {"filled": lambda case: sum(map(bool, case.state.values()))}
        trial, state = await try_out(desk([], sort="File"), runtime, until="pay", scores=scores)
    assert (trial.outcome, trial.scores["filled"], trial.baseline_scores["filled"]) == ("changed", 2, 2)
    assert (state["topic"], trial.baseline_scores["tokens"]) == ("FILE LATE", 15)


async def test_each_repeat_is_asked_afresh_and_against_is_the_other_side():
    count = itertools.count(1)
    scores = {"said": lambda case: int(case.state["out"][0])}
    old, new = (one_phase(run=saying(text)) for text in ("old", "new"))
    async with scripted(lambda request: str(next(count))) as runtime:
        await run(old, runtime=runtime)

        async def sides(**options):
            report = await backtest(new, runtime=runtime, scores=scores, repeat=2, **options)
            return [(each.baseline_scores["said"], each.scores["said"]) for each in report.trials]

        assert await sides() == [(1, 2), (1, 3)]
        assert await sides(against=old, resample=["writer"]) == [(5, 4), (7, 6)]
