"""One run of an agent's `check`. The output is logged before it, so a crash here never pays for the turn again."""

from __future__ import annotations

import time

from open_scaffold.domain import events as ev
from open_scaffold.domain.errors import BudgetExceeded, Rejected
from open_scaffold.engine.calls.invoking import invoke
from open_scaffold.engine.calls.steps import elapsed_ms
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine.cursor import Outcome
from open_scaffold.engine.machine.decisions import Decision
from open_scaffold.engine.machine.failures import report, work_error
from open_scaffold.engine.machine.open_calls import CheckCall
from open_scaffold.engine.machine.outcomes import output_value
from open_scaffold.engine.machine.rules.changes import agent_call
from open_scaffold.engine.machine.user_code import name_callback


async def run_check(session: Session, check: CheckCall) -> Decision:
    context, owner = session.decision_context(), agent_call(session.cursor, check.owner)
    agent, proposal, began = context.work(check), owner.proposal, time.perf_counter()
    assert proposal is not None
    try:
        output = output_value(context, Outcome(owner, "", proposal.output, proposal.shape), agent.output)
        # A `False` that passed would let through just what the check was written to stop.
        if agent.check is not None and await invoke(session, check, agent.check, (output,), {}, None) is False:
            raise Rejected
    except Rejected as rejection:
        feedback = f"Your answer was rejected: {rejection.message}\nAnswer again."
        return Decision(ev.AgentChecked(check.id, check.name, feedback, duration_ms=elapsed_ms(began)))
    except BudgetExceeded:
        raise
    except Exception as cause:
        error = work_error(agent, check.item, name_callback("check", cause))
        report(session.id, error, 1, None)
        return Decision(ev.AgentChecked(check.id, check.name, error=error.to_dict()))
    return Decision(ev.AgentChecked(check.id, check.name, duration_ms=elapsed_ms(began)))
