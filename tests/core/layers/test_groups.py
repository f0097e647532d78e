"""Many running sessions share commits, in which each append keeps its own outcome, on every kind of database."""

import anyio
import pytest

from open_scaffold import append, compute_state_at, context, open_runtime, run
from tests.core.durability.parts import counting
from tests.core.layers.addresses import fresh_address

SESSIONS, ROUNDS = 12, 6


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("kind", ["file", "postgres", "libsql+file", "http"])
async def test_sessions_that_are_signalled_and_cancelled_among_others_keep_their_own_logs(kind, tmp_path):
    scopes, ran = {f"s{number}": anyio.CancelScope() for number in range(SESSIONS)}, []

    async def work(state):
        id, done = context().session_id, len(state["out"])
        ran.append((id, done))
        if id == f"s{done}":
            await context().sessions.signal(id, "hello")
        if id == f"s{done + ROUNDS}":
            tasks.start_soon(cancel_during_the_commit, id)
        return id

    async def cancel_during_the_commit(id):
        await anyio.lowlevel.checkpoint()
        scopes[id].cancel()

    async def run_through(id):
        with scopes[id]:
            await run(flow, runtime=runtime, session_id=id)
        await run(flow, runtime=runtime, session_id=id)

    flow = counting(ROUNDS, work, initial_state={"out": [], "heard": []}, flow={"on_signal": append("heard")})
    with fresh_address(kind, tmp_path) as address:
        async with open_runtime(address) as runtime:
            async with anyio.create_task_group() as tasks:
                for id in scopes:
                    tasks.start_soon(run_through, id)
            for number, id in enumerate(scopes):
                info, log = await runtime.sessions.get(id), await runtime.sessions.events(id)
                assert (info.id, info.status, info.length) == (id, "completed", len(log))
                assert compute_state_at(log) == {"out": [id] * ROUNDS, "heard": ["hello"] * (number < ROUNDS)}
    assert sorted(ran) == sorted((id, done) for id in scopes for done in range(ROUNDS))
