"""A backtest of a generated workflow, function or chat, checked against plain runs of the old and the new code.

For many seeds: python -m tests.core.backtests.generated KIND FIRST STOP
"""

import logging
import random
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

import anyio
import attrs
import msgspec

from open_scaffold import Compact, ProviderError, Workflow, agent, backtest, chat, execute, handoff, open_runtime, tool
from open_scaffold.engine.backtest.settings import definitions_in
from open_scaffold.providers import FunctionProvider, Reply, ToolCall
from tests.support import generated_flows as flows
from tests.support import generated_functions as functions

ENDED = ("completed", "failed", "aborted")


class World:
    """Keeps each request that reaches a provider, and each step, tool or call that runs."""

    def __init__(self, provider):
        self._provider, self.requests, self.ran = provider, Counter(), []

    async def complete(self, request, stream):
        self.requests[msgspec.json.encode(request, order="sorted")] += 1
        return await self._provider.complete(request, stream)

    def ledger(self, unit, key=None):
        self.ran.append(unit)

    def take(self):
        taken, self.requests, self.ran = (self.requests, self.ran), Counter(), []
        return taken


@asynccontextmanager
async def opened(provider):
    world = World(provider)
    async with open_runtime(":memory:", providers={"fake": world}, quiet_time=functions.QUIET_TIME) as runtime:
        yield runtime, world


async def try_out(flow, runtime, into, **options):
    """Gives the trial of the session "old", and its state."""
    with anyio.fail_after(20):
        (trial,) = (await backtest(flow, runtime=runtime, sessions=["old"], into=into, **options)).trials
    async with open_runtime(into) as own:
        assert {info.status for info in await everyone(own.sessions)} <= set(ENDED)
        return trial, await own.sessions.state(trial.trial_id)


async def everyone(sessions):
    found = await sessions.list(limit=1000)
    for info in found:
        found += [child for child in await sessions.list(parent=info.id) if child not in found]
    return found


async def check_same(flow, runtime, world, into):
    trial, state = await try_out(flow, runtime, into)
    assert (trial.outcome, *world.take()) == ("same", {}, []), trial.reason
    assert state == await runtime.sessions.state("old")


async def play(flow, runtime, id):
    async with runtime.worker([flow]):
        await runtime.sessions.start(flow.name, session_id=id)
        await functions.attend(runtime.sessions, id)


def _names(requests):
    return sorted(msgspec.json.decode(each)["messages"][-1].__repr__()[:150] for each in requests.elements())


def check_paid_for(paid, new, old, trial):
    assert paid == new - old, f"{trial.reason}: extra {_names(paid - (new - old))}, lacks {_names(new - old - paid)}"


# Workflows


def changed_plan(plan, dice):
    """One change, at any depth. It leaves the code of steps and tools alone, as that calls for `resample`."""
    index = dice.randrange(len(plan))
    stage = plan[index]
    options = [replace(stage, question=dice.choice(["approval", "choice", "timeout"]))]
    if stage.works and stage.parallel == 1:
        options.append(replace(stage, items=stage.items + 1) if stage.items else replace(stage, items=None, rounds=3))
        options[-1] = (
            replace(options[-1], handler="route") if stage.handler == "item" and not stage.items else options[-1]
        )
    for number, work in enumerate(stage.works):
        works = [replace(work, child=changed_plan(work.child, dice))] * 3 if work.child else []
        if work.kind == "agent":
            works += [replace(work, tools=(*work.tools, "free")), replace(work, tools=work.tools[1:])]
            works += [replace(work, checked=not work.checked)]
        options += [replace(stage, works=(*stage.works[:number], each, *stage.works[number + 1 :])) for each in works]
    return (*plan[:index], dice.choice(options), *plan[index + 1 :])


async def play_with_signals(flow, runtime, id, signals):
    async with execute(flow, runtime=runtime, session_id=id) as execution:
        async for event in execution:
            if event.name == "input:requested" and (answer := flows.answer(event.payload.request)) is not None:
                if signals and event.payload.call is None:
                    await runtime.sessions.signal(id, event.payload.prompt)
                await execution.respond(answer, event.payload.id)


