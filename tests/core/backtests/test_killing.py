"""A backtest that is killed goes on, and keeps to its budget."""

import os
import signal
import sys
from pathlib import Path

import anyio
import pytest

from open_scaffold import Budget, open_runtime, run
from tests.core.backtests.desk import USAGE
from tests.core.backtests.killed import JUDGED, ROUNDS, drafting, echo, try_change
from tests.support.flows import scripted

SESSIONS = 8


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Model:
    def __init__(self):
        self.prompts, self.in_flight, self.most_in_flight = [], 0, 0

    async def __call__(self, request):
        self.prompts.append(request.prompt)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await anyio.sleep(0.03)
        self.in_flight -= 1
        return echo(request)


@pytest.fixture
async def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with scripted(echo, "source.db") as runtime:
        for number in range(SESSIONS):
            await run(drafting("Old"), str(number), runtime=runtime)
    return Model()


async def kill_at(call, tokens=0):
    """Gives the prompts whose replies were logged."""
    command = [sys.executable, "-m", "tests.core.backtests.killed", str(call), str(tokens)]
    ended = await anyio.run_process(
        command, check=False, env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    )
    assert ended.returncode == -signal.SIGKILL, ended.stderr.decode()
    logged = []
    async with open_runtime("backtests.db") as into:
        (record,) = await into.sessions.list(workflow="scaffold:backtest")
        for info in await into.sessions.list(id_prefix=f"{record.id}-"):
            events = await into.sessions.events(info.id)
            replies = [event.payload.output for event in events if event.name == "agent:completed"]
            logged += [events[0].payload.input] * len(replies) if info.workflow == "judge" else replies
    assert call - 4 <= len(logged) < call
    return logged


async def test_it_goes_on_and_repeats_no_logged_reply(model):
    logged = await kill_at(22)
    report = await try_change(model, scores=JUDGED)
    everything = SESSIONS * (ROUNDS + 2)
    assert len({*logged, *model.prompts}) == len(logged) + len(model.prompts) == everything
    assert [(trial.outcome, trial.scores["kind"]) for trial in report.trials] == [("changed", 1)] * SESSIONS
    assert report.spent.tokens == everything * USAGE.tokens
    async with open_runtime("backtests.db") as into:
        assert {info.status for info in await into.sessions.list()} == {"completed"}


async def test_its_budget_holds_across_the_kill(model):
    tokens = 17 * USAGE.tokens
    logged = await kill_at(10, tokens)
    report = await try_change(model, budget=Budget(tokens=tokens))
    assert (len(logged) + len(model.prompts), report.spent.tokens) == (17, tokens)
    assert list(report.scores["tokens"].unscored) == ["a larger budget="]


async def test_it_starts_afresh_if_a_prompt_has_changed_outside_the_source_file(model):
    await kill_at(10, 10_000)
    await try_change(model, verb="Newer")
    assert len(model.prompts) == SESSIONS * ROUNDS


@pytest.mark.parametrize("budget", [Budget(tokens=10 * USAGE.tokens + 1), Budget(usd=10.5 * USAGE.usd)])
async def test_trials_that_run_at_once_pass_the_budget_by_one_call_at_most(model, budget):
    report = await try_change(model, budget=budget)
    assert (len(model.prompts), report.spent.tokens) == (11, 11 * USAGE.tokens)
    assert model.most_in_flight > 1
