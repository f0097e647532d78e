"""What a resumed session finds: its results, its types, its context. And what that costs on disk."""

import dataclasses
import enum
import random
from dataclasses import dataclass, field

import anyio
import pytest
import svcs

from open_scaffold import (
    InMemoryEventStore,
    ScaffoldError,
    StateError,
    agent,
    append,
    assign,
    context,
    execute,
    human,
    resume,
    run,
    step,
    subflow,
)
from open_scaffold.domain.state import MAX_DEPTH, MAX_VALUE_BYTES
from open_scaffold.services import unwrap
from tests.core.durability.parts import asking, counting, family
from tests.support.flows import collect, one_phase, payloads, scripted


async def test_steps_that_finish_in_another_order_after_a_restart_reach_their_own_updates():
    async def life(order, runtime):
        turns = {name: anyio.Event() for name in "abc"}

        def work(name):
            async def wait(state):
                await turns[name].wait()
                ran.append(name)
                return name.upper()

            return step(name, run=wait, update=assign(name))

        flow = one_phase({}, run=[work(name) for name in "abc"])
        with anyio.CancelScope() as process:
            async with execute(flow, runtime=runtime, session_id="s") as execution:
                for name in order:
                    turns[name].set()
                    async for event in execution:
                        if event.name == "step:completed":
                            break
                if len(ran) == 3:
                    return await execution.result()
                process.cancel()
        return None

    ran = []
    async with scripted() as runtime:
        await life("b", runtime)
        assert (await runtime.sessions.get("s")).status == "interrupted"
        assert list((await life("ca", runtime)).state.items()) == [("a", "A"), ("b", "B"), ("c", "C")]
    assert ran == ["b", "c", "a"]


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Swatch:
    colour: Colour


@dataclass
class Typed:
    swatches: list[Swatch] = field(default_factory=list)
    by_number: dict[int, str] = field(default_factory=dict)
    pairs: set[tuple[int, str]] = field(default_factory=set)
    derived: int = field(init=False, default=0)


async def test_declared_types_are_the_same_after_a_resume(tmp_path):
    def fill(output, draft):
        draft.swatches.append(Swatch(Colour.RED))
        draft.by_number[7] = "seven"
        draft.pairs.add((1, "a"))
        draft.derived = 5

    flow = one_phase(Typed(), run=step("fill", run=lambda state: None, update=fill), human=human.approval("Go?"))
    async with scripted(database=tmp_path / "a.db") as runtime:
        live = await run(flow, runtime=runtime)
    async with scripted(database=tmp_path / "a.db") as runtime:
        resumed = await resume(flow, live.session_id, runtime=runtime)
    expected = ([(Colour.RED,)], {7: "seven"}, {(1, "a")}, 5)
    assert dataclasses.astuple(live.state) == dataclasses.astuple(resumed.state) == expected
    assert type(resumed.state.swatches[0]) is Swatch


async def test_nothing_is_seen_or_started_before_what_it_follows_is_stored():
    store, stored, faults = InMemoryEventStore(), [0], []

    def noting(write, info_of):
        async def wrapped(*arguments):
            result = await write(*arguments)
            stored[0] = info_of(arguments).length
            return result

        return wrapped

    class Observer:
        def event(self, event):
            faults.append(event.position >= stored[0])

    async def count_results(state):
        return sum(event.name == "step:completed" for event in unwrap(await store.read("s")))

    store.begin, store.append = noting(store.begin, lambda a: a[0].info), noting(store.append, lambda a: a[2])
    async with scripted(store=store) as runtime:
        runtime.bus.subscribe("s", lambda id, events: [Observer().event(event) for event in events])
        result = await run(counting(5, count_results), runtime=runtime, session_id="s", observer=Observer())
    assert result.state == {"out": [0, 1, 2, 3, 4]}
    assert faults == [False] * 2 * stored[0]


async def test_a_stream_dropped_during_a_childs_work_is_rejoined_without_a_gap():
    async def report(state):
        context().emit("note", 1)

    async with scripted() as runtime:
        id, seen = (await runtime.sessions.start("parent")).id, []
        async with runtime.worker([family(report)]):
            while not seen or seen[-1].name != "workflow:completed":
                async with runtime.sessions.follow(id, len(seen)) as events:
                    seen.append(await anext(events))
                if seen[-1].name == "input:requested":
                    await runtime.sessions.respond(id, "Ada")
        assert seen == await runtime.sessions.events(id)
        assert "note" in [event.name for event in seen]


