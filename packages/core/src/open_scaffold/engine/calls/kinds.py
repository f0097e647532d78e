"""The one table of the kinds of work. The interpreter and `decide` look a call up here, and treat all kinds alike.

The architecture page lists what else a new kind needs.
"""

from open_scaffold.engine.calls.agents import run_turn
from open_scaffold.engine.calls.checks import run_check
from open_scaffold.engine.calls.children import run_child
from open_scaffold.engine.calls.steps import run_step
from open_scaffold.engine.calls.tools import run_tool
from open_scaffold.engine.machine.decisions import WorkKind
from open_scaffold.engine.machine.outcomes import apply_agent, apply_child, apply_step
from open_scaffold.engine.machine.starts import start_child, start_step
from open_scaffold.engine.machine.turns import start_check, start_tool, start_turn
from open_scaffold.engine.machine.waits import start_question, start_receive, start_timer

KINDS = {
    "step": WorkKind(start_step, run_step, apply_step),
    "agent": WorkKind(start_turn, run_turn, apply_agent),
    "subflow": WorkKind(start_child, run_child, apply_child),
    "tool": WorkKind(start_tool, run_tool),
    "check": WorkKind(start_check, run_check),
    "question": WorkKind(start_question),
    "timer": WorkKind(start_timer),
    "signal": WorkKind(start_receive),
}
