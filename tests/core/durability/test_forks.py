"""Time travel, snapshots, and deleting."""

from datetime import timedelta

import pytest

from open_scaffold import (
    InvalidInput,
    SessionNotFound,
    StateError,
    StepError,
    append,
    compute_state_at,
    context,
    execute,
    phase,
    resume,
    run,
    step,
    workflow,
)
from open_scaffold.engine.log import snapshots
from open_scaffold.engine.log.history import CURSOR, STATE
from open_scaffold.services import unwrap
from open_scaffold_testing import ManualClock
from tests.core.durability.parts import Gate, asking, counting, family, one
from tests.support.flows import blog, names, scripted

SEALS = [{"op": "replace", "path": "/topic", "value": "seals"}]


async def after(runtime, id, name):
    return (await names(runtime, id)).index(name) + 1


async def test_a_patched_fork_goes_its_own_way_and_leaves_its_source_alone(runtime):
    sessions = runtime.sessions
    id = (await run(blog, "otters", runtime=runtime, metadata={"user": 1})).session_id
    log, position = await sessions.events(id), await after(runtime, id, "agent:started")
    fork = await sessions.fork(id, position, SEALS)
    assert (fork.status, fork.forked_from, fork.forked_at, fork.metadata) == ("paused", id, position, {"user": 1})
    assert (await resume(blog, fork.id, runtime=runtime)).state.text == "On: Write about seals."
    assert [event.id for event in await sessions.events(fork.id, 0, position)] == [each.id for each in log[:position]]
    assert await sessions.events(id) == log


async def test_a_question_is_answered_once_in_each_fork(runtime):
    id = (await run(asking(), runtime=runtime)).session_id
    fork = await runtime.sessions.fork(id)
    for each, answer in ((id, True), (fork.id, False)):
        await runtime.sessions.respond(each, answer)
        assert (await resume(asking(), each, runtime=runtime)).state == {"out": [answer]}


async def test_a_fork_has_keys_of_its_own(runtime):
    flow = counting(1, lambda state: context().key)
    first = await run(flow, runtime=runtime)
    fork = await runtime.sessions.fork(first.session_id, await after(runtime, first.session_id, "step:started"))
    assert (await resume(flow, fork.id, runtime=runtime)).state != first.state


async def test_forks_of_forks_outlive_their_sources(runtime):
    sessions, flow = runtime.sessions, counting(6)
    ids = [(await run(flow, runtime=runtime)).session_id]
    for mark, position in (("a", 8), ("b", 17), ("c", 12)):
        ids.append((await sessions.fork(ids[-1], position, [{"op": "add", "path": f"/{mark}", "value": 1}])).id)
        await resume(flow, ids[-1], runtime=runtime)
    log = await sessions.events(ids[-1])
    for id in ids[:-1]:
        await sessions.delete(id)
    assert await sessions.events(ids[-1]) == log
    assert await sessions.state(ids[-1]) == {"out": [1] * 6, "a": 1, "c": 1}


@pytest.mark.parametrize("ending", ["completed", "aborted", "failed"])
async def test_a_session_that_has_ended_can_be_forked_at_its_end(runtime, ending):
    if ending == "failed":
        with pytest.raises(StepError):
            await run(counting(1, lambda state: 1 / 0), runtime=runtime, session_id="s")
    elif ending == "aborted":
        async with execute(counting(1, Gate().run), runtime=runtime, session_id="s") as execution:
            await runtime.sessions.wait_for("s", "step:started")
            await execution.abort()
    else:
        await run(counting(1), runtime=runtime, session_id="s")
    result = await resume(counting(1), (await runtime.sessions.fork("s")).id, runtime=runtime)
    assert (result.status, result.state) == ("completed", {"out": [1]})


@pytest.mark.parametrize(
    ("position", "patches", "error", "message"),
    [
        (999, (), InvalidInput, "999 is out of range.* give 0 to"),
        (-1, (), InvalidInput, "out of range"),
        (True, (), InvalidInput, "out of range"),
        (1, (), InvalidInput, "no state yet"),
        (None, [{"op": "replace", "path": "/topik", "value": 1}], StateError, "no key 'topik'"),
        (None, [{"op": "replace", "path": "", "value": 1}], StateError, "must stay an object"),
        (None, [{"op": "add", "path": "/x", "value": float("nan")}], StateError, "/value"),
        (None, SEALS[0], StateError, "must be a list"),
    ],
)
async def test_a_fork_that_cannot_be_made_names_the_cause(runtime, position, patches, error, message):
    id = (await run(blog, "otters", runtime=runtime)).session_id
    with pytest.raises(error, match=message):
        await runtime.sessions.fork(id, position, patches)
    assert len(await runtime.sessions.list()) == 1


