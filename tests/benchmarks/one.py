"""One workload on one system, in a process of its own: `one SYSTEM WORKLOAD N` prints a line of JSON."""

import argparse
import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.benchmarks.work import STEPS_EACH


def measure(system, workload, n, *options, python=sys.executable):
    command = [python, "-m", "tests.benchmarks.one", system, workload, str(n), *options]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def scratch():
    """On the project's own disk: a temporary folder may be in memory, where a flush costs nothing."""
    (folder := Path(os.environ.get("BENCH_DIR", ".cache"))).mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(dir=folder)


def megabytes(database):
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("pragma wal_checkpoint(truncate)")
    return sum(file.stat().st_size for file in Path(database).parent.rglob("*") if file.is_file()) / 1e6


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("system")
    parser.add_argument("workload", choices=["loop", "many", "fanout", "chat"])
    parser.add_argument("n", type=int)
    parser.add_argument("--state", default="dict")
    parser.add_argument("--work", default="step")
    parser.add_argument("--postgres")
    given = parser.parse_args()
    with scratch() as folder:
        database = given.postgres or f"{folder}/bench.db"
        if given.system == "scaffold":
            from tests.benchmarks.ours import scaffold

            took = await scaffold(given.workload, given.n, database, given.state, given.work)
        else:
            from tests.benchmarks import peers

            took = await getattr(peers, given.system)(given.workload, given.n, database)
        size = None if given.postgres else megabytes(database)
    steps = given.n * (STEPS_EACH if given.workload == "many" else 1)
    print(json.dumps({"seconds": took, "us": took / steps * 1e6, "mb": size}), flush=True)
    os._exit(0)  # some peers leave threads behind


if __name__ == "__main__":
    asyncio.run(main())
