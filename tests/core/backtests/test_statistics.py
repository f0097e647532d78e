"""How often a verdict is wrong.

The rates come from the report's summary of seeded trials. A few whole backtests show that `backtest` gives the same
summary for the same seed.
"""

import random

import pytest

from open_scaffold.engine.backtest.reports import summary_of
from tests.core.backtests.noisy import draws, noisy_backtest, trials_of

SEEDS = range(500)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def verdicts(sessions, before, after):
    return [summary_of("right", trials_of(draws(seed, sessions, before, after))).verdict for seed in SEEDS]


@pytest.mark.parametrize("sessions", [10, 30, 200])
def test_a_noisy_model_against_itself_seldom_gets_a_verdict(sessions):
    assert verdicts(sessions, 0.7, 0.7).count("unclear") >= 0.93 * len(SEEDS)


def test_a_planted_gain_is_found():
    assert verdicts(200, 0.7, 0.85).count("better") >= 0.9 * len(SEEDS)


@pytest.mark.parametrize("repeat", [1, 5])
@pytest.mark.parametrize(
    "draw", [lambda chance: chance.random() < 0.9, lambda chance: chance.lognormvariate(0, 1)], ids=["rare", "skewed"]
)
def test_repeats_and_lopsided_scores_do_not_make_verdicts(draw, repeat):
    chance = random.Random(0)
    samples = ([(draw(chance), [draw(chance) for _ in range(repeat)]) for _ in range(30)] for _ in SEEDS)
    assert [summary_of("right", trials_of(each)).verdict for each in samples].count("unclear") >= 0.93 * len(SEEDS)


@pytest.mark.parametrize(("seed", "sessions", "after"), [(0, 10, 0.7), (1, 30, 0.7), (2, 200, 0.85)])
async def test_a_whole_backtest_gives_the_summary_of_its_seed(seed, sessions, after):
    whole = (await noisy_backtest(seed, sessions, 0.7, after)).scores["right"]
    alone = summary_of("right", trials_of(draws(seed, sessions, 0.7, after)))
    assert (whole.verdict, whole.sessions) == (alone.verdict, sessions)
    assert (whole.before, whole.after, whole.low, whole.high) == pytest.approx(
        (alone.before, alone.after, alone.low, alone.high)
    )


@pytest.mark.parametrize("sessions", range(1, 6))
@pytest.mark.parametrize("pair", [(0, 1), (1, 1), (0, 0), (2, 7), (3, 3), (0, [1] * 50), (1e200, -1e200)])
def test_a_few_sessions_are_unclear_and_their_interval_has_width(sessions, pair):
    summary = summary_of("right", trials_of([pair] * sessions))
    assert (summary.verdict, summary.sessions) == ("unclear", sessions)
    assert summary.low <= summary.difference <= summary.high
    assert summary.low < summary.high


def test_less_cost_is_better_but_a_rounding_error_is_no_saving():
    assert summary_of("cost", trials_of([(0.4, 0.3)] * 50, "cost")).verdict == "better"
    assert summary_of("cost", trials_of([(0.1 + 0.2, 0.3)] * 50, "cost")).verdict == "unclear"
