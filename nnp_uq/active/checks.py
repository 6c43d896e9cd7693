"""Which accepted steps are checked. Each has a chance that is fixed before its label is seen."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nnp_uq.errors import InputError
from nnp_uq.uncertainty.accuracy import LEAST_CHECKS

USUAL_CHECKS = 20  # of a run
CHECKS_OF_REGIONS = 14  # With their halves, they come to as many calls.
_LEAST_PERIOD = 10  # A short run is not worth more than a tenth of its steps.
# A run of unknown length starts with this period, and gets four checks each time that it doubles.
_FIRST_PERIOD, _PER_DOUBLING = 32, 4


def lot(digest: str) -> float:
    """A uniform number from the end of a hash: what is repeated draws the same."""
    return int(digest[-13:], 16) / 16**13


def needs_half(checks: int, halves: int) -> bool:
    """After so many of each. The first ones do, so that a region too small is found out early."""
    return halves < LEAST_CHECKS or 4 * (halves - LEAST_CHECKS + 1) <= checks - LEAST_CHECKS + 2


def drawn_atom(epistemic: np.ndarray, is_free: np.ndarray, own_lot: float) -> tuple[int, float]:
    """And its chance over the mean one. Half of it goes by the variance: a few atoms at a defect
    can have most of a box's error, and twenty even draws would miss them."""
    free = np.flatnonzero(is_free)
    favours = (1 + epistemic[free] ** 2 / np.mean(epistemic[free] ** 2)) / 2
    place = np.random.default_rng(int(own_lot * 2**52)).choice(len(free), p=favours / len(free))
    return int(free[place]), float(favours[place])


@dataclass(frozen=True)
class CheckPlan:
    """Each step by itself with the chance `share`, or else one from each stretch of the run."""

    share: float | None = None
    steps: int | None = None  # the run's length, if it is known
    seed: int = 0
    has_regions: bool = False

    def __post_init__(self) -> None:
        if not 0 <= (self.share or 0) <= 1:
            raise InputError(f"spot_checks is a share of the steps, from 0 to 1, not {self.share}")

    def chance(self, step: int) -> float:
        return 1 / self._period(step) if self.share is None else self.share

    def draws(self, step: int, own_lot: float) -> bool:
        if self.share is not None:
            return own_lot < self.share
        stretch, place = divmod(step, period := self._period(step))
        return place == _drawn_place(self.seed, period, stretch)

    def _period(self, step: int) -> int:
        if self.steps is not None:
            count = CHECKS_OF_REGIONS if self.has_regions else USUAL_CHECKS
            return max(self.steps // count, _LEAST_PERIOD)
        return max(2 ** step.bit_length() // (2 * _PER_DOUBLING), _FIRST_PERIOD)


@lru_cache(8)
def _drawn_place(seed: int, period: int, stretch: int) -> int:
    return int(period * lot(hashlib.sha256(f"{seed} {period} {stretch}".encode()).hexdigest()))