async def check_workflow(seed, into):
    dice = random.Random(seed)
    while (
        flows.size(plan := dice.choice([flows.random_plan, flows.random_acting_plan, flows.random_family])(dice)) > 25
    ):
        pass
    while (changed := changed_plan(plan, dice)) == plan:
        pass
    async with opened(flows.providers(lambda *entry: None)["fake"]) as (runtime, world):
        old, new = (
            attrs.evolve(flows.build(each, world.ledger), on_signal=lambda value, draft: draft.update(heard=value))
            for each in (plan, changed)
        )
        await play_with_signals(new, runtime, "new", signals=False)
        sent_by_new, ran_in_new = world.take()
        await play_with_signals(old, runtime, "old", signals=seed % 2)
        sent_by_old, ran_in_old = world.take()
        await check_same(old, runtime, world, into)

        trial, _ = await try_out(new, runtime, into, answers=flows.answer)
        paid, ran = world.take()
        assert (ran, paid - (sent_by_new - sent_by_old)) == ([], {}), trial.reason

        leave = {each.name for each in definitions_in([new]) if not isinstance(each, Workflow)}
        if any("check" in unit for unit in ran_in_old):
            leave.add("attempt")
        elif any("check" in unit for unit in ran_in_new):
            return  # `allow` refuses the name of a call that neither a definition nor a baseline shows.
        trial, state = await try_out(new, runtime, into, answers=flows.answer, allow=leave)
        paid, ran = world.take()
        check_paid_for(paid, sent_by_new, sent_by_old, trial)
        assert state["log"] == (await runtime.sessions.state("new"))["log"], trial.reason
        assert not Counter(ran) - Counter(ran_in_new)


# Durable functions


def changed_program(program, dice):
    kind, *parts = program
    if not parts or kind == "try":
        return dice.choice([("each", program, ("agent",)), ("group", ("agent",), program), ("agent",), ("ask",)])
    index = dice.randrange(len(parts))
    return (kind, *parts[:index], changed_program(parts[index], dice), *parts[index + 1 :])


async def check_function(seed, into):
    dice = random.Random(seed)
    while functions.size(program := functions.random_program(dice)) > 10:
        pass
    changed = changed_program(program, dice)
    async with opened(flows.providers(lambda *entry: None)["fake"]) as (runtime, world):
        old, new = (functions.build(each, world.ledger) for each in (program, changed))
        await play(old, runtime, "old")
        sent_by_old, _ = world.take()
        await check_same(old, runtime, world, into)

        trial, _ = await try_out(new, runtime, into)
        assert world.take()[1] == [], trial.reason
        # How far a branch gets before another's failure cancels it is a matter of timing, and no signal is made up.
        if not any(word in repr(changed) for word in ("'try'", "'receive'")):
            await play(new, runtime, "new")
            sent_by_new, _ = world.take()
            leave, changed_code = ["work", "nested", "approved"], ["nested"]
            trial, state = await try_out(new, runtime, into, answers=flows.answer, allow=leave, resample=changed_code)
            check_paid_for(world.take()[0], sent_by_new, sent_by_old, trial)
            assert state == await runtime.sessions.state("new"), trial.reason


# Chats

MOVES = ("say", "say", "look", "approve", "deny", "overtake", "transfer", "fail", "stop", "stop tool", "join", "edit")
MOVES += ("edit midway", "queue")
RAMBLES_FOR = ContextVar("seconds", default=60)


async def chat_model(request):
    last = request.messages[-1]
    verb, _, rest = last.text.partition(" ") if last.role == "user" else ("", "", "")
    if not request.tools:
        yield "A summary."
    elif verb == "use":
        yield Reply(tool_calls=[ToolCall(rest.split()[0], {"what": rest})])
    elif verb == "transfer":
        yield Reply(tool_calls=[ToolCall(request.tools[-1].name, {})])
    elif verb == "fail":
        raise ProviderError("REFUSED")
    elif verb == "ramble":
        yield "Well, now"
        await anyio.sleep(RAMBLES_FOR.get())
    else:
        yield f"{request.agent} heard {last.text[:40]}"


