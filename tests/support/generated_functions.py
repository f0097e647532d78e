"""Random durable functions, with loops, `try`, branches, nested calls, agents, questions, timers, signals and children.

A program is a tree of tuples, each of which begins with its kind. Its units are named as in `generated_flows`, whose
model and answers it shares. Branches start in another order on every run of the function, and yet every run of a
program gives the same output.
"""

import asyncio
import json
import random
from contextlib import suppress
from functools import partial

import anyio
from hypothesis import strategies as st

from open_scaffold import (
    AlreadyAnswered,
    Retry,
    ScaffoldError,
    SessionFinished,
    agent,
    context,
    durable,
    human,
    open_runtime,
    tool,
)
from open_scaffold.engine.log import snapshots
from open_scaffold.engine.machine.cursor import Cursor
from open_scaffold.engine.machine.fold import fold
from open_scaffold_testing import check_every_prefix
from tests.support import generated_flows as flows

QUIET_TIME = 0.4
SIGNALS = {"go": ["went"] * 50}
_RETRY = Retry(attempts=2, backoff=flows.MOMENT)
_LEAVES = ("call", "call", "flaky", "ask", "unanswered", "sleep", "receive", "missed", "agent")

EVERYTHING = (
    "each",
    ("group", ("loop", ("call",)), ("nested", ("each", ("ask",), ("flaky",))), ("sleep",)),
    ("each", ("try", ("group", ("loop", ("call",)), ("each", ("call",), ("fail",)))), ("unanswered",)),
    ("gather", ("agent",), ("missed",)),
    ("gather", ("child", ("each", ("call",), ("receive",))), ("try", ("child", ("fail",)))),
)


def random_program(dice, depth=0):
    if depth == 3 or (depth and dice.random() < 0.45):
        return (dice.choice(_LEAVES),)
    kind = dice.choice(["group", "gather", "each", "try", "loop", "nested", "child"])
    if kind in ("group", "gather", "each"):
        return (kind, *(random_program(dice, depth + 1) for _ in range(dice.randint(2, 3))))
    body = random_program(dice, depth + 1)
    if kind == "try":
        failure = dice.choice([("fail",), ("nested", ("fail",)), ("child", ("fail",)), ("each", ("call",), ("fail",))])
        return ("each", (kind, (dice.choice(["group", "gather", "each"]), body, failure)), (dice.choice(_LEAVES),))
    return (kind, body)


def size(program):
    kind, *parts = program
    return (2 if kind == "loop" else 1) * sum(map(size, parts)) + {"agent": 3, "child": 2}.get(kind, not parts)


programs = st.randoms(use_true_random=False).map(random_program).filter(lambda program: size(program) <= 6)


def build(program, ledger, name="generated", version=1):
    """`ledger(unit, key)` is called as each unit runs."""

    async def work(path: str, kind: str = "call") -> str:
        unit = f"<{path} attempt {context().attempt}>"
        ledger(unit, context().key)
        await _dawdle()
        if kind == "fail" or (kind == "flaky" and context().attempt == 1):
            raise RuntimeError(unit)
        return unit

    async def use(input: str) -> str:
        """Do a unit of work, through a call of the tool's own."""
        return await context().call(work, input)

    clerk = agent("clerk", model="fake:m", tools=[tool(use, name=n, approval=True) for n in ("approved", "denied")])

    async def perform(node, path):
        ctx, (kind, *parts) = context(), node
        branches = [partial(perform, part, f"{path}.{number}") for number, part in enumerate(parts)]
        await _dawdle()
        match kind:
            case "call" | "flaky" | "fail":
                return await ctx.call(work, path, kind, retry=_RETRY if kind == "flaky" else None)
            case "ask":
                return await ctx.ask(human.choice(f"{path}?", ["left", path]))
            case "unanswered":
                return await ctx.ask(human.freeform(f"{path}?", timeout=flows.MOMENT, default="nobody came"))
            case "sleep":
                return await ctx.sleep(flows.MOMENT, key=path)
            case "receive":
                return await ctx.receive("go", key=path)
            case "missed":
                return await ctx.receive("never", timeout=flows.MOMENT, default="missed", key=path)
            case "agent":
                return await ctx.run(clerk, json.dumps({"name": path, "tools": ["approved", "denied"], "fails": False}))
            case "each":
                return [await branch() for branch in branches]
            case "loop":
                return [await perform(parts[0], f"{path}.{number}") for number in range(2)]
            case "group" | "gather":
                return await _side_by_side(branches, kind, may_fail="'fail'" in repr(node))
            case "nested":
                return await ctx.call(branches[0], name="nested", key=path)
            case "child":
                return (await ctx.run(build(parts[0], ledger, "child", version), f"{path}.0")).output
            case "try":
                with suppress(ScaffoldError, ExceptionGroup):
                    await branches[0]()
                return await ctx.call(work, f"{path} undone", "call")

    @durable(name=name, version=version)
    async def function(path: str = "f") -> list:
        return [await perform(program, path)]

    return function


