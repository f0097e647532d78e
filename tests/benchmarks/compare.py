"""Us and the peers in turn, on the same work with the same durability. Medians of interleaved runs."""

import argparse
import statistics
import sys
from collections import defaultdict

from tests.benchmarks.one import measure

NAMES = {
    "scaffold": "Open Scaffold",
    "langgraph": "LangGraph",
    "langgraph_delta": "LangGraph, DeltaChannel",
    "dbos": "DBOS",
    "burr": "Burr",
    "unhinged": "unhinged",
    "floor": "bare sqlite3",
}
WORKLOADS = {
    "chat, 1,000 turns": ("chat", 1000),
    "one session, 1,000 steps": ("loop", 1000),
    "200 sessions x 20 steps": ("many", 200),
    "fan-out of 1,000": ("fanout", 1000),
}


def run_one(system, workload, n, peers, *options):
    return measure(system, workload, n, *options, python=sys.executable if system in ("scaffold", "floor") else peers)


def medians(systems, workload, n, rounds, peers, options=lambda: ()):
    runs = defaultdict(list)
    for _ in range(rounds):
        for system in systems:
            runs[system].append(run_one(system, workload, n, peers, *options()))
    return {
        system: {key: statistics.median(run[key] or 0 for run in runs[system]) for key in ("us", "mb")}
        for system in systems
    }


def row(title, found, systems, key, form):
    """unhinged keeps no state and no events, so it has a ratio of its own."""
    ours = found["scaffold"][key]
    best = min(found[system][key] for system in found if system not in ("scaffold", "unhinged", "floor"))
    cells = [format(found[system][key], form) if system in found else "not run" for system in systems]
    cells += [f"{best / ours:.1f}x", *([f"{found['unhinged'][key] / ours:.2f}x"] if "unhinged" in found else [])]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def header(title, systems):
    columns = [title, *(NAMES[system] for system in systems), "best other / us"]
    columns += ["unhinged / us"] * ("unhinged" in systems)
    print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", help="the Python of the peers' environment")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    header("µs a step", NAMES)
    for title, (workload, n) in WORKLOADS.items():
        # Burr's persister is sync and saves one application's steps, so it runs the loop alone.
        systems = [system for system in NAMES if system != "burr" or workload == "loop"]
        found = medians(systems, workload, n, given.rounds, given.peers)
        row(title, found, NAMES, "us", ",.0f")
        if workload == "loop":
            row("disk for that, MB", found, NAMES, "mb", ",.2f")


if __name__ == "__main__":
    main()
