"""A classifier that is right by chance, as a whole backtest and as only the trials that this would give."""

import asyncio
import random

from open_scaffold import agent, assign, backtest, run
from open_scaffold.engine.backtest.reports import Trial
from tests.support.flows import one_phase, scripted

sorter = agent("sorter", model="fake:m", prompt=lambda state: state["ticket"], update=assign("topic"))
sorting = one_phase({"ticket": "", "topic": ""}, run=sorter, flow={"start": assign("ticket")})


def draws(seed, sessions, before, after):
    """Whether the model is right on each ticket, in the baseline and in the trial."""
    chance = random.Random(f"{seed} {sessions}")
    return [(chance.random() < before, chance.random() < after) for _ in range(sessions)]


def trials_of(pairs, name="right"):
    """Each pair is a baseline's score and its trial's, or a list of those of its repeats."""
    return [
        Trial(
            session_id=str(number),
            trial_id=f"{number}-{repeat}",
            outcome="changed",
            baseline_scores={name: float(before)},
            scores={name: float(after)},
        )
        for number, (before, afters) in enumerate(pairs)
        for repeat, after in enumerate(afters if isinstance(afters, list) else [afters])
    ]


async def noisy_backtest(seed, sessions, before, after):
    replies = [iter(pair) for pair in draws(seed, sessions, before, after)]
    async with scripted(lambda request: "right" if next(replies[int(request.prompt)]) else "wrong") as runtime:
        await asyncio.gather(*(run(sorting, str(number), runtime=runtime) for number in range(sessions)))
        return await backtest(
            sorting,
            runtime=runtime,
            scores={"right": lambda case: case.state["topic"] == "right"},
            sessions={"limit": sessions},
            resample=["sorter"],
            into=":memory:",
        )
