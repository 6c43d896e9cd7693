"""From the model's average to the reference's, to first order in the gap between their energies."""

import math
from typing import Any

import numpy as np

LEAST_CHECKS = 10
WIDEST = 1.0  # kT, of the gaps' spread: beyond it, few frames own the average


def why_no_shift(gaps: np.ndarray, kt: float | None) -> str | None:
    """`gaps` are the reference's energies less the model's, at the run's checks."""
    if not kt:
        return "it did not hold one known temperature"
    if len(gaps) < LEAST_CHECKS:
        return f"it has {len(gaps)} checks of the whole system, and that takes {LEAST_CHECKS}"
    if gaps.std() > WIDEST * kt:
        return f"its energy errors spread by {gaps.std() / kt:.1f} kT, too widely to reweight"
    return None


def shift(values: np.ndarray, gaps: np.ndarray, kt: float, changes: Any = 0.0) -> tuple[Any, Any]:
    """And its error. `changes` is what the reference makes of each value at the same structure."""
    count = len(gaps)
    products = ((values - values.mean(0)).T * (gaps - gaps.mean())).T * count / (count - 1)
    terms = changes - products / kt
    return terms.mean(0), terms.std(0, ddof=1) / math.sqrt(count)
