"""Send, Stop, edit, answer and `kill -9` in random orders, and check each conversation that comes of it.

    python -m tests.core.durability.chats 100 [--seed N]

Up to two workers run in processes of their own, which are forked from a server that has imported everything.
"""

import argparse
import multiprocessing
import random
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec

from open_scaffold import (
    AlreadyAnswered,
    Compact,
    Message,
    ProviderError,
    agent,
    chat,
    context,
    handoff,
    tool,
    verify,
)
from open_scaffold.care import check_database
from open_scaffold.providers import Reply, ToolCall
from tests.core.durability.kills import checked_log
from tests.core.durability.parts import reaches
from tests.support.flows import scripted

SESSION = "thread"
MOVES = {"send": 9, "again": 1, "edit": 2, "stop": 2, "answer": 3, "kill": 2, "settle": 1}
ORDERS = ("talk", "talk", "fail", "look", "pay", "look pay", "transfer", "look transfer", "clerk", "clerk look")


def check_valid(messages):
    """What the strictest hosts ask: a user begins, nothing is empty, and each call's result comes right after it."""
    assert messages[0].role == "user", messages
    owed = []
    for message in messages:
        assert message.text.strip() or message.tool_calls, f"an empty message in {messages}"
        if message.role == "tool":
            assert owed and owed.pop(0) == message.tool_call_id, f"a stray result in {messages}"
        else:
            assert not owed, f"a call has no result in {messages}"
            owed = [call.id for call in message.tool_calls]
    assert not owed, f"a call has no result in {messages}"


async def dawdle():
    await anyio.sleep(random.choice([0, 0.005, 0.04]))


async def model(request):
    """A user's message is its id, then the tools to call."""
    check_valid(request.messages)
    last = request.messages[-1]
    assert last.role != "assistant", f"nothing to answer in {request.messages}"
    if (request.system or "").startswith("Summarise"):
        await dawdle()
        yield "They talked."
        return
    asked = next(message.text for message in reversed(request.messages) if message.role == "user")
    id, *orders = ["clerk", "pay"] if request.agent == "clerk" else asked.split()
    yield "Well, "
    await dawdle()
    if orders == ["fail"]:
        raise ProviderError("REFUSED")
    if last.role == "user" and orders != ["talk"]:
        other = "billing" if request.agent == "triage" else "triage"
        names = [f"transfer_to_{other}" if order == "transfer" else order for order in orders]
        calls = [
            ToolCall(name, {"input": "Pay."} if name == "clerk" else {}, random.randbytes(6).hex()) for name in names
        ]
        yield Reply("Well, ", tool_calls=calls)
    else:
        yield f"done with {id}"


async def look():
    await dawdle()
    return context().key


def support():
    pay = tool(look, name="pay", approval=True)
    clerk = tool(agent("clerk", model="fake:m", tools=[pay]), name="clerk", description="Pays.")
    settings = {"model": "fake:m", "compact": Compact(tokens=1_000, keep=4)}
    pairs = (("triage", "billing"), ("billing", "triage"))
    return chat("support", [agent(name, tools=[look, pay, clerk, handoff(other)], **settings) for name, other in pairs])


async def work(database):
    async with scripted(model, database) as runtime, runtime.worker([support()]):
        await anyio.sleep(120)


def live(database):
    anyio.run(work, database)


