"""Durable functions on Temporal."""

import anyio

import open_scaffold_temporal
from open_scaffold import open_runtime
from tests.support import generated_flows as flows
from tests.support import generated_functions as functions
from tests.temporal.parts import PATIENCE


async def test_a_function_with_every_kind_of_call_ends_as_it_does_on_a_plain_worker(cluster):
    ran = []

    def ledger(unit, key):
        ran.append(unit)

    workflows = [functions.build(functions.EVERYTHING, ledger)]
    async with (
        open_runtime(cluster.database, providers=flows.providers(ledger), quiet_time=functions.QUIET_TIME) as runtime,
        open_scaffold_temporal.worker(runtime, workflows, address=cluster.server.address, task_queue=cluster.queue),
    ):
        await runtime.sessions.start("generated", session_id="s")
        with anyio.fail_after(PATIENCE):
            await functions.attend(runtime.sessions, "s")
        assert await runtime.sessions.state("s") == await functions.unbroken(functions.EVERYTHING)
    assert len(ran) == len(set(ran))
