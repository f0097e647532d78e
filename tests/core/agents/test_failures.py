import logging
import subprocess
import sys
import threading
from datetime import timedelta

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from returns.result import Failure

from open_scaffold import (
    AgentError,
    InMemoryEventStore,
    InvalidInput,
    ProviderError,
    Retry,
    ScaffoldError,
    StepError,
    StoreError,
    WaitTimeout,
    context,
    execute,
    resume,
    run,
)
from tests.core.agents.parts import SkippingClock, until, using
from tests.support.flows import collect, names, one_phase, payloads, scripted


def raising(*errors):
    """A step's or model's function that raises these in turn, and then gives "ok"."""
    left = list(errors)

    async def function(_):
        if left:
            raise left.pop(0)
        return "ok"

    return function


def stepping(function, **settings):
    return one_phase(run=collect(function, "fetch", **settings))


@given(st.floats(0, 1e6), st.floats(0, 1e6), st.integers(1, 10_000), st.floats(0, 1))
def test_a_delay_never_shrinks_and_is_bounded(backoff, longest, failures, chance):
    retry = Retry(backoff=backoff, max_backoff=longest)
    assert backoff <= retry.delay(failures, chance) <= retry.delay(failures + 1, chance) <= max(backoff, longest) * 1.25


async def test_backoff_doubles_with_jitter():
    clock, retry = SkippingClock(), Retry(attempts=5, backoff=timedelta(seconds=10), max_backoff=50)
    async with scripted(clock=clock) as runtime:
        assert (await run(stepping(raising(*[OSError()] * 4), retry=retry), runtime=runtime)).state["out"] == ["ok"]
    jitter = [wait / plain for wait, plain in zip(clock.waits, [10, 20, 40, 50], strict=True)]
    assert all(1 <= each <= 1.25 for each in jitter)
    assert len(set(jitter)) > 1


async def test_a_resume_goes_on_with_the_attempts_that_remain():
    attempts = []

    async def down(state):
        attempts.append(context().attempt)
        raise OSError("down")

    flow = stepping(down, retry=Retry(attempts=4))
    async with scripted(clock=SkippingClock()) as runtime:
        with pytest.raises(StepError, match="Step 'fetch' failed: OSError: down") as failure:
            await run(flow, runtime=runtime, session_id="s")
        fork = await runtime.sessions.fork("s", (await runtime.sessions.wait_for("s", "step:retried")).position + 1)
        with pytest.raises(StepError):
            await resume(flow, fork.id, runtime=runtime)
    assert attempts == [1, 2, 3, 4, 2, 3, 4]
    assert (failure.value.step, type(failure.value.__cause__)) == ("fetch", OSError)


async def test_rate_limits_and_network_faults_are_retried_by_default_and_retry_after_is_honoured():
    clock = SkippingClock()
    model = raising(ProviderError("RATE_LIMITED", retry_after=timedelta(seconds=90)), ProviderError("NETWORK"))
    async with scripted(model, clock=clock) as runtime:
        assert (await run(using(), runtime=runtime)).state["out"] == ["ok"]
    assert clock.waits[0] == 90
    assert 1 <= clock.waits[1] <= 1.25


@pytest.mark.parametrize("code", ["AUTH_FAILED", "CONTEXT_EXCEEDED", "REFUSED", "TRUNCATED"])
async def test_what_is_not_retryable_is_never_retried(code):
    async with scripted(raising(ProviderError(code))) as runtime:
        with pytest.raises(AgentError) as failure:
            await run(using(retry=Retry(attempts=9, backoff=0)), runtime=runtime)
    form = failure.value.to_dict()
    assert (form["code"], form["category"], form["retryable"]) == (code, "integration", False)
    assert (failure.value.agent, form["cause"]["type"]) == ("helper", "ProviderError")


async def test_a_retry_voids_the_text_of_the_broken_attempt():
    attempts = []

    async def model(request):
        attempts.append(1)
        for _ in range(10):
            yield "a"
        if len(attempts) == 1:
            raise ProviderError("NETWORK")
        yield "!"

    async with scripted(model, clock=SkippingClock()) as runtime:
        result = await run(using(), runtime=runtime)
        deltas = await payloads(runtime, result.session_id, "text:delta")
    assert {each.attempt for each in deltas} == {1, 2}
    assert ["".join(each.delta for each in deltas if each.attempt == 2)] == result.state["out"] == ["a" * 10 + "!"]


async def test_abort_in_a_reply_keeps_the_text_and_marks_it_unfinished():
    async def model(request):
        yield "So far"
        await anyio.sleep_forever()

    async with scripted(model) as runtime, execute(using(), runtime=runtime, session_id="s") as execution:
        delta = (await runtime.sessions.wait_for("s", "text:delta")).payload
        await execution.abort("Enough.")
        result = await execution.result()
        (aborted,) = await payloads(runtime, "s", "workflow:aborted")
    assert (result.status, result.reason, delta.delta, aborted.unfinished) == ("aborted", "Enough.", "So far", ["1.0"])


@pytest.mark.parametrize(("retry", "attempts"), [(None, 1), (Retry(attempts=2, backoff=0), 2)])
async def test_a_timeout_is_retried_only_on_request(retry, attempts):
    began = []

    async def stuck(_):
        began.append(1)
        await anyio.sleep_forever()

    async with scripted(stuck) as runtime:
        for flow in (using(timeout=0.01, retry=retry), stepping(stuck, timeout=0.01, retry=retry)):
            with pytest.raises((AgentError, StepError)) as failure:
                await run(flow, runtime=runtime)
            assert failure.value.code == "TIMEOUT"
    assert len(began) == 2 * attempts