class Trial:
    def __init__(self, runtime, database, dice, tally):
        self.runtime, self.sessions, self.database, self.dice, self.tally = (
            runtime,
            runtime.sessions,
            database,
            dice,
            tally,
        )
        self.workers, self.sent, self.expected = [], {}, []

    def hire(self):
        worker = multiprocessing.get_context("forkserver").Process(target=live, args=(self.database,), daemon=True)
        worker.start()
        self.workers.append(worker)

    def fire(self):
        worker = self.workers.pop(0)
        assert worker.is_alive(), "a worker died by itself"
        worker.kill()
        worker.join()

    async def send(self, replace=None):
        id = f"m{len(self.sent)}"
        text = f"{id} {self.dice.choice(ORDERS)}" + " " * self.dice.choice([0, 0, 900])
        await self.sessions.send(SESSION, text, workflow="support", message_id=id, replace=replace)
        self.sent[id] = text
        self.expected.append(id)

    async def again(self):
        id = self.dice.choice(list(self.sent))
        await self.sessions.send(SESSION, self.sent[id], message_id=id)

    async def edit(self):
        id = self.dice.choice(self.expected[-3:])
        del self.expected[self.expected.index(id) :]
        await self.send(replace=id)

    async def stop(self):
        await self.sessions.cancel_round(SESSION)

    async def answer(self):
        for question in (await self.sessions.get(SESSION)).pending[:1]:
            with suppress(AlreadyAnswered):
                await self.sessions.respond(SESSION, self.dice.random() < 0.7, question.id)

    async def kill(self):
        if self.dice.random() < 0.7:  # Most kills should find a reply under way.
            await self.send()
            with anyio.move_on_after(0.5):
                await reaches(self.runtime, SESSION, "running")
        self.tally["kills of a running chat"] += (await self.sessions.get(SESSION)).status == "running"
        self.hire()
        self.fire()

    async def settle(self):
        with anyio.move_on_after(30):
            while (info := await self.sessions.get(SESSION)).status != "waiting" or info.pending or info.wake_at:
                assert info.status != "failed", info.error
                if info.wake_at:  # Two kills with no progress between them look like a crash loop, which backs off.
                    await self.sessions.resume(SESSION)
                await self.answer()
                await anyio.sleep(0.01)
            return
        raise AssertionError(f"It is stuck: {info}, after {(await self.sessions.events(SESSION))[-8:]}")

    async def play(self, moves):
        try:
            for _ in range(self.dice.randint(1, 2)):
                self.hire()
            for move in ["send", "settle", *self.dice.choices(list(MOVES), list(MOVES.values()), k=moves), "settle"]:
                await getattr(self, move)()
                self.tally[move] += 1
                await anyio.sleep(self.dice.choice([0, 0.005, 0.02, 0.06]))
            with anyio.move_on_after(10):  # A worker ends stopped sub-agents after it has let go of the chat.
                while await self.sessions.list(parent=SESSION, status=["waiting", "running", "interrupted"]):
                    await anyio.sleep(0.01)
        finally:
            while self.workers:
                self.fire()

    async def inspect(self):
        events = await checked_log(self.runtime, await self.sessions.get(SESSION))
        history = msgspec.convert((await self.sessions.state(SESSION))["messages"], list[Message])
        check_valid(history)
        places = [index for index, message in enumerate(history) if message.role == "user"]
        assert [history[index].text for index in places] == [self.sent[id] for id in self.expected]
        excused = stopped_or_failed(events)
        for id, start, end in zip(self.expected, places, [*places[1:], len(history)], strict=True):
            answers = [each.text for each in history[start:end] if "done with" in each.text and each.role != "tool"]
            # The next message came in the middle of a tool loop, so one reply answers both.
            roles = [each.role for each in history[:end] if each.role != "user"]
            was_joined = end < len(history) and roles[-1:] == ["tool"]
            assert answers == [f"Well, done with {id}"] or (not answers and (was_joined or id in excused)), (
                f"{id} got {history[start:end]}"
            )
        for child in await self.sessions.list(parent=SESSION):
            assert child.status in ("completed", "aborted"), f"a sub-agent was left {child.status}"
        assert (difference := (await verify(support(), SESSION, runtime=self.runtime)).difference) is None, difference
        self.tally.update(event.name for event in events if event.name in _COUNTED)


_COUNTED = ("agent:joined", "agent:compacted", "phase:cancelled", "child:started", "workflow:crashed")


def stopped_or_failed(events):
    """The messages whose reply was cut short for a good reason. An edit is none for a message that stays."""
    excused, current, after_edit = set(), None, False
    for event in events:
        payload = event.payload
        if event.name == "state:updated" and payload.message:
            current = payload.message
        elif event.name == "agent:joined":
            current = payload.id
        elif event.name == "agent:failed":
            assert payload.error["code"] == "REFUSED", payload.error
            excused.add(current)
        elif event.name == "phase:cancelled" and not after_edit:
            excused.add(current)
        if event.name != "input:withdrawn":
            after_edit = event.name == "input:message" and payload.replace is not None
    return excused


async def conversation(database, dice, tally):
    async with scripted(model, database) as runtime:
        trial = Trial(runtime, database, dice, tally)
        await trial.play(30)
        await trial.inspect()
    assert await check_database(database) == []


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int, nargs="?", default=20)
    parser.add_argument("--seed", type=int, default=0)
    options, tally = parser.parse_args(), Counter()
    multiprocessing.set_forkserver_preload(
        ["tests.core.durability.kills", "tests.support.flows", "open_scaffold.layers.runtime"]
    )
    with tempfile.TemporaryDirectory() as folder:
        for number in range(options.count):
            try:
                anyio.run(conversation, Path(folder, f"{number}.db"), random.Random(f"{options.seed}:{number}"), tally)
            except AssertionError as error:
                error.add_note(f"Conversation {number} of seed {options.seed}")
                raise
            tally["conversations that held"] += 1
    print("| what | count |\n| --- | --- |")
    for label, times in sorted(tally.items()):
        print(f"| {label} | {times} |")


if __name__ == "__main__":
    main()
