"""A board with 10,000 tasks: python -m tests.benchmarks.board [TASKS]"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from open_scaffold_board.board import open_board
from tests.support.repositories import make_repository


def command(root, *arguments):
    """Seconds of wall clock and of CPU for a whole process, its start included."""
    before, began = os.times(), time.perf_counter()
    program = [sys.executable, "-m", "open_scaffold_cli", "board", *arguments]
    # An installed package has its bytecode.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(root / "bytecode")}
    subprocess.run(program, cwd=root, env=env, stdout=subprocess.DEVNULL, check=True)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - began, cpu


def claims(root, count):
    """Each is flushed to disk, and follows a look for dead claims, as in `run`."""
    with open_board(root) as board, board.runners.join() as runner:
        for _ in range(count):
            cpu, began = time.process_time(), time.perf_counter()
            board.claims.free(board.runners.is_alive, 3600)
            claim = board.claims.take(runner, "agent", "implement")
            yield time.perf_counter() - began, time.process_time() - cpu
            board.claims.settle(claim, "done", 1, "Merged into main.")


def main(tasks):
    with tempfile.TemporaryDirectory() as folder:
        repository = make_repository(Path(folder))
        blockers = [f"BLOCKED_BY: t{number - 1}\n" if number % 4 == 3 else "" for number in range(tasks)]
        files = {
            f"t{number}.md": f"# Task {number}\nPRIORITY: P{number % 3}\n{blocker}\n{'Some context. ' * 100}"
            for number, blocker in enumerate(blockers)
        }
        repository.write(files)
        root = repository.root
        command(root, "status")
        rows = [("`add`, all files", command(root, "add", *files), "")]
        claimed = sorted(claims(root, min(tasks, 500)))
        rows.append(("a claim, median", statistics.median_low(claimed), "20 ms"))
        rows.append(("a claim, 99th percentile", claimed[len(claimed) * 99 // 100], "20 ms"))
        for arguments in (["status"], ["status", "--json"]):
            median = statistics.median_low(command(root, *arguments) for _ in range(3))
            rows.append((f"`{' '.join(arguments)}`", median, "1,000 ms"))
    print(f"| {tasks:,} tasks | ms | CPU ms | target |\n| --- | --- | --- | --- |")
    for name, (wall, cpu), target in rows:
        print(f"| {name} | {wall * 1000:,.1f} | {cpu * 1000:,.1f} | {target} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
