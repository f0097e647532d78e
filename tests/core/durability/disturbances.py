"""Fan-outs of children that are paused, answered, deployed and forked as they run, then resumed from every prefix.

python -m tests.core.durability.disturbances 100 [--seed N]
"""

import argparse
import random
from contextlib import suppress

import anyio

from open_scaffold import AlreadyAnswered, InMemoryEventStore, ScaffoldError, SessionFinished, open_runtime, run
from open_scaffold_testing import ManualClock, ScriptedAnswers
from tests.support import generated_flows as flows

_MOST_RUNS = 200
# The meddler acts soon after one of these is logged, by the session or by any child.
_PAUSE_CUES = (None, "input:requested", "input:requested", "input:response", "child:started", "step:completed")
_ANSWER_CUES = ("workflow:paused", "workflow:pausing", "input:requested", "child:progressed")


async def _linger(turns):
    for _ in range(turns):
        await anyio.lowlevel.checkpoint()


class HastyClock(ManualClock):
    async def sleep_until(self, when):
        await _linger(5)
        self.move_to(max(when, self.now()))


class UnevenStore(InMemoryEventStore):
    """Some writes are slow, so that a letter can come at any point of a session's winding down."""

    def __init__(self, dice):
        super().__init__()
        self.dice = dice

    async def append(self, *arguments):
        await _linger(self.dice.choice([0, 0, 2, 10, 30]))
        return await super().append(*arguments)

    async def release(self, *arguments):
        await _linger(self.dice.choice([0, 10, 40]))
        return await super().release(*arguments)


class Meddler:
    """Takes a session to its end. It pauses and answers at random moments, and deploys between runs."""

    def __init__(self, runtime, plan, ledger, dice, version=1, deploys=True):
        self.runtime, self.sessions, self.plan, self.ledger = runtime, runtime.sessions, plan, ledger
        self.dice, self.version, self.deploys = dice, version, deploys

    async def finish(self, id, at_rest=None):
        for _ in range(_MOST_RUNS):
            if await self.run_once(id) in ("completed", "failed"):
                return
            await self.check_family(id)
            if at_rest:
                await at_rest()
            await self.answer_one(id)
            self.version += self.deploys * self.dice.choice([0, 1, 1, 2])
        raise AssertionError(f"{id} never ends: {await self.sessions.get(id)}")

    async def run_once(self, id):
        workflow = flows.build(self.plan, self.ledger, version=self.version)
        cues = [(self.pause, self.dice.choice(_PAUSE_CUES))]
        cues += [(self.answer_one, cue) for cue in self.dice.sample(_ANSWER_CUES, 2)]
        async with anyio.create_task_group() as tasks:

            def watch(_, events):
                for act, cue in list(cues):
                    if any(event.name == cue for event in events):
                        cues.remove((act, cue))
                        tasks.start_soon(self.soon, act, id)

            unsubscribe = self.runtime.bus.subscribe(None, watch)
            try:
                await run(workflow, runtime=self.runtime, session_id=id)
            except ScaffoldError:
                if (await self.sessions.get(id)).status != "failed":
                    raise
            finally:
                unsubscribe()
        return (await self.sessions.get(id)).status

    async def soon(self, act, id):
        await _linger(self.dice.choice([0, 0, 5, 30]))
        await act(id)

    async def pause(self, id):
        if (await self.sessions.get(id)).status == "running":
            with suppress(SessionFinished):
                await self.sessions.pause(id)

    async def answer_one(self, id):
        if pending := [each for each in (await self.sessions.get(id)).pending if flows.answer(each) is not None]:
            request = self.dice.choice(pending)
            with suppress(AlreadyAnswered):  # the answer may be in the inbox still
                await self.sessions.respond(id, flows.answer(request), request.id)

    async def check_family(self, id):
        flows.check_not_stuck(await self.sessions.get(id))
        for child in await self.sessions.list(parent=id):
            await self.check_family(child.id)


def random_small_family(dice):
    while flows.size(plan := flows.random_family(dice)) > 24:
        pass
    return plan


async def check_seed(seed):
    dice = random.Random(seed)
    plan = [flows.FAMILY, flows.BUSY_FAMILY, random_small_family(dice)][seed % 3]
    try:
        await check_disturbed(plan, dice)
    except Exception as error:
        error.add_note(f"Seed {seed}: {plan}")
        raise


async def check_disturbed(plan, dice):
    """A disturbed run, and each fork of it, ends like a calm one and runs just the units that it lacks."""
    ran, forks = [], []

    def ledger(unit, key):
        ran.append(unit)

    async def fork_at_rest():
        forks.append((await sessions.fork("disturbed"), await flows.finished_units(runtime, "disturbed")))

    async with open_runtime(store=UnevenStore(dice), clock=HastyClock(), providers=flows.providers(ledger)) as runtime:
        sessions, calm = runtime.sessions, ScriptedAnswers(flows.answer)
        while (await run(flows.build(plan, ledger), runtime=runtime, session_id="calm", observer=calm)).pending:
            runtime.clock.advance(flows.MOMENT)
        expected, units = await flows.outcome(runtime, "calm"), set(ran)
        meddler = Meddler(runtime, plan, ledger, dice)

        async def check(id, finished, where, at_rest=None):
            ran.clear()
            await meddler.finish(id, at_rest)
            assert (found := await flows.outcome(runtime, id)) == expected, f"{where} ended as {found}, not {expected}"
            assert sorted(ran) == sorted(units - set(finished)), f"{where} ran {ran}, with {finished} finished"

        await check("disturbed", (), "The disturbed run", fork_at_rest)
        log = await sessions.events("disturbed")
        first = next(event.position + 1 for event in log if event.name == "state:updated")
        for at in range(first, len(log)):
            forks.append((await sessions.fork("disturbed", at), await flows.finished_units(runtime, "disturbed", at)))
        for fork, finished in forks:
            await check(fork.id, finished, f"The fork at {fork.forked_at}, after {log[fork.forked_at - 1].name},")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int, nargs="?", default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for seed in range(options.seed, options.seed + options.count):
        anyio.run(check_seed, seed)
        print(f"Seed {seed} passed.", flush=True)


if __name__ == "__main__":
    main()