async def test_a_step_is_not_retried_while_its_thread_lives():
    trace, may_end = [], threading.Event()

    def slow(state):
        trace.append("in")
        if len(trace) == 1:
            may_end.wait(60)
            context().emit("too:late")
        trace.append("out")
        return len(trace)

    flow = stepping(slow, timeout=0.3, retry=Retry(attempts=20, backoff=0))
    async with scripted() as runtime, execute(flow, runtime=runtime, session_id="s") as execution:
        await until(lambda: trace)
        retried = await runtime.sessions.wait_for("s", "step:retried")
        await runtime.sessions.wait_for("s", "step:started", start=retried.position)
        await anyio.wait_all_tasks_blocked()
        may_end.set()
        assert (await execution.result()).state["out"] != [2]
        assert "too:late" not in await names(runtime, "s")
    assert trace[:4] == ["in", "out", "in", "out"]


async def test_a_lambda_may_give_a_coroutine():
    async with scripted() as runtime:
        assert (await run(stepping(lambda state: raising()(state)), runtime=runtime)).state["out"] == ["ok"]


async def test_on_error_gets_the_typed_error_after_the_last_attempt():
    def recover(error, draft):
        draft["out"].append([type(error).__name__, error.code, str(error.__cause__)])
        return "done"

    fetch = collect(raising(OSError("first"), OSError("second")), retry=Retry(attempts=2, backoff=0))
    async with scripted() as runtime:
        result = await run(one_phase(run=fetch, on_error=recover), runtime=runtime)
    assert result.state["out"] == [["StepError", "STEP_FAILED", "second"]]


async def test_details_that_cannot_be_stored_do_not_lose_the_failure():
    error = ScaffoldError("Declined.", code="DECLINED", details={"card": object, "score": float("nan"), "tries": 2})
    async with scripted() as runtime:
        with pytest.raises(StepError):
            await run(stepping(raising(error)), runtime=runtime, session_id="s")
        stored = (await runtime.sessions.get("s")).error
    assert stored["details"] == {"card": "<class 'object'>", "score": "nan", "tries": 2, "name": "fetch"}


async def test_a_store_fault_inside_a_call_does_not_fail_the_session():
    class Store(InMemoryEventStore):
        async def get(self, id):
            return Failure(StoreError("locked")) if id == "other" and locked else await super().get(id)

    async def peek(state):
        return (await context().sessions.get("other")).status

    locked = False
    async with scripted(store=Store()) as runtime:
        await runtime.sessions.start("any", session_id="other")
        locked = True
        with pytest.raises(StoreError):
            await run(stepping(peek), runtime=runtime, session_id="s")
        assert (await runtime.sessions.get("s")).status == "interrupted"
        locked = False
        assert (await resume(stepping(peek), "s", runtime=runtime)).state["out"] == ["queued"]


@pytest.mark.parametrize("on_thread", [False, True])
async def test_progress_and_own_events_are_seen_while_the_step_runs(on_thread):
    seen = threading.Event()

    def report():
        context().progress(0.25, "A quarter")
        context().emit("order:shipped", {"orderId": 7, "by_air": True})

    def blocking(state):
        report()
        return seen.wait(60)

    async def awaiting(state):
        report()
        await until(seen.is_set)
        return True

    flow = stepping(blocking if on_thread else awaiting)
    async with scripted() as runtime, execute(flow, runtime=runtime, session_id="s") as execution:
        shipped = await runtime.sessions.wait_for("s", "order:*", timeout=60)
        with pytest.raises(WaitTimeout):
            await runtime.sessions.wait_for("s", "step:completed", timeout=0.01)
        seen.set()
        assert (await execution.result()).state["out"] == [True]
        (progress,) = await payloads(runtime, "s", "progress:updated")
    assert (shipped.name, shipped.payload.data) == ("order:shipped", {"orderId": 7, "by_air": True})
    assert (progress.call, progress.fraction, progress.message) == ("1.0", 0.25, "A quarter")


async def test_context_refuses_what_the_log_cannot_hold():
    async def misuse(state):
        for wrong in (
            lambda: context().emit("workflow:completed"),
            lambda: context().emit(""),
            lambda: context().progress(float("nan")),
        ):
            with pytest.raises(InvalidInput):
                wrong()
        context().emit("mine", object())

    with pytest.raises(ScaffoldError, match="only inside a step or a tool"):
        context()
    async with scripted() as runtime:
        with pytest.raises(StepError, match="the data of 'mine'"):
            await run(stepping(misuse), runtime=runtime)


async def test_retries_and_failures_are_logged(caplog):
    flow = stepping(raising(OSError("first"), OSError("second")), retry=Retry(attempts=2, backoff=0))
    async with scripted() as runtime:
        with pytest.raises(StepError):
            await run(flow, runtime=runtime, session_id="s")
    retried, failed, ended = (record for record in caplog.records if record.name == "open_scaffold.failures")
    assert "Session s: Step 'fetch' failed: OSError: first (attempt 1; the next is at" in retried.getMessage()
    assert (failed.levelno, str(failed.exc_info[1]), ended.levelno) == (logging.WARNING, "second", logging.ERROR)


QUIET = """
import anyio, sys
from open_scaffold import *
flow = workflow("w", initial_state={}, agent=step("s", run=lambda state: 1 / 0, retry=Retry(backoff=0)))
try:
    anyio.run(run, flow)
except StepError:
    print([name for name in sys.modules if name.partition(".")[0] in ("opentelemetry", "mcp")])
"""


def test_by_default_nothing_is_printed_and_neither_tracing_nor_mcp_is_imported():
    done = subprocess.run([sys.executable, "-c", QUIET], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")
