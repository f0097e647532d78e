from functools import partial

import anyio
from hypothesis import given, settings

from open_scaffold import InMemoryEventStore, open_runtime
from open_scaffold_testing import ManualClock
from tests.support.generated_flows import EVERYTHING, check_plan, plans


async def test_a_workflow_with_everything_resumes_from_every_prefix_on_sqlite():
    await check_plan(EVERYTHING, partial(open_runtime, ":memory:", clock=ManualClock()))


@settings(max_examples=25)
@given(plans)
def test_generated_workflows_resume_from_every_prefix(plan):
    anyio.run(check_plan, plan, partial(open_runtime, store=InMemoryEventStore(), clock=ManualClock()))
