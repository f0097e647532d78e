"""One attempt of a step."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import ScaffoldError
from open_scaffold.domain.values import store_value
from open_scaffold.engine.calls.invoking import invoke
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine.decisions import Decision
from open_scaffold.engine.machine.failures import report, retry_at, work_error
from open_scaffold.engine.machine.open_calls import StepCall


async def run_step(session: Session, call: StepCall, stand_in: Callable[..., Any] | None = None) -> Decision:
    context, attempt = session.decision_context(), call.failures + 1
    step = context.work(call)
    began = time.perf_counter()
    try:
        arguments = context.arguments(call)
        del context  # An error's traceback keeps this frame, and would keep that moment's cursor with it.
        value = await invoke(session, call, stand_in or step.run, arguments, {}, step.timeout)
    except Exception as cause:
        error = work_error(step, call.item, cause)
        wake_at = retry_at(step.retry, attempt, cause, session.log.clock.now())
        report(session.id, error, attempt, wake_at)
        if wake_at is not None:
            return Decision(ev.StepRetried(call.id, step.name, error.to_dict(), attempt, wake_at, call.item))
        return Decision(ev.StepFailed(call.id, step.name, error.to_dict(), attempt, call.item), error=error)
    try:
        where = f"the output of step {step.name!r}"
        output, shape = session.decision_context().callback(
            f"the type of {where}", store_value, value, step.output, session.workflow.known_types, where
        )
    except ScaffoldError as refusal:
        refusal.args = (f"{refusal.message} The step has run, and a resume will run it again.",)
        refusal.message = refusal.args[0]
        report(session.id, refusal, attempt, None)
        return Decision(ev.StepFailed(call.id, step.name, refusal.to_dict(), attempt, call.item), error=refusal)
    return Decision(ev.StepCompleted(call.id, step.name, output, shape, call.item, elapsed_ms(began)))


def elapsed_ms(began: float) -> int:
    return round((time.perf_counter() - began) * 1000)
