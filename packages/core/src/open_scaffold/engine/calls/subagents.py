"""A tool that runs a child session, and the limit on one that keeps calling itself."""

from __future__ import annotations

from typing import Any

from open_scaffold.domain.definitions.tools import Arguments, Tool
from open_scaffold.domain.errors import WorkflowError
from open_scaffold.engine.calls.context import context
from open_scaffold.engine.live.session import Session
from open_scaffold.engine.machine.open_calls import ToolRun

MAX_SELF_CALLS = 500
"""Below one call of a sub-agent. A limit on depth alone would let one that branches or retries start millions."""


async def run_subagent(tool: Tool, arguments: Arguments) -> Any:
    return tool.run(await context().run(tool.child, arguments.record, key=tool.name))


def stop_runaway(session: Session, run: ToolRun, name: str) -> None:
    """Past the limit the session at the top fails, as a model that was only told could try again at every level."""
    lineage = [session]
    while (parent := lineage[0].policy.parent) is not None:
        lineage.insert(0, parent)
    if (outermost := next((each for each in lineage if each.workflow.name == name), None)) is None:
        return
    outermost.self_calls.add((session.id, run.id))
    if len(outermost.self_calls) > MAX_SELF_CALLS and (top := lineage[0]).stopping_for is None:
        message = f"Sub-agent {name!r} has called itself over {MAX_SELF_CALLS} times. Give it a reason to stop."
        top.stopping_for = WorkflowError(message, code="MAX_DEPTH")
        for each in lineage:
            each.wakeup.set()
