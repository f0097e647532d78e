"""`kill -9` real processes while they run generated workflows, and check the database after every kill.

    python -m tests.core.durability.kills 1000 [--seed N]    at random moments and at named points
    python -m tests.core.durability.kills --every-write      one workflow, killed at each of its writes in turn
    python -m tests.core.durability.kills 100 --disturbed    fan-outs of children, with deploys, pauses and forks too
    python -m tests.core.durability.kills 100 --worker       a worker, killed whenever it has finished some work
    python -m tests.core.durability.kills 100 --functions    durable functions, with deploys too
    python -m tests.core.durability.kills 100 --acting       tool updates, final tools, checks and sub-agents

Each victim is forked from this process, which has imported everything, so a kill costs little.
"""

import argparse
import itertools
import json
import os
import random
import signal
import tempfile
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from open_scaffold import AlreadyAnswered, ScaffoldError, SessionNotFound, compute_state_at, open_runtime, run
from open_scaffold.care import check_database
from open_scaffold.engine.log.journal import summarise
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold
from open_scaffold_testing import ScriptedAnswers
from tests.core.durability.disturbances import Meddler, random_small_family
from tests.support import generated_flows as flows
from tests.support import generated_functions as functions

SESSION = "victim"
POINTS = (
    "before commit",
    "after commit",
    "before publish",
    "after publish",
    "inside work",
    "after an answer is posted",
    "before release",
)
RANDOM = "random moment"
RESULT = "after a result"


async def run_to_end(runtime, plan, ledger, version=1):
    workflow, answers = flows.build(plan, ledger, version=version), ScriptedAnswers(flows.answer)
    try:
        while (await run(workflow, runtime=runtime, session_id=SESSION, observer=answers)).status == "waiting":
            await anyio.sleep(flows.MOMENT)
    except ScaffoldError:
        if (await runtime.sessions.get(SESSION)).status != "failed":
            raise


async def work_to_end(runtime, plan, ledger, version):
    workflow = flows.build(plan, ledger, version=version)
    if not await runtime.sessions.list():
        await runtime.sessions.start(workflow.name, session_id=SESSION)
    async with runtime.worker([workflow]):
        while (info := await runtime.sessions.get(SESSION)).status not in ("completed", "failed"):
            flows.check_not_stuck(info)
            for request in info.pending:
                if (answer := flows.answer(request)) is not None:
                    with suppress(AlreadyAnswered):  # an earlier life posted it
                        await runtime.sessions.respond(SESSION, answer, request.id)
            await anyio.sleep(flows.MOMENT)


async def meddle_to_end(seed, runtime, plan, ledger, version):
    await Meddler(runtime, plan, ledger, random.Random(seed), version, deploys=False).finish(SESSION)


