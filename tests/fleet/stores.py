"""A runtime with a manual clock, on each kind of store."""

from contextlib import ExitStack, asynccontextmanager

from open_scaffold import InMemoryEventStore, open_runtime
from open_scaffold_testing import ManualClock
from tests.core.layers.addresses import fresh_address

STORES = ["memory", "file", "postgres", "libsql+file", "http"]


@asynccontextmanager
async def runtime_on(kind, folder):
    with ExitStack() as stack:
        if kind == "memory":
            where = {"store": InMemoryEventStore()}
        else:
            where = {"database": stack.enter_context(fresh_address(kind, folder))}
        async with open_runtime(clock=ManualClock(), **where) as runtime:
            yield runtime
