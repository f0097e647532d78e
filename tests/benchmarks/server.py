"""The server's speed, over loopback: python -m tests.benchmarks.server [followers|listing|inspector] [--scale 0.1]"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from open_scaffold import open_runtime, run
from open_scaffold.services import NewSession, unwrap
from tests.server.browser import chromium
from tests.server.flows import BY_NAME
from tests.server.hosts import in_process, over_http

WATCHED_SECONDS = 5


def report(what, value, target=""):
    print(f"| {what} | {value} | {target} |", flush=True)


def spread(seconds):
    median, worst = statistics.median(seconds), statistics.quantiles(seconds, n=100, method="inclusive")[98]
    return f"median {median * 1000:.1f} ms, p99 {worst * 1000:.1f} ms"


def timed(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


class Follower(asyncio.Protocol):
    """Only notes when each piece came, so that the measuring takes little of the machine."""

    def __init__(self, path):
        self.path, self.pieces = path, []

    def connection_made(self, transport):
        transport.write(f"GET {self.path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())

    def data_received(self, data):
        self.pieces.append((time.time(), data))

    def delays(self, since):
        """From each event's timestamp, which is set before its commit, so the flush to disk is counted too."""
        for arrived, data in self.pieces:
            for rest in data.split(b'"timestamp":"')[1:]:
                stamp, whole, _ = rest.partition(b'"')
                if whole and (made := datetime.fromisoformat(stamp.decode()).timestamp()) >= since:
                    yield arrived - made


async def watch(port, paths):
    loop = asyncio.get_running_loop()
    links = [await loop.create_connection(lambda path=path: Follower(path), "127.0.0.1", port) for path in paths]
    while not all(follower.pieces for _, follower in links):
        await asyncio.sleep(0.1)
    await asyncio.sleep(1)
    since = time.time()
    await asyncio.sleep(WATCHED_SECONDS)
    for transport, _ in links:
        transport.close()
    return [delay for _, follower in links for delay in follower.delays(since)]


def followers(folder, scale):
    count = int(500 * scale)
    for sessions, every in ((1, 0.5), (count // 10, 0.5), (count, 2.0)):
        with in_process(folder / f"{sessions}.db") as (_, url), over_http(url) as http:
            for number in range(sessions):
                http.post("/sessions", json={"workflow": "ticker", "input": every, "sessionId": f"s{number}"})
            paths = [f"/sessions/s{number % sessions}/events" for number in range(count)]
            delays = asyncio.run(watch(http.base_url.port, paths))
        what = f"{count} followers over {sessions} live, a step every {every} s each"
        report(f"{what} ({len(delays) / WATCHED_SECONDS:,.0f} deliveries/s)", spread(delays), "p99 100 ms")


async def fill(database, count):
    """Copies of one real session's summary and first event; one in a hundred has failed."""
    async with open_runtime(database) as runtime:
        info = await runtime.sessions.get((await run(BY_NAME["counter"], 1, runtime=runtime)).session_id)
        (first,) = await runtime.sessions.events(info.id, 0, 1)

        def copy(n):
            status, created = "completed" if n % 100 else "failed", info.created_at + timedelta(seconds=n)
            own = replace(info, id=f"s{n}", length=1, status=status, created_at=created, metadata={"team": n % 50})
            return NewSession(own, [replace(first, session_id=own.id)])

        for start in range(0, count, 2_000):
            unwrap(await runtime.store.create([copy(n) for n in range(start, min(start + 2_000, count))]))


def listing(folder, scale):
    asyncio.run(fill(folder / "many.db", count := int(100_000 * scale)))
    with in_process(folder / "many.db") as (_, url), over_http(url) as http:
        for query in ("", f"before=s{count // 2}", "status=failed", 'metadata={"team":7}', "idPrefix=s1"):
            path = f"/sessions?{query}"
            assert len(http.get(path).json()["sessions"]) == 50
            times = [timed(http.get, path) for _ in range(50)]
            report(f"a page of 50 among {count:,} sessions: `{path}`", spread(times), "50 ms")


async def count_to(database, goal):
    async with open_runtime(database) as runtime:
        await run(BY_NAME["counter"], goal, runtime=runtime, session_id="long")


def inspector(folder, scale):
    asyncio.run(count_to(folder / "long.db", steps := int(12_500 * scale)))
    with in_process(folder / "long.db") as (_, url), over_http(url) as http, chromium() as browser:
        page, loaded = browser.new_page(), []
        page.on("requestfinished", lambda request: "/sessions/long" in request.url and loaded.append(request))

        def shows(count):
            text = "document.querySelector('.entry.changed')?.textContent"
            page.wait_for_function(f"() => {text} === 'count{count}'", timeout=120_000)

        def opens():
            page.goto(f"{url}/#/sessions/long")
            shows(steps)

        def scrubs(count):
            page.get_by_label("Position").fill(str(4 * count + 3))
            shows(count)

        took, length = timed(opens), http.get("/sessions/long").json()["length"]
        size = sum(request.sizes()["responseBodySize"] for request in loaded)
        report(f"the inspector opens {length:,} events", f"{took * 1000:.0f} ms, loading {size / 1e3:.0f} kB of them")
        jumps = [timed(scrubs, count) for count in random.Random(0).sample(range(1, steps), 20)]
        report("a jump of its slider, until the state shows", spread(jumps))
        report("the whole log, for comparison", f"{len(http.get('/sessions/long/export').content) / 1e3:,.0f} kB")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (followers, listing, inspector)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=cases)
    parser.add_argument("--scale", type=float, default=1.0)
    given = parser.parse_args()
    print("| what | measured | target |\n| --- | --- | --- |")
    for name in [given.case] if given.case else cases:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder), given.scale)
