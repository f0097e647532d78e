"""What a chat costs: `python -m tests.benchmarks.chat [--messages N] [--idle N]`.

The model is a loopback server that answers at once, reached through the OpenAI-compatible provider.
"""

import argparse
import asyncio
import gc
import json
import random
import statistics
import sys
import time
import tracemalloc
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager

from open_scaffold import agent, chat, open_runtime
from open_scaffold.providers import FunctionProvider, OpenAIChatProvider
from tests.benchmarks.one import scratch
from tests.benchmarks.scale import report

SAMPLES = 20
support = chat("support", agent("helper", model="host:m"))


def words():
    return random.randbytes(150).hex()


class Host:
    """It streams one token. If the last message is "ramble", it then stalls until the connection is closed."""

    def __init__(self):
        self.closed = asyncio.Queue()

    async def serve(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
        writer.write(chunk({"content": words()}))
        if b'"ramble"' in body[-400:] and body.rfind(b'"ramble"') > body.rfind(b'"assistant"'):
            await reader.read()
            self.closed.put_nowait(time.perf_counter())
        else:
            writer.write(chunk({}, "stop") + b"data: [DONE]\n\n")
        writer.close()


def chunk(delta, finish=None):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n".encode()


def connected(database, port):
    return open_runtime(
        database, providers={"host": OpenAIChatProvider(api_key="none", base_url=f"http://127.0.0.1:{port}")}
    )


def instant(database):
    return open_runtime(database, providers={"host": FunctionProvider(lambda request: words())})


@asynccontextmanager
async def worker_elsewhere(database, port):
    command = [sys.executable, "-m", "tests.benchmarks.chat", "--work", database, str(port)]
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)

    async def time_of_both():
        process.stdin.write(b"\n")
        return float(await process.stdout.readline()) + time.process_time()

    try:
        yield time_of_both
    finally:
        process.stdin.close()
        await process.wait()


async def work(database, port):
    async with connected(database, port) as runtime, runtime.worker([support]):
        while await asyncio.to_thread(sys.stdin.readline):
            print(time.process_time(), flush=True)


async def own_time():
    return time.process_time()


async def settled(runtime):
    while (info := await runtime.sessions.get("long")).status != "waiting":
        await asyncio.sleep(0.005)
    await asyncio.sleep(random.uniform(0.05, 0.1))  # So that no sample is in step with a worker's polling.
    return info.length


async def first_token(runtime, text, processor_time=own_time):
    """Until a follower has it, by the wall clock and in processor time."""
    token = asyncio.create_task(runtime.sessions.wait_for("long", "text:delta", start=await settled(runtime)))
    cpu, wall = await processor_time(), time.perf_counter()
    await runtime.sessions.send("long", text)
    await token
    return time.perf_counter() - wall, await processor_time() - cpu


async def stop(runtime, host):
    await first_token(runtime, "ramble")
    await asyncio.sleep(random.uniform(0.05, 0.1))
    began = time.perf_counter()
    await runtime.sessions.cancel_round("long")
    return await host.closed.get() - began


def spread(times):
    return f"{statistics.median(times) * 1e3:.0f} ms; at worst {max(times) * 1e3:.0f} ms"


async def latencies(runtime, host, where, processor_time=own_time):
    cold, _ = await first_token(runtime, words())
    wall, cpu = zip(*[await first_token(runtime, words(), processor_time) for _ in range(SAMPLES)], strict=True)
    report(f"`send` to the first token, {where}", spread(wall), "100 ms")
    report("the same in processor time", spread(cpu), "100 ms")
    report("the first such message of a new worker", f"{cold * 1e3:.0f} ms", "")
    report(
        f"Stop to the connection closing, {where}",
        spread([await stop(runtime, host) for _ in range(SAMPLES)]),
        "100 ms",
    )
    await settled(runtime)


async def long_conversation(database, messages):
    async with instant(database) as runtime:
        for _ in range(messages):
            await runtime.sessions.send("long", words(), workflow="support")
            await runtime.advance(support, "long")
    host = Host()
    async with await asyncio.start_server(host.serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        async with connected(database, port) as runtime, runtime.worker([support]):
            await latencies(runtime, host, "in one process")
        async with connected(database, port) as runtime, worker_elsewhere(database, port) as time_of_both:
            await latencies(runtime, host, "with the worker in another", time_of_both)


async def idle_conversations(database, count):
    async with instant(database) as runtime:
        for number in range(count + 1):
            await runtime.sessions.send(f"idle-{number}", words(), workflow="support")
            await runtime.advance(support, f"idle-{number}")
            if number == 0:
                tracemalloc.start()
            elif number in (count // 4, count):
                gc.collect()
                held = f"{tracemalloc.get_traced_memory()[0] / 1e3:,.0f} KB"
                report(f"memory held after answering {number:,} conversations", held, "no growth")
        tracemalloc.stop()


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000)
    parser.add_argument("--idle", type=int, default=2_000)
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.work:
        await work(*given.work)
        return
    print("| case | measured | target |\n| --- | --- | --- |")
    with scratch() as folder:
        await long_conversation(f"{folder}/long.db", given.messages)
        await idle_conversations(f"{folder}/idle.db", given.idle)


if __name__ == "__main__":
    asyncio.run(main())
