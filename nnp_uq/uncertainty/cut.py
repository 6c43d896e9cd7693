"""What a check on a region cannot see: the model's error in how the rest of the box acts.

It shows as the gap between the model's errors on a region and on one of half the size. The variance
of a disordered field that is cut off at N atoms falls as 1/N, so as much lies beyond N as between
N/2 and N. For shorter-ranged forces that is too much. For a cluster it is too little: each doubling
adds as much again, until the cluster fills the network's reach.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from nnp_uq.uncertainty.accuracy import LEAST_CHECKS, Accuracy, Sample
from nnp_uq.uncertainty.tolerance import ALLOWED_SHARE_OF_ATOMS, CONFIDENCE

_FREEDOM = 1  # of one pair: its atoms err alike, and a few pairs hold most of the error
# In deviations of a component: the longest error of a core, and one that too many atoms pass.
_LONGEST, _RARE = 2.5, math.sqrt(chdtri(3, ALLOWED_SHARE_OF_ATOMS))


class CutError(NamedTuple):
    """The RMS of a component, with its interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, gaps: Sequence[float | None]) -> "CutError | None":
        if len(known := [gap for gap in gaps if gap is not None]) < LEAST_CHECKS:
            return None
        freedom, tails = _FREEDOM * len(known), np.array([1 - CONFIDENCE, 1 + CONFIDENCE]) / 2
        value = math.sqrt(np.mean(np.square(known)))
        return cls(value, *(value * np.sqrt(freedom / chdtri(freedom, tails))).tolist())

    def added_to(self, error: float) -> float:
        """The longest error in a region's core, as it would be in the box."""
        return math.hypot(error, _LONGEST * self.value)

    def left_of(self, tolerance: float) -> float:
        """For the error on a region. With under half left, larger regions are the remedy."""
        return math.sqrt(max(tolerance**2 - (_LONGEST * self.value) ** 2, tolerance**2 / 4))

    def growth_needed(self, tolerance: float) -> float | None:
        """If this alone surely misses the tolerance: the factor on the size that leaves it half."""
        return 2 * (_RARE * self.value / tolerance) ** 2 if _RARE * self.low > tolerance else None

    def accuracy(
        self, checks: Sequence[tuple[Sample, float]], steps: int, tolerance: float
    ) -> Accuracy:
        """The box's. Its lower ends are the regions' own, since the cut may cost nothing."""
        own = Accuracy.of_atoms(checks, steps, tolerance)
        widened = [(each._replace(error=self.added_to(each.error)), w) for each, w in checks]
        whole = Accuracy.of_atoms(widened, steps, tolerance)
        (low, high), rmse = own.force_rmse_interval, math.hypot(own.force_rmse, self.value)
        return replace(
            whole,
            force_rmse=rmse,
            force_rmse_interval=(low, math.hypot(high, self.high)),
            missed_share_interval=(
                min(own.missed_share_interval[0], whole.missed_share),
                whole.missed_share_interval[1],
            ),
            cut_rmse=self.value,
        )


NO_CUT = CutError(0.0, 0.0, 0.0)
