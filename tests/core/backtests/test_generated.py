"""Unchanged code gives `same` and runs nothing. After a change, just the requests that differ reach a model."""

import pytest

from tests.core.backtests.generated import CHECKS

SEEDS = {"workflow": [1, 12, 18, 22], "function": [6, 12, 40, 44], "chat": [1, 5, 6, 9]}


@pytest.mark.parametrize(
    ("kind", "seed", "anyio_backend"),
    [(kind, seed, "trio" if seed % 3 == 0 else "asyncio") for kind, seeds in SEEDS.items() for seed in seeds],
)
async def test_a_backtest_agrees_with_plain_runs(kind, seed, anyio_backend, tmp_path):
    await CHECKS[kind](seed, tmp_path / "backtests.db")
