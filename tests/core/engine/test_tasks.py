import anyio
import pytest

from open_scaffold.engine.loop import running_loop
from open_scaffold.engine.tasks import Turnstile, task_group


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
