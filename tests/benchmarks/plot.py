"""Time and disk against steps, for us and each peer: one run at each size."""

import argparse

import matplotlib.pyplot as plt

from tests.benchmarks.compare import NAMES
from tests.benchmarks.one import measure

STEPS = (30, 100, 300, 1000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", help="the Python that has Open Scaffold; this one has the peers and matplotlib")
    parser.add_argument("output")
    given = parser.parse_args()
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for system, name in NAMES.items():
        python = {"python": given.ours} if system == "scaffold" else {}
        runs = [measure(system, "loop", n, **python) for n in STEPS]
        style = {"scaffold": {"color": "black", "linewidth": 2.5}, "floor": {"color": "grey", "linestyle": ":"}}
        for axis, key in zip(axes, ("seconds", "mb"), strict=True):
            axis.loglog(STEPS, [run[key] for run in runs], marker="o", label=name, **style.get(system, {}))
    for axis, label in zip(axes, ("seconds", "MB on disk"), strict=True):
        axis.set(xlabel="steps in one session, 1 KB each", ylabel=label, xticks=STEPS, xticklabels=STEPS)
        axis.grid(alpha=0.3)
    axes[1].legend()
    figure.savefig(given.output, dpi=110)


if __name__ == "__main__":
    main()