class Talk:
    """A chat of two agents, and a user who makes the given moves in it."""

    def __init__(self, world, compacts, systems):
        self._gate = anyio.Event()

        async def look(what: str) -> str:
            world.ledger(what)
            return "seen"

        async def wait(what: str) -> str:
            world.ledger(what)
            await self._gate.wait()
            return "waited"

        tools = [look, wait, tool(look, name="pay", approval=True)]
        compact = Compact(tokens=400, keep=2) if compacts else None
        agents = [
            agent(name, model="fake:m", system=systems.get(name), tools=[*tools, handoff(other)], compact=compact)
            for name, other in (("front", "back"), ("back", "front"))
        ]
        self.flow = chat("talk", agents)

    async def play(self, moves, runtime, id):
        async with runtime.worker([self.flow]):
            for number, move in enumerate(moves):
                with anyio.fail_after(20):
                    await self._make(move, number, runtime.sessions, id)

    async def _make(self, move, number, sessions, id):
        start = (await sessions.get(id)).length if number else 0

        async def send(text, mark="m", **options):
            text = f"{text} {number} {'and so on ' * 10}"
            await sessions.send(id, text, workflow="talk", message_id=f"{mark}{number}", **options)

        async def reach(name):
            return await sessions.wait_for(id, name, start=start)

        match move:
            case "say" | "transfer" | "fail":
                await send(move)
            case "look":
                await send("use look")
            case "edit":
                logged = [each.payload for each in await sessions.events(id)] if number else []
                taken = [each.message for each in logged if getattr(each, "source", None) == "message"]
                await send("rather", replace=taken[-1] if taken else None)
            case "approve" | "deny" | "overtake":
                await send("use pay")
                await reach("input:requested")
                await (send("never mind", "n") if move == "overtake" else sessions.respond(id, move == "approve"))
            case "stop" | "edit midway" | "queue":
                await send("ramble")
                await reach("text:delta")
                if move == "queue":
                    await send("meanwhile", "n")
                await (send("no", "n", replace=f"m{number}") if move == "edit midway" else sessions.cancel_round(id))
            case "stop tool" | "join":
                self._gate = anyio.Event()
                await send("use wait")
                await reach("tool:called")
                await (send("also", "n") if move == "join" else sessions.cancel_round(id))
                await sessions.wait_for(
                    id, "phase:cancelled" if move == "stop tool" else "input:message", start=start + 2
                )
                self._gate.set()
        while True:
            info, log = await sessions.get(id), await sessions.events(id)
            taken = [each for each in log[start : info.length] if getattr(each.payload, "place", None)]
            expected = 2 if move in ("overtake", "edit midway", "queue", "join") else 1
            if info.status == "waiting" and info.phase == "listen" and len(taken) == expected:
                return
            await anyio.sleep(0.003)


async def check_chat(seed, into):
    dice = random.Random(seed)
    moves, compacts = [dice.choice(MOVES) for _ in range(dice.randint(1, 6))], dice.random() < 0.3
    async with opened(FunctionProvider(chat_model)) as (runtime, world):
        old, new = Talk(world, compacts, {}), Talk(world, compacts, {dice.choice(["front", "back"]): "Be brief."})
        await old.play(moves, runtime, "old")
        sent_by_old, _ = world.take()
        await check_same(old.flow, runtime, world, into)

        await new.play(moves, runtime, "new")
        sent_by_new, _ = world.take()
        before = RAMBLES_FOR.set(0)  # Nobody stops a reply that the baseline never had.
        trial, state = await try_out(new.flow, runtime, into, answers="reuse")
        RAMBLES_FOR.reset(before)
        paid, ran = world.take()
        assert ran == []
        check_paid_for(paid, sent_by_new, sent_by_old, trial)
        assert state == await runtime.sessions.state("new"), trial.reason


CHECKS = {"workflow": check_workflow, "function": check_function, "chat": check_chat}


async def main(kind, first, stop):
    logging.disable(logging.CRITICAL)
    failed = []

    async def check_some(seeds):
        for seed in seeds:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    await CHECKS[kind](seed, Path(folder, "backtests.db"))
                    print(seed, "passed", flush=True)
                except Exception as error:
                    while isinstance(error, ExceptionGroup):
                        error = error.exceptions[0]
                    failed.append(seed)
                    lines = [
                        each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == __file__
                    ]
                    print(seed, lines, repr(error)[:450], flush=True)

    seeds = iter(range(int(first), int(stop)))
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(check_some, seeds)
    print(f"{kind}: {len(failed)} of {int(stop) - int(first)} failed")


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