async def _side_by_side(branches, how, may_fail):
    results = [None] * len(branches)

    async def one(index):
        results[index] = await branches[index]()

    order = random.sample(range(len(branches)), len(branches))
    if how == "gather" and anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        # After a failure, a bare gather would leave the others running until after the function has ended.
        for failure in filter(None, await asyncio.gather(*map(one, order), return_exceptions=may_fail)):
            raise failure
    else:
        async with anyio.create_task_group() as tasks:
            for index in order:
                tasks.start_soon(one, index)
    return results


async def _dawdle():
    for _ in range(random.randrange(4)):
        await anyio.lowlevel.checkpoint()


async def attend(sessions, id):
    """Answer and signal a session that a worker runs, until it ends."""
    while (info := await sessions.get(id)).status not in ("completed", "failed"):
        flows.check_not_stuck(info)
        for request in info.pending:
            if (answer := flows.answer(request)) is not None:
                with suppress(AlreadyAnswered):
                    await sessions.respond(id, answer, request.id)
        if "go" in info.signals:
            await _signal(sessions, id)
        await anyio.sleep(flows.MOMENT * 5)
    return info


async def _signal(sessions, id):
    """Each session of the family gets a signal for each `receive` that it has begun."""
    events = await sessions.events(id)
    for call in {each.payload.call for each in events if each.name == "signal:awaited" and each.payload.name == "go"}:
        with suppress(SessionFinished):
            await sessions.signal(id, "went", name="go", signal_id=call)
    for child in await sessions.list(parent=id):
        await _signal(sessions, child.id)


async def unbroken(program):
    """The state that every run of the program ends with."""
    providers = flows.providers(lambda *entry: None)
    async with open_runtime(":memory:", providers=providers, quiet_time=QUIET_TIME) as runtime:
        await work_to_end(runtime, program, lambda *entry: None)
        return await runtime.sessions.state("victim")


async def work_to_end(runtime, program, ledger, version=1):
    if not await runtime.sessions.list():
        await runtime.sessions.start("generated", session_id="victim")
    async with runtime.worker([build(program, ledger, version=version)]):
        await attend(runtime.sessions, "victim")


async def check_program(program, open_with):
    """Every prefix ends like the whole run, runs no unit that it holds, and has a cursor that a snapshot keeps.

    `open_with(providers=, quiet_time=)` opens the runtime, on any store. Give it a ManualClock.
    """
    ran, stuck, latest_fork = {}, [], None

    def ledger(unit, key):
        ran.setdefault(latest_fork, []).append(unit)

    def note_resumes(session_id, events):
        nonlocal latest_fork
        if any(event.name == "workflow:resumed" and session_id in tops for event in events):
            latest_fork = session_id

    async with open_with(providers=flows.providers(ledger), quiet_time=QUIET_TIME) as runtime:
        tops, create = set(), runtime.store.create

        async def noting_forks(sessions):
            tops.add(sessions[0].info.id)
            return await create(sessions)

        runtime.store.create = noting_forks
        runtime.bus.subscribe(None, note_resumes)
        forks = await check_every_prefix(build(program, ledger), runtime=runtime, answers=flows.answer, signals=SIGNALS)
        original = forks[0].forked_from
        assert {fork.status for fork in forks} == {"completed"}
        assert set(ran.get(None, ())) >= set(await flows.finished_units(runtime, original))
        for fork in forks:
            finished = await flows.finished_units(runtime, original, fork.forked_at)
            assert not set(finished) & set(ran.get(fork.id, ())), f"at position {fork.forked_at}"
        for id in (original, forks[len(forks) // 2].id):
            cursor = Cursor()
            for event in await runtime.sessions.events(id):
                cursor = fold(cursor, event)
                if cursor.waiting and not (cursor.questions or cursor.wake_at or cursor.awaited_signals):
                    stuck.append(event)
                assert snapshots.decode(snapshots.encode(snapshots.Snapshot("", cursor)), Cursor).value == cursor
        assert stuck == []
