"""From a tolerated error to a threshold of uncertainty, and from random checks to a verdict."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import bdtr, betaincinv

ALLOWED_SHARE = 0.01
CONFIDENCE = 0.95

SCORES_KEPT = 40
# The ratio of a frame's worst error to its largest uncertainty is taken as log-normal. This
# guess at its law counts as a few scores.
_USUAL_RATIO, _USUAL_SPREAD, _GUESS_WEIGHT = 2.2, 0.4, 5
# In standard deviations. Most accepted steps lie well under the threshold, and are safer.
_MARGIN = 1.55


class Steering:
    """Keeps the threshold where a step seldom misses the tolerance, going by recent scores."""

    def __init__(self) -> None:
        self._logarithms: deque[float] = deque(maxlen=SCORES_KEPT)
        self._ratio = self._high_ratio()

    def observe(self, uncertainty: float, error: float) -> None:
        if 0 < uncertainty < math.inf and math.isfinite(error):
            # An error near zero, as symmetry gives, says nothing about how large one can get.
            self._logarithms.append(math.log(max(error / uncertainty, 1.0)))
            self._ratio = self._high_ratio()

    def threshold(self, tolerance: float) -> float:
        return tolerance / self._ratio

    def _high_ratio(self) -> float:
        seen, usual = np.array(self._logarithms), math.log(_USUAL_RATIO)
        count = len(seen) + _GUESS_WEIGHT
        mean = (seen.sum() + _GUESS_WEIGHT * usual) / count
        guessed = _GUESS_WEIGHT * (_USUAL_SPREAD**2 + (usual - mean) ** 2)
        variance = (np.square(seen - mean).sum() + guessed) / count
        return math.exp(mean + _MARGIN * math.sqrt(variance * (1 + 1 / count)))


@dataclass(frozen=True)
class Verdict:
    """Whether at most 1% of the network's steps miss the tolerance, at 95% confidence."""

    result: Literal["held", "violated", "not established"]
    tolerance: float
    checks: int
    exceeded: int
    upper_bound: float  # on the share of steps that miss the tolerance
    checks_needed: int  # that would establish it, if they all pass
    worst_error: float | None

    @classmethod
    def of(cls, errors: Sequence[float], tolerance: float, steps: int | None = None) -> "Verdict":
        """From the errors of a uniform sample of `steps` steps, by Clopper and Pearson's bounds.

        NaN is a check that the reference failed. It counts against either conclusion.
        """
        known = [error for error in errors if not math.isnan(error)]
        checks, exceeded = len(errors), sum(error > tolerance for error in known)
        doubtful = exceeded + checks - len(known)
        if checks == steps:  # No sample, but all of them.
            lower, upper = exceeded / max(checks, 1), doubtful / max(checks, 1)
        else:
            lower, upper = 1 - _upper(checks - exceeded, checks), _upper(doubtful, checks)
        result: Literal["held", "violated", "not established"] = "not established"
        needed = 0
        if upper <= ALLOWED_SHARE:
            result = "held"
        elif lower > ALLOWED_SHARE:
            result = "violated"
        else:
            totals = np.arange(checks, round(3 * (doubtful + 2) / ALLOWED_SHARE) + checks)
            needed = int(np.argmax(bdtr(doubtful, totals, ALLOWED_SHARE) <= 1 - CONFIDENCE))
            needed = needed if steps is None else min(needed, steps - checks)
        return cls(result, tolerance, checks, exceeded, upper, needed, max(known, default=None))

    def __str__(self) -> str:
        text = (
            f"Tolerance of {self.tolerance:g} eV/Å {self.result}: {self.exceeded} of {self.checks} "
            f"random checks were over it, so at most {self.upper_bound:.2%} of the network's "
            f"steps are ({CONFIDENCE:.0%} confidence; the target is {ALLOWED_SHARE:.0%})."
        )
        more = f" {self.checks_needed} more checks within it would establish it."
        return text + (more if self.checks_needed else "")


def _upper(events: int, trials: int) -> float:
    return 1.0 if events == trials else float(betaincinv(events + 1, trials - events, CONFIDENCE))
