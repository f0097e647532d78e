"""Turn a request into a measurable goal, and change a repository until it holds."""

from open_scaffold_pilot.blinks import Blink
from open_scaffold_pilot.errors import ConvergenceError
from open_scaffold_pilot.goals import Check, Goal, load_goal
from open_scaffold_pilot.measures import Measurement, Score
from open_scaffold_pilot.plans import Plan, Task, schedule
from open_scaffold_pilot.project import open_project
from open_scaffold_pilot.stages.change import Change
from open_scaffold_pilot.stages.intent import Intent, intent
from open_scaffold_pilot.stages.measure import Measuring, measure
from open_scaffold_pilot.stages.mission import Mission, change, mission, mission_workflow
from open_scaffold_pilot.stages.planning import Planning, planning

__all__ = [
    "Blink",
    "Change",
    "Check",
    "ConvergenceError",
    "Goal",
    "Intent",
    "Measurement",
    "Measuring",
    "Mission",
    "Plan",
    "Planning",
    "Score",
    "Task",
    "change",
    "intent",
    "load_goal",
    "measure",
    "mission",
    "mission_workflow",
    "open_project",
    "planning",
    "schedule",
]
