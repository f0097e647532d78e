import sqlite3
from contextlib import closing
from contextvars import ContextVar

import anyio
import pytest

from open_scaffold import open_runtime, run
from open_scaffold.concurrency.loop import running_loop
from open_scaffold.concurrency.tasks import Turnstile, task_group
from tests.core.durability.parts import counting
from tests.support.flows import names, scripted


async def test_a_turnstile_admits_in_order_and_loses_no_place_to_a_cancelled_waiter():
    turnstile, entered = Turnstile(running_loop(), 1), []

    async def enter(name, scope):
        with scope:
            async with turnstile:
                entered.append(name)

    scopes = {name: anyio.CancelScope() for name in "abc"}
    async with anyio.create_task_group() as tasks, turnstile:
        for name, scope in scopes.items():
            tasks.start_soon(enter, name, scope)
            await anyio.wait_all_tasks_blocked()
        scopes["a"].cancel()
        await anyio.wait_all_tasks_blocked()
        assert entered == []
    await enter("d", anyio.CancelScope())
    assert entered == ["b", "c", "d"]


async def test_a_task_group_raises_its_error_bare():
    async def fail():
        raise KeyError("mine")

    with pytest.raises(KeyError):
        async with task_group() as tasks:
            tasks.start_soon(fail)
            await anyio.sleep_forever()


async def test_a_step_sees_its_callers_context_variables_and_none_of_an_earlier_steps():
    user = ContextVar("user")
    user.set("caller")

    async def meddling(state):
        seen = user.get()
        if len(state["out"]) % 2:
            user.set("step")
        return seen

    async with scripted() as runtime:
        assert (await run(counting(5, meddling), runtime=runtime)).state["out"] == ["caller"] * 5


async def test_a_result_whose_commit_is_cancelled_is_logged_and_published_once(tmp_path):
    published, calls = [], []
    async with open_runtime(tmp_path / "a.db") as runtime:
        runtime.bus.subscribe("s", lambda _, events: published.extend(event.name for event in events))
        with closing(sqlite3.connect(tmp_path / "a.db")) as rival:

            async def locking(state):
                calls.append(rival.execute("BEGIN IMMEDIATE"))

            async with anyio.create_task_group() as tasks:
                tasks.start_soon(lambda: run(counting(1, locking), runtime=runtime, session_id="s"))
                while not calls:
                    await anyio.sleep(0.005)
                await anyio.wait_all_tasks_blocked()
                tasks.cancel_scope.cancel()
                with anyio.CancelScope(shield=True):
                    await anyio.wait_all_tasks_blocked()
                rival.rollback()
        assert published == await names(runtime, "s")
        assert published.count("step:completed") == 1