async def test_context_tells_of_the_call_and_every_call_has_its_own_key():
    async def look(state, item):
        here = context()
        here.metadata["user"].clear()
        here.progress(0.5, "half")
        return [here.key, here.session_id, here.metadata, here.attempt, len(here.state["out"])]

    flow = one_phase(run=collect(look), for_each=lambda state: "ab", until=lambda state: len(state["out"]) == 4)
    async with scripted() as runtime:
        seen = []
        for _ in range(2):  # an id that is used again must not bring its keys back
            seen += (await run(flow, runtime=runtime, session_id="s", metadata={"user": [1]})).state["out"]
            assert [each.message for each in await payloads(runtime, "s", "progress:updated")] == ["half"] * 4
            await runtime.sessions.delete("s")
    assert len({key for key, *_ in seen}) == 8
    assert [rest for _, *rest in seen[1:3]] == [["s", {"user": [1]}, 1, 0], ["s", {"user": [1]}, 1, 2]]
    with pytest.raises(ScaffoldError, match="only inside a step"):
        context()


async def test_services_are_shared_or_per_run_and_close_in_reverse_order():
    story, registry = [], svcs.Registry()

    def factory(name):
        async def make():
            story.append(f"open {name}")
            yield name
            story.append(f"close {name}")

        return make

    registry.register_factory(str, factory("database"))
    registry.register_factory(bytes, factory("mailer"))
    registry.register_value(list, shared := [], on_registry_close=lambda: story.append("close shared"))

    async def use(state):
        (await context().services.aget(list)).append(await context().services.aget(str))
        await context().services.aget(bytes)

    flow = counting(4, use, human=human.approval("Go?"), on_response=append("out"))
    async with scripted(services=registry) as runtime:
        id = (await run(flow, runtime=runtime)).session_id
        await runtime.sessions.respond(id, True)
        await resume(flow, id, runtime=runtime)
    assert shared == ["database"] * 2
    assert story == ["open database", "open mailer", "close mailer", "close database"] * 2 + ["close shared"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_disk_grows_with_the_list_alone_also_when_every_prompt_holds_it_all(tmp_path):
    dice = random.Random(0)
    constant = dice.randbytes(50_000).hex()

    async def model(request):
        return dice.randbytes(100).hex()

    async def size(rounds):
        talk = agent("talk", model="fake:m", prompt=lambda state: "\n".join(state["out"]) or "Go", update=append("out"))
        flow = one_phase({"constant": constant, "out": []}, run=talk, until=lambda state: len(state["out"]) == rounds)
        async with scripted(model, database=tmp_path / f"{rounds}.db") as runtime:
            await run(flow, runtime=runtime)
        return (tmp_path / f"{rounds}.db").stat().st_size

    small, large = await size(100), await size(400)
    assert (large - small) / 300 < 4_000  # a prompt is up to 80 KB, and the constant 100 KB


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_limits_hold_for_each_value_but_a_state_may_grow_past_them():
    nested = []
    for _ in range(MAX_DEPTH):
        nested = [nested]
    half = "x" * (MAX_VALUE_BYTES // 2 + 1)
    grow = step("grow", run=lambda state, item: None, update=lambda output, draft, item: draft.update({item: half}))
    async with scripted(store=InMemoryEventStore()) as runtime:
        for value, limit in ((nested, "100 levels"), (half * 2, "64 MiB")):
            with pytest.raises(StateError, match=limit):
                await run(counting(1, lambda state, value=value: value), runtime=runtime)
        flow = asking(run=grow, for_each=lambda state: "ab")
        id = (await run(flow, runtime=runtime)).session_id
        assert (await resume(flow, id, runtime=runtime)).status == "waiting"


async def test_a_child_is_resumed_through_its_parent():
    child = asking(name="child")
    async with scripted() as runtime:
        id = (await run(one_phase(run=subflow(child)), runtime=runtime)).session_id
        (info,) = await runtime.sessions.list(parent=id)
        with pytest.raises(ScaffoldError, match=f"child of {id}"):
            await resume(child, info.id, runtime=runtime)