class Victim:
    """Lives in the forked process. The `nth` time that it passes `point`, it calls `strike`."""

    def __init__(self, folder, point, nth, strike):
        self.database = folder / "kills.db"
        self.ledger = os.open(folder / "ledger", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
        self.point, self.left, self.strike = point, nth, strike

    def passes(self, point):
        if point == self.point:
            self.left -= 1
            if self.left == 0:
                self.strike()

    def write(self, *entry):
        os.write(self.ledger, json.dumps(entry).encode() + b"\n")

    def ran(self, unit, key):
        self.write("ran", unit, key)
        self.passes("inside work")

    def saw(self, session_id, events):
        for event in events:
            self.write("saw", session_id, [event.position, event.id])
        if any(event.name in ("step:completed", "agent:completed", "tool:result") for event in events):
            self.passes(RESULT)

    def around(self, write, before, after):
        async def wrapped(*arguments):
            self.passes(before)
            result = await write(*arguments)
            self.passes(after)
            return result

        return wrapped

    async def live(self, drive, plan, version):
        self.passes("before opening")
        providers = flows.providers(self.ran)
        async with open_runtime(self.database, providers=providers, quiet_time=functions.QUIET_TIME) as runtime:
            store, publish = runtime.store, runtime.bus.publish

            def publishing(session_id, events):
                self.passes(events and "before publish")
                publish(session_id, events)
                self.passes(events and "after publish")

            store.begin = self.around(store.begin, "before commit", "after commit")
            store.append = self.around(store.append, "before commit", "after commit")
            store.post = self.around(store.post, None, "after an answer is posted")
            store.release = self.around(store.release, "before release", None)
            runtime.bus.publish = publishing
            runtime.bus.subscribe(None, self.saw)
            await drive(runtime, plan, self.ran, version)


def live_once(folder, program, point, nth, delay=None):
    """Whether it was killed. With a `delay`, the kill comes from outside, that long after the point."""
    for thread in threading.enumerate():  # a fork keeps locks, but not the threads that hold them
        if thread is not threading.current_thread():
            thread.join()
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.alarm(120)

            def strike():
                os.kill(os.getpid(), signal.SIGKILL) if delay is None else os.write(writing, b"!")

            anyio.run(Victim(folder, point, nth, strike).live, *program)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(writing)
    if os.read(reading, 1):
        time.sleep(delay)
        os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    os.close(reading)
    assert status in (0, -signal.SIGKILL), f"the process ended with {status}"
    return status != 0


class Trial:
    """One session, from its first life to its end."""

    def __init__(self, folder, plan, expected, tally, drive=run_to_end):
        self.folder, self.plan, self.expected, self.tally = Path(tempfile.mkdtemp(dir=folder)), plan, expected, tally
        self.finished, self.begun, self.keys = set(), set(), {}
        self.drive, self.version, self.ended = drive, 1, False

    def live(self, label, point, nth, delay=None):
        killed = live_once(self.folder, (self.drive, self.plan, self.version), point, nth, delay)
        self.tally[f"kills: {label}"] += killed
        anyio.run(self.inspect)
        assert killed or self.ended
        return killed

    async def inspect(self):
        entries = [json.loads(line) for line in (self.folder / "ledger").read_text().splitlines()]
        for unit, key in (entry[1:] for entry in entries if entry[0] == "ran"):
            assert unit not in self.finished, f"{unit} was finished, and ran again"
            assert self.keys.setdefault(unit.partition(" attempt")[0], key) == key, f"{unit} got another key"
            self.tally["units in flight that ran again"] += unit in self.begun
            self.begun.add(unit)
        keys = [key for key in self.keys.values() if key]
        assert len(keys) == len(set(keys)), "two calls share a key"
        async with open_runtime(self.folder / "kills.db") as runtime:
            logs = {info.id: await checked_log(runtime, info) for info in await runtime.sessions.list()}
            for session_id, (position, event_id) in (entry[1:] for entry in entries if entry[0] == "saw"):
                assert logs[session_id][position].id == event_id, "a subscriber saw an event that is not stored"
                self.tally["events seen and found again"] += 1
            with suppress(SessionNotFound):
                await self.inspect_session(runtime)
        assert await check_database(self.folder / "kills.db") == []

    async def inspect_session(self, runtime):
        status, code, state, units = found = await ending(runtime)
        assert code != "CRASH_LOOP", "a session that was merely killed often was taken for the cause"
        assert len(units) == len(set(units)), "a unit has two results"
        assert self.finished <= set(units) <= self.begun
        self.finished = set(units)
        self.ended = status in ("completed", "failed")
        if self.ended:
            assert found == self.expected, f"it ended as {status} with {state}"
            self.tally["sessions that ended like an unbroken run"] += 1

    async def fork(self, dice):
        """A fork of what the kill left ends like an unbroken run, under newer code and with no finished work redone."""
        ran = []

        def ledger(unit, key):
            ran.append(unit)

        async with open_runtime(self.folder / "kills.db", providers=flows.providers(ledger)) as runtime:
            fork = await runtime.sessions.fork(SESSION)
            await Meddler(runtime, self.plan, ledger, dice, self.version + 1).finish(fork.id)
            assert await flows.outcome(runtime, fork.id) == self.expected[:-1]
            assert sorted(ran) == sorted(set(self.expected[-1]) - self.finished)
            await runtime.sessions.delete(fork.id)
        self.tally["forks that ended like an unbroken run"] += 1


class FunctionTrial(Trial):
    """Which units a cancelled branch gets through is a matter of timing, so only the ending must be the same."""

    async def inspect_session(self, runtime):
        info, units = await runtime.sessions.get(SESSION), set(await flows.finished_units(runtime, SESSION))
        assert info.status != "failed", info.error
        assert self.finished <= units <= self.begun
        self.finished, self.ended = units, info.status == "completed"
        if self.ended:
            assert await runtime.sessions.state(SESSION) == self.expected
            self.tally["sessions that ended like an unbroken run"] += 1


async def checked_log(runtime, info):
    """The summary of a session is never out of step with its events, and a dead writer holds nothing."""
    events, cursor = await runtime.sessions.events(info.id), Cursor()
    for event in events:
        cursor = fold(cursor, event)
    assert info.status != "running"
    flows.check_not_stuck(info)
    assert info == summarise(info, cursor, "queued" if info.status == "queued" else "interrupted", events)
    assert await runtime.sessions.state(info.id) == compute_state_at(events)
    return events


async def ending(runtime):
    return *await flows.outcome(runtime, SESSION), sorted(await flows.finished_units(runtime, SESSION))


async def unbroken(plan):
    async with open_runtime(":memory:", providers=flows.providers(lambda *entry: None)) as runtime:
        await run_to_end(runtime, plan, lambda *entry: None)
        return await ending(runtime)


def kills_in(tally):
    return sum(times for label, times in tally.items() if label.startswith("kills"))


def any_plan(number, dice):
    return flows.random_plan(dice) if number % 5 else flows.EVERYTHING


def acting_plan(number, dice):
    fixed = (flows.ACTING, flows.THREE_DEEP, flows.SUBAGENTS)
    return fixed[number] if number < len(fixed) else flows.random_acting_plan(dice)


def at_random(folder, count, seed, tally, choose_plan):
    for number in itertools.count():
        dice = random.Random(f"{seed}:{number}")
        plan = choose_plan(number, dice)
        trial = Trial(folder, plan, anyio.run(unbroken, plan), tally)
        while not trial.ended:
            if (kills := kills_in(tally)) >= count:
                trial.live("none", None, 0)
                return
            try:
                if kills % 2:
                    point = POINTS[kills // 2 % len(POINTS)]
                    trial.live(point, point, dice.randint(1, 8 if "commit" in point or "publish" in point else 2))
                elif nth := dice.randint(0, 8):
                    trial.live(RANDOM, "before commit", nth, dice.uniform(0, 0.003))
                else:
                    trial.live(RANDOM, "before opening", 1, dice.uniform(0, 0.03))
            except AssertionError as error:
                error.add_note(f"Workflow {number} of seed {seed}: {plan}")
                raise


def in_families(folder, count, seed, tally, worker):
    """Each session is killed again and again until it ends, and half of its lives begin with a deploy."""
    for number in itertools.count():
        if kills_in(tally) >= count:
            return
        dice = random.Random(f"{seed}:{number}")
        plan = random_small_family(dice) if number else flows.FAMILY
        drive = work_to_end if worker else partial(meddle_to_end, dice.random())
        trial = Trial(folder, plan, anyio.run(unbroken, plan), tally, drive)
        try:
            while not trial.ended:
                trial.version += dice.randint(0, 1)
                point = RESULT if worker else dice.choice(POINTS)
                trial.live(point, point, dice.randint(2, 12) if "commit" in point or "publish" in point else 1)
                if trial.finished and not trial.ended and dice.random() < 0.4:
                    anyio.run(trial.fork, dice)
        except AssertionError as error:
            error.add_note(f"Workflow {number} of seed {seed}: {plan}")
            raise


def in_functions(folder, count, seed, tally):
    for number in itertools.count():
        if kills_in(tally) >= count:
            return
        dice = random.Random(f"{seed}:{number}")
        program = functions.random_program(dice) if number else functions.EVERYTHING
        trial = FunctionTrial(folder, program, anyio.run(functions.unbroken, program), tally, functions.work_to_end)
        try:
            while not trial.ended:
                trial.version += dice.randint(0, 1)
                # A worker that dies twice with nothing done backs off, so each life first finishes some work.
                trial.live(RESULT, RESULT, dice.randint(1, 3), dice.choice([None, dice.uniform(0, 0.005)]))
        except AssertionError as error:
            error.add_note(f"Function {number} of seed {seed}: {program}")
            raise


def at_every_write(folder, tally):
    expected = anyio.run(unbroken, flows.EVERYTHING)
    for nth in itertools.count(1):
        trial = Trial(folder, flows.EVERYTHING, expected, tally)
        if not trial.live("after commit", "after commit", nth):
            return
        if not trial.ended:
            trial.live("none", None, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int, nargs="?", default=100)
    parser.add_argument("--seed", type=int, default=0)
    modes = parser.add_mutually_exclusive_group()
    for mode in ("--every-write", "--disturbed", "--worker", "--functions", "--acting"):
        modes.add_argument(mode, action="store_true")
    options, tally = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        if options.every_write:
            at_every_write(folder, tally)
        elif options.functions:
            in_functions(folder, options.count, options.seed, tally)
        elif options.disturbed or options.worker:
            in_families(folder, options.count, options.seed, tally, options.worker)
        else:
            at_random(folder, options.count, options.seed, tally, acting_plan if options.acting else any_plan)
    print("| what | count |\n| --- | --- |")
    for label, times in sorted((+tally).items()):
        print(f"| {label} | {times} |")


if __name__ == "__main__":
    main()
