"""A delete leaves nothing behind, or can be finished by repeating it."""

import anyio
import pytest
from returns.result import Failure

from open_scaffold import InMemoryEventStore, SessionBusy, SessionNotFound, StoreError, human, run, subflow
from open_scaffold.engine.admin import sessions as sessions_module
from open_scaffold.services import unwrap
from tests.core.layers.addresses import fresh_address
from tests.support.flows import one_phase, scripted


def above(child, name):
    return one_phase(name=name, run=subflow(child, input=lambda state, item: None), for_each=lambda _: "ab", parallel=2)


TREE = above(above(one_phase(name="leaf", human=human.approval("Go on?")), "middle"), "top")
"""Seven sessions, all waiting."""


class OwnStore(InMemoryEventStore):
    """It deletes one session at a time, and fails once after so many."""

    deletes_left = -1

    async def delete(self, session_id):
        self.deletes_left -= 1
        return Failure(StoreError("Cut short.")) if self.deletes_left == -1 else await super().delete(session_id)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["file", "http", "postgres"])
async def on_sql(request, tmp_path):
    with fresh_address(request.param, tmp_path) as address:
        async with scripted(database=address) as runtime:
            await run(TREE, runtime=runtime, session_id="s")
            yield runtime


@pytest.mark.parametrize("done", range(7))
@pytest.mark.parametrize("how", ["delete", "prune"])
async def test_one_that_is_cut_short_is_finished_by_repeating_it(how, done):
    async with scripted(store=(store := OwnStore()), database=None) as runtime:
        sessions = runtime.sessions
        await run(TREE, runtime=runtime, session_id="s")
        if how == "prune":
            await sessions.abort("s")
        remove = sessions.prune if how == "prune" else lambda: sessions.delete("s")
        store.deletes_left = done
        with pytest.raises(StoreError):
            await remove()
        assert len(left := await sessions.list()) == 7 - done
        assert how == "prune" or not done or "s" not in [info.id for info in left]
        await remove()
        assert await sessions.list() == []
        with pytest.raises(SessionNotFound):
            await sessions.delete("s")


async def test_a_held_child_refuses_the_whole_delete(on_sql, monkeypatch):
    monkeypatch.setattr(sessions_module, "_BRIEF_HOLD", 0)
    before = await on_sql.sessions.list()
    unwrap(await on_sql.store.acquire(before[0].id))
    with pytest.raises(SessionBusy) as refusal:
        await on_sql.sessions.delete("s")
    assert refusal.value.session_id == before[0].id
    assert await on_sql.sessions.prune(status="waiting") == []
    assert await on_sql.sessions.list() == before


async def test_a_child_that_is_held_briefly_is_waited_for_so_an_import_can_follow(on_sql, tmp_path):
    sessions = on_sql.sessions
    await sessions.export("s", tmp_path / "s.jsonl")
    lease = unwrap(await on_sql.store.acquire((await sessions.list())[0].id))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(sessions.delete, "s")
        await anyio.sleep(0.2)
        unwrap(await on_sql.store.release(lease))
    assert await sessions.list() == []
    await sessions.import_(tmp_path / "s.jsonl")
    assert len(await sessions.list()) == 7


@pytest.mark.parametrize("how", ["their parent's id", "their own ids", "prune"])
async def test_orphans_can_be_removed(runtime, how):
    sessions = runtime.sessions
    await run(TREE, runtime=runtime, session_id="s")
    unwrap(await runtime.store.delete("s"))
    assert await sessions.prune() == []  # a child that was imported alone looks the same, and can still run
    if how == "prune":
        await sessions.prune(status="waiting")
    else:
        for id in ["s"] if how == "their parent's id" else [info.id for info in await sessions.list(parent="s")]:
            await sessions.delete(id)
    assert await sessions.list() == []
