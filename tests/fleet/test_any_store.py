"""The same workflows and sessions, on whichever store."""

from contextlib import AsyncExitStack
from functools import partial
from itertools import permutations

import anyio
import pytest

from open_scaffold import InMemoryEventStore, open_runtime, resume, run, subflow
from open_scaffold_client import connect
from open_scaffold_testing import ManualClock
from tests.core.layers.addresses import fresh_address
from tests.server import hosts
from tests.support import generated_functions as functions
from tests.support.flows import blog, one_phase, scripted
from tests.support.generated_flows import EVERYTHING, check_plan


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("kind", ["postgres", "libsql+file"])
@pytest.mark.parametrize("stage", range(len(EVERYTHING)))
async def test_every_prefix_resumes(kind, stage, tmp_path):
    """A stage at a time, since the cost grows with the square of a log's length."""
    with fresh_address(kind, tmp_path) as address:
        await check_plan(EVERYTHING[stage : stage + 1], partial(open_runtime, address, clock=ManualClock()))


@pytest.mark.parametrize("kind", ["file", "postgres", "libsql+file", "http"])
async def test_every_prefix_of_a_function_resumes(kind, tmp_path):
    with fresh_address(kind, tmp_path) as address:
        program = ("gather", ("call",), ("receive",), ("ask",))
        await functions.check_program(program, partial(open_runtime, address, clock=ManualClock()))


async def test_export_and_import_move_a_fork_with_its_child_between_any_two_stores(tmp_path):
    child = subflow(blog, input=lambda _: "otters", update=lambda post, draft: draft["out"].append(post.text))
    parent = one_phase(run=child)
    async with AsyncExitStack() as stack:
        runtimes = [await stack.enter_async_context(scripted(store=InMemoryEventStore()))]
        for kind in ("file", "postgres", "http"):
            address = stack.enter_context(fresh_address(kind, tmp_path))
            runtimes.append(await stack.enter_async_context(scripted(database=address)))
        for number, (source, target) in enumerate(permutations(runtimes, 2)):
            fork = await source.sessions.fork((await run(parent, runtime=source)).session_id)
            assert (await resume(parent, fork.id, runtime=source)).status == "waiting"
            await source.sessions.export(fork.id, path := tmp_path / f"{number}.jsonl")
            await target.sessions.import_(path)
            [child] = await source.sessions.list(parent=fork.id)
            for id in (fork.id, child.id):
                assert await target.sessions.events(id) == await source.sessions.events(id)
            await target.sessions.respond(fork.id, True)
            assert (await resume(parent, fork.id, runtime=target)).state == {"out": ["On: Write about otters."]}


async def test_any_server_on_one_postgres_answers_and_streams_any_session(tmp_path):
    with (
        fresh_address("postgres", tmp_path) as address,
        hosts.in_process(address) as (_, running),
        hosts.in_thread(address, workflows=[]) as idle,
        anyio.fail_after(120),
    ):
        async with connect(running) as first, connect(idle) as second:
            id = (await first.start("blog", "otters")).id
            seen = []
            async with second.follow(id) as events:
                async for event in events:
                    seen.append(event)
                    if event.name == "input:requested":
                        await second.respond(id, True)
            assert seen == await first.events(id)
            assert (await second.state(id))["approved"] is True