async def test_a_fork_never_repeats_the_work_of_a_child_that_was_deleted(runtime):
    sessions, counted = runtime.sessions, []
    flow = family(lambda state: counted.append(1))
    id = (await run(flow, runtime=runtime)).session_id
    asked, during = await after(runtime, id, "input:requested"), await sessions.fork(id)
    await sessions.respond(id, "Ada")
    await resume(flow, id, runtime=runtime)
    afterwards = await sessions.fork(id)
    await sessions.delete(id)
    fork = await sessions.fork(during.id, asked)
    await sessions.respond(fork.id, "Bo")
    assert (await resume(flow, fork.id, runtime=runtime)).state == {"out": {"out": [None, "Bo"]}}
    assert counted == [1]
    with pytest.raises(InvalidInput, match="whose log was deleted"):
        await sessions.fork(afterwards.id, asked)


def count_reads(store):
    """Gives a list that gets the number of events that each page of a log goes through from now on."""
    read_page, counts = store.read_page, []

    async def counted(id, start, *arguments):
        result = await read_page(id, start, *arguments)
        counts.append(unwrap(result)[1] - start)
        return result

    store.read_page = counted
    return counts


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_snapshots_spare_reading_and_can_be_lost_or_damaged(runtime):
    sessions = runtime.sessions
    id = (await run(counting(1100), runtime=runtime)).session_id
    log = await sessions.events(id)

    async def events_read():
        counts.clear()
        for position in (4_100, len(log)):
            assert await sessions.state(id, position) == compute_state_at(log, position)
        fork = await sessions.fork((await sessions.fork(id, 4_300)).id, 4_200)
        assert len((await resume(counting(1060), fork.id, runtime=runtime)).state["out"]) == 1060
        return sum(counts)

    counts = count_reads(runtime.store)
    assert await events_read() < 4_000
    for projection in (CURSOR, STATE):
        unwrap(await runtime.snapshots.save(id, projection.kind, 4_050, b'{"last_id": '))
    assert await events_read() > 10_000
    unwrap(await runtime.snapshots.delete(id))
    assert await events_read() > 10_000


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_large_state_is_read_from_snapshots_of_its_patches_whichever_are_lost(runtime, monkeypatch):
    monkeypatch.setattr(snapshots, "_LONG_GAP", 8_000)  # At its real size, this would take a minute.

    async def number(state, item):
        return item

    count = phase(
        run=step("count", run=number, update=append("out")), for_each=lambda _: range(7000), parallel=7000, next="end"
    )
    flow = workflow(
        "large", initial_state={"text": "x" * 1_100_000, "out": []}, phases={"count": count, "end": phase.terminal()}
    )
    sessions, load = runtime.sessions, runtime.snapshots.load
    id = (await run(flow, runtime=runtime)).session_id
    log, fork = await sessions.events(id), await sessions.fork(id, 20_500)
    at, data = unwrap(await load(id, STATE.kind, len(log)))
    assert at > 14_000
    assert len(data) < 1_000_000

    async def events_read():
        counts.clear()
        assert await sessions.state(id) == compute_state_at(log)
        assert await sessions.state(fork.id) == compute_state_at(log, 20_500)
        return sum(counts)

    counts = count_reads(runtime.store)
    after_it = len(log) - at + fork.length - at
    assert await events_read() == after_it
    before, _ = unwrap(await load(id, STATE.kind, at - 1))
    unwrap(await runtime.snapshots.save(id, STATE.kind, before, b"{"))
    assert await events_read() > after_it + 14_000


async def test_delete_takes_the_children_and_refuses_a_child_alone(runtime):
    id = (await run(family(), runtime=runtime)).session_id
    (child,) = await runtime.sessions.list(parent=id)
    with pytest.raises(InvalidInput, match=f"child of {id}"):
        await runtime.sessions.delete(child.id)
    await runtime.sessions.delete(id)
    assert await runtime.sessions.list() == []
    with pytest.raises(SessionNotFound):
        await runtime.sessions.delete(id)


async def test_prune_goes_by_age_and_status_and_spares_what_is_in_use():
    clock, gate = ManualClock(), Gate()

    async def pruned(**which):
        return [info.id for info in await sessions.prune(**which)]

    async with scripted(clock=clock) as runtime:
        sessions = runtime.sessions
        await run(counting(1), runtime=runtime, session_id="old")
        await run(family(one), runtime=runtime, session_id="waiting")
        await sessions.abort((await sessions.start("flow", session_id="aborted")).id)
        clock.advance(timedelta(days=31))
        await run(counting(1), runtime=runtime, session_id="new")
        assert await pruned(older_than=timedelta(days=30), dry_run=True) == ["aborted", "old"]
        assert await pruned(older_than=timedelta(days=30)) == ["aborted", "old"]
        assert await pruned(status=[]) == []
        with pytest.raises(InvalidInput, match="Did you mean 'completed'"):
            await pruned(status="complete")
        async with execute(counting(1, gate.run), runtime=runtime, session_id="running"):
            await gate.begun.wait()
            assert await pruned(status=["waiting", "running"]) == ["waiting"]
            gate.opened.set()
        assert [info.id for info in await sessions.list()] == ["running", "new"]
