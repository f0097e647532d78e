"""A paired 95% interval that stays honest on few sessions."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

FEWEST_DIFFERENCES = 6
"""Five that all point one way happen by chance once in sixteen times, so fewer than this give no verdict."""
_Z = statistics.NormalDist().inv_cdf(0.975)


def differences_of(pairs: Sequence[tuple[float, float]]) -> list[float]:
    """After minus before. The same amounts, added in another order, may differ in their last digit: that is none."""
    return [0.0 if math.isclose(before, after, rel_tol=1e-12) else after - before for before, after in pairs]


def paired_interval(pairs: Sequence[tuple[float, float]], *, is_share: bool) -> tuple[float, float]:
    """Student's interval for the mean of after minus before, with one more squared difference of full size added.

    That addition is Agresti and Min's correction for yes-or-no scores. It keeps a run of equal differences from giving
    an interval of no width.
    """
    differences, values = differences_of(pairs), [value for pair in pairs for value in pair]
    count, mean = len(pairs), statistics.fmean(differences)
    full_size = 1.0 if is_share else max(map(abs, differences)) or max(map(abs, values)) or 1e-9
    freedom, spread = max(count - 1, 1), math.hypot(full_size, *(each - mean for each in differences))
    margin = _student(freedom) * spread / math.sqrt(freedom * count)
    return (max(mean - margin, -1.0), min(mean + margin, 1.0)) if is_share else (mean - margin, mean + margin)


def _student(freedom: int) -> float:
    """The 97.5% point of Student's distribution, by the Cornish-Fisher expansion where that is within 1%."""
    if freedom < 3:
        return (12.706, 4.303)[freedom - 1]
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + float(sum(term / freedom**power for power, term in enumerate(terms, 1)))
