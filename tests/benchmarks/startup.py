"""How long the command line takes, from starting Python to its exit."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCAFFOLD = str(Path(sys.executable).with_name("scaffold"))
COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "scaffold --help": [SCAFFOLD, "--help"],
    "scaffold run --help": [SCAFFOLD, "run", "--help"],
    "scaffold demo": [SCAFFOLD, "demo"],
    "scaffold list": [SCAFFOLD, "list"],
}


def measure(command, folder):
    """Wall-clock and processor time, in ms. Bytecode is cached, as it is in an installed package."""
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": f"{folder}/bytecode",
        "SCAFFOLD_DATABASE": f"{folder}/scaffold.db",
    }
    began, before = time.perf_counter(), os.times()
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return (time.perf_counter() - began) * 1000, used * 1000


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.startup", description=__doc__)
    parser.add_argument("--runs", type=int, default=11)
    runs = parser.parse_args().runs
    print("| command | median, ms | processor, ms |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name, command in COMMANDS.items():
            _, *warm = (measure(command, folder) for _ in range(runs + 1))
            wall, processor = map(statistics.median, zip(*warm, strict=True))
            print(f"| `{name}` | {wall:.0f} | {processor:.0f} |", flush=True)


if __name__ == "__main__":
    main()
