"""What taking the next session costs behind a full tenant's queue: `python -m tests.benchmarks.queues`."""

import asyncio
import statistics
import time

from open_scaffold import open_runtime
from open_scaffold.services import unwrap
from tests.benchmarks.one import scratch

PER = {"tenant": 2}
LOOKS = 200


async def fill(runtime, count):
    """One tenant has the first 99%, and is full. Each of the others has one session."""
    tenants = ["big" if number < count * 0.99 else f"small {number}" for number in range(count)]
    for start in range(0, count, 500):
        starts = (runtime.sessions.start("job", metadata={"tenant": each}) for each in tenants[start : start + 500])
        await asyncio.gather(*starts)
    for _ in range(PER["tenant"]):
        await take(runtime)


async def take(runtime):
    """As a worker with room for 10 does."""
    ready = unwrap(await runtime.store.ready_within(["job"], runtime.clock.now(), 10, PER, [], []))
    return unwrap(await runtime.store.acquire_within(ready.sessions[0].id, PER))


async def timed_take(runtime):
    began = time.perf_counter()
    lease = await take(runtime)
    took = time.perf_counter() - began
    unwrap(await runtime.store.release(lease))
    return took


async def main():
    with scratch() as folder:
        async with open_runtime(f"{folder}/small.db") as small, open_runtime(f"{folder}/large.db") as large:
            await fill(small, 1_000)
            await fill(large, 100_000)
            pairs = [(await timed_take(small), await timed_take(large)) for _ in range(LOOKS)]
    few, many = (statistics.median(each) for each in zip(*pairs, strict=True))
    print(f"the first take, which clears the way: {pairs[0][0]:.2f} s at 1,000, {pairs[0][1]:.2f} s at 100,000")
    print(
        f"the median take: {few * 1e3:.2f} ms at 1,000, {many * 1e3:.2f} ms at 100,000: {many / few:.2f}x (target 2x)"
    )


if __name__ == "__main__":
    asyncio.run(main())
