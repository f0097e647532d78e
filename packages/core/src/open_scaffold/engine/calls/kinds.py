"""The one table of the kinds of work. The interpreter and `decide` look a call up here, and treat all kinds alike.

A new kind needs a record in `machine/cursor.py`, a start in `machine/starts.py`, a file in this folder that runs it,
and a row here. Each event that it logs needs a rule in `machine/fold.py`.
"""

from open_scaffold.engine.calls.agents import run_turn
from open_scaffold.engine.calls.children import run_child
from open_scaffold.engine.calls.steps import run_step
from open_scaffold.engine.calls.tools import run_tool
from open_scaffold.engine.machine.cursor import AgentCall, ChildCall, StepCall, ToolRun
from open_scaffold.engine.machine.decisions import WorkKind
from open_scaffold.engine.machine.outcomes import apply_agent, apply_child, apply_step
from open_scaffold.engine.machine.starts import start_child, start_step, start_tool, start_turn

KINDS = {
    "step": WorkKind(StepCall, start_step, run_step, apply_step),
    "agent": WorkKind(AgentCall, start_turn, run_turn, apply_agent),
    "subflow": WorkKind(ChildCall, start_child, run_child, apply_child),
    "tool": WorkKind(ToolRun, start_tool, run_tool),
}
