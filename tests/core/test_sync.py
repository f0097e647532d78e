import asyncio
import inspect
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from contextvars import ContextVar

import anyio
import pytest
from jupyter_client.manager import start_new_kernel

from open_scaffold import (
    ConfigError,
    InvalidInput,
    SessionNotFound,
    Sessions,
    open_runtime,
    open_runtime_sync,
    resume,
    resume_sync,
    run,
    run_sync,
)
from tests.core.durability.parts import asking, counting
from tests.support.needs import ROOT


@pytest.fixture(autouse=True)
def default_database(tmp_path, monkeypatch):
    monkeypatch.setenv("SCAFFOLD_DATABASE", str(tmp_path / "a.db"))


@pytest.mark.parametrize(("blocking", "original"), [(run_sync, run), (resume_sync, resume)])
def test_the_arguments_are_those_of_the_async_function(blocking, original):
    assert str(inspect.signature(blocking)).replace("SyncRuntime", "Runtime") == str(inspect.signature(original))


def test_a_question_is_asked_answered_and_resumed():
    flow = asking()
    waiting = run_sync(flow, metadata={"tenant": "a"})
    with open_runtime_sync() as runtime:
        assert [each.status for each in runtime.sessions.list(metadata={"tenant": "a"})] == ["waiting"]
        runtime.sessions.respond(waiting.session_id, True)
        with pytest.raises(SessionNotFound):
            runtime.sessions.get("nobody")
        assert all(callable(getattr(runtime.sessions, name)) for name in vars(Sessions) if name[0] != "_")
    assert resume_sync(flow, waiting.session_id).state["out"] == [True]


def test_a_step_sees_the_callers_context_variables():
    user = ContextVar("user")
    user.set("caller")
    assert run_sync(counting(1, lambda state: user.get())).state["out"] == ["caller"]


def test_a_worker_runs_in_the_background_while_the_log_is_followed():
    flow = counting(3)
    with open_runtime_sync() as runtime, runtime.worker([flow], concurrency=1) as worker:
        id = runtime.sessions.start(flow.name).id
        with runtime.sessions.follow(id, names="step:completed") as events:
            assert len(list(events)) == 3
        worker.drain()
        assert runtime.sessions.get(id).status == "completed"


@pytest.mark.parametrize("shared", [True, False])
def test_ctrl_c_leaves_the_session_resumable_at_once(shared):
    calls = []

    async def interrupted_once(state):
        calls.append(len(state["out"]))
        if calls == [0, 1]:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await anyio.sleep_forever()

    flow = counting(3, interrupted_once)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with open_runtime_sync() as runtime:
            with pytest.raises(KeyboardInterrupt):
                run_sync(flow, session_id="s", runtime=runtime if shared else None)
            assert resume_sync(flow, "s", runtime=runtime).status == "completed"
    finally:
        signal.signal(signal.SIGINT, previous)
    assert calls == [0, 1, 1, 2]


async def test_a_blocking_call_refuses_an_async_runtime():
    async with open_runtime() as runtime:
        with pytest.raises(InvalidInput, match="open_runtime_sync"):
            run_sync(counting(1), runtime=runtime)


def test_an_async_call_refuses_a_blocking_runtime():
    with open_runtime_sync() as blocking, pytest.raises(InvalidInput, match=r"open_runtime\(\).*SyncRuntime"):
        asyncio.run(run(counting(1), runtime=blocking))


def test_a_blocking_call_on_the_runtimes_own_loop_is_refused():
    async def listing(state):
        runtime.sessions.list()

    with open_runtime_sync() as runtime, pytest.raises(ConfigError, match="wait for itself"):
        run_sync(counting(1, listing), runtime=runtime)


def test_closing_ends_the_calls_of_other_threads_and_refuses_new_ones():
    started = threading.Event()

    async def endless(state):
        started.set()
        await anyio.sleep_forever()

    with ThreadPoolExecutor() as threads:
        with open_runtime_sync() as runtime:
            running = threads.submit(run_sync, counting(1, endless), runtime=runtime, session_id="s")
            assert started.wait(30)
        with pytest.raises(ConfigError, match="closed"):
            running.result()
    with pytest.raises(ConfigError, match="closed"):
        runtime.sessions.list()
    assert resume_sync(counting(1), "s").status == "completed"


def test_python_exits_with_a_runtime_and_a_worker_left_open():
    script = """
from contextlib import ExitStack
from open_scaffold import open_runtime_sync, phase, workflow
stack = ExitStack()
runtime = stack.enter_context(open_runtime_sync())
stack.enter_context(runtime.worker([workflow("w", initial_state={}, phases={"done": phase.terminal()})]))
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=40)
    assert (ran.returncode, ran.stderr) == (0, "")


def test_closing_in_another_task_raises_the_error_of_a_task_and_no_other():
    async def fail():
        raise KeyError("mine")

    async def main():
        stack = AsyncExitStack()
        runtime = await asyncio.create_task(stack.enter_async_context(open_runtime()))
        runtime.tasks.start_soon(fail)
        await anyio.wait_all_tasks_blocked()
        with pytest.raises(KeyError, match="mine"):
            await stack.aclose()

        await asyncio.create_task(stack.enter_async_context(open_runtime()))
        try:
            raise ValueError("handled already")
        except ValueError:
            await stack.aclose()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


CELLS = [
    """
from contextlib import AsyncExitStack, ExitStack
from open_scaffold import *
from tests.core.durability.parts import counting
flow, stack, blocking_stack = counting(2), AsyncExitStack(), ExitStack()
runtime = await stack.enter_async_context(open_runtime())
""",
    "await stack.enter_async_context(runtime.worker([flow]))",
    "await runtime.sessions.wait_for((await runtime.sessions.start(flow.name)).id, 'workflow:completed')",
    "await stack.aclose()",
    "assert run_sync(flow).status == 'completed'",
    "blocking = blocking_stack.enter_context(open_runtime_sync())",
    "blocking_stack.enter_context(blocking.worker([flow]))",
    "blocking.sessions.wait_for(blocking.sessions.start(flow.name).id, 'workflow:completed')",
    "assert len(blocking.sessions.list(status='completed')) == 3",
    "blocking_stack.close()",
]


def test_runtimes_and_workers_open_in_one_notebook_cell_and_close_in_another(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    kernel, client = start_new_kernel(cwd=ROOT)
    try:
        for cell in CELLS:
            reply = client.execute_interactive(cell, timeout=60)["content"]
            assert reply["status"] == "ok", (cell, reply.get("evalue"))
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
