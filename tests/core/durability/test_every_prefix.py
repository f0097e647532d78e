import random
from functools import partial

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from open_scaffold import InMemoryEventStore, open_runtime
from open_scaffold_testing import ManualClock
from tests.core.durability.disturbances import check_disturbed, check_seed
from tests.support.generated_flows import ACTING, EVERYTHING, SUBAGENTS, THREE_DEEP, acting_plans, check_plan, plans


def test_a_workflow_with_everything_resumes_from_every_prefix_on_sqlite():
    anyio.run(check_plan, EVERYTHING, partial(open_runtime, ":memory:", clock=ManualClock()))


@settings(max_examples=25)
@given(plans, st.sampled_from(["asyncio", "trio"]))
def test_generated_workflows_resume_from_every_prefix(plan, backend):
    anyio.run(check_plan, plan, partial(open_runtime, store=InMemoryEventStore(), clock=ManualClock()), backend=backend)


@pytest.mark.parametrize("seed", range(12))
def test_fan_outs_of_children_resume_from_every_prefix_through_deploys_pauses_and_answers(seed):
    anyio.run(check_seed, seed)


def in_memory(**settings):
    return open_runtime(store=InMemoryEventStore(), clock=ManualClock(), quiet_time=0.2, **settings)


@pytest.mark.parametrize("plan", [ACTING, THREE_DEEP, SUBAGENTS], ids=["acting", "three deep", "side by side"])
def test_agents_that_act_resume_from_every_prefix(plan):
    anyio.run(check_plan, plan, in_memory)


def test_sub_agents_side_by_side_resume_from_every_prefix_through_deploys_pauses_and_answers():
    anyio.run(check_disturbed, SUBAGENTS, random.Random(0))


@settings(max_examples=10)
@given(acting_plans, st.sampled_from(["asyncio", "trio"]))
def test_generated_agents_that_act_resume_from_every_prefix(plan, backend):
    anyio.run(check_plan, plan, in_memory, backend=backend)
