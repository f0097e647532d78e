"""Deleting, importing and damaged rows, beside Temporal's workers."""

import sqlite3
from contextlib import closing

import anyio
import pytest

from open_scaffold import human, run, subflow
from tests.support.flows import blog, one_phase
from tests.temporal.parts import reaches, until

child = one_phase(name="child", human=human.approval("Go on?"))
parent = one_phase(
    name="parent", run=subflow(child, input=lambda state, item: None), for_each=lambda _: "ab", parallel=2
)


async def test_an_import_can_follow_a_delete_while_a_late_turn_holds_a_child(cluster, tmp_path):
    async with cluster.worker(parent) as sessions, cluster.runtime() as other:
        await sessions.start("parent", session_id="p")
        await reaches(sessions, "p", "waiting")
        await cluster.histories()
        await sessions.export("p", tmp_path / "p.jsonl")
        # A turn takes the lease before it can see that a waiting child has nothing to do.
        lease = (await other.store.acquire((await sessions.list(parent="p"))[0].id)).unwrap()

        async def end_turn():
            await anyio.sleep(0.3)
            await other.store.release(lease)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(end_turn)
            await sessions.delete("p")
            await sessions.import_(tmp_path / "p.jsonl")
        for request in (await sessions.get("p")).pending:
            await sessions.respond("p", True, request.id)
        await reaches(sessions, "p", "completed")


@pytest.mark.parametrize("damaged", ["id = 'bad'", "parent = 'bad'"], ids=["itself", "its children"])
async def test_a_damaged_session_is_left_alone_while_the_others_run(cluster, damaged, caplog):
    async with cluster.runtime() as runtime:
        asked = (await run(parent, runtime=runtime, session_id="bad")).pending[0]
        await runtime.sessions.respond("bad", True, asked.id)
        for id in "ab":
            await runtime.sessions.start("blog", "otters", session_id=id)
    with closing(sqlite3.connect(cluster.database)) as connection, connection:
        connection.execute(f"UPDATE chunks SET data = x'00' WHERE log IN (SELECT log FROM sessions WHERE {damaged})")
        connection.execute(f"UPDATE sessions SET info = '' WHERE {damaged} OR id = 'a'")
    async with cluster.worker(parent, blog) as sessions:
        for id in "ab":
            await reaches(sessions, id, "waiting")
        await until(lambda: "Session bad of" in caplog.text)
        await anyio.sleep(2)
        assert caplog.text.count("Session bad of") <= 3
        await sessions.delete("bad")
        assert [info.id for info in await sessions.list()] == ["b", "a"]
