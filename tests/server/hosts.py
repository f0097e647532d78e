"""Real servers on loopback: in a thread, or in a process that can be killed."""

import queue
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import anyio
import httpx
from anyio.from_thread import start_blocking_portal

from open_scaffold_server import serve
from tests.server.flows import PROVIDERS, WORKFLOWS
from tests.support.needs import ROOT


@contextmanager
def in_thread(database, workflows=WORKFLOWS, **settings):
    """Gives the server's address."""
    ready = queue.Queue()
    settings = {"port": 0, "token": "", "providers": PROVIDERS, **settings}
    with start_blocking_portal() as portal:
        serving = portal.start_task_soon(partial(serve, workflows, database=database, on_ready=ready.put, **settings))
        serving.add_done_callback(lambda _: ready.put(None))
        try:
            yield ready.get(timeout=60) or serving.result()
        finally:
            serving.cancel()


@contextmanager
def in_process(database, url="http://127.0.0.1:0", module="tests.server.hosts"):
    """Gives the process and its address. Pass an earlier one's address to take its place."""
    command = [sys.executable, "-m", module, str(database), url.rpartition(":")[2]]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield process, url
        finally:
            process.kill()


def over_http(url, **options):
    return httpx.Client(base_url=url, trust_env=False, timeout=60, **options)


@asynccontextmanager
async def over_asgi(app, url="http://test", **options):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=url, **options) as http:
        yield http


async def reaches(sessions, id, status):
    with anyio.fail_after(90):
        while (info := await sessions.get(id)).status != status:
            assert info.status != "failed", info.error
            await anyio.sleep(0.02)
    return info


if __name__ == "__main__":
    settings = {"database": sys.argv[1], "port": int(sys.argv[2]), "token": "", "providers": PROVIDERS}
    anyio.run(partial(serve, WORKFLOWS, on_ready=partial(print, flush=True), concurrency=500, **settings))
