"""From a tolerated error to a threshold of uncertainty, and from random checks to a verdict."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import bdtr, betaincinv, ndtri

ALLOWED_SHARE = 0.01
CONFIDENCE = 0.95

SCORES_KEPT = 40
# The ratio of a frame's worst error to its largest uncertainty is taken as log-normal. This
# guess at its law counts as a few scores.
_USUAL_RATIO, _USUAL_SPREAD, _GUESS_WEIGHT = 2.2, 0.4, 5
# Hand-offs pick uncertainties that overshoot. One calibrated atom alone has about this ratio.
_LEAST_RATIO = 1.6
# The chance of a miss at the threshold itself. Most accepted steps lie well under it and are
# safer, but the fewer of them pass between hand-offs, the more lie near it.
_LEAST_RISK, _MOST_RISK, _CALM_WAIT = 0.015, 0.06, 170
_WAITS_KEPT = 20
# Ratios say little of uncertainties far above those that were scored. The threshold stays within
# this factor of the largest, which counts as this share of the tolerance at least.
_REACH, _NEGLIGIBLE = 2.0, 0.01


class Steering:
    """Keeps the threshold where a step seldom misses the tolerance, going by recent scores."""

    def __init__(self) -> None:
        self._logarithms: deque[float] = deque(maxlen=SCORES_KEPT)
        self._waits = deque([_CALM_WAIT] * _WAITS_KEPT, maxlen=_WAITS_KEPT)
        self._ratio = self._high_ratio()
        self._tested: float | None = None

    def start(self, uncertainty: float) -> None:
        """Until there is a score, the first step's uncertainty stands in for one."""
        if self._tested is None and math.isfinite(uncertainty):
            self._tested = uncertainty

    def observe(self, uncertainty: float, error: float, wait: int | None = None) -> None:
        """For a hand-off, `wait` counts the steps accepted since the one before."""
        if wait is not None:
            self._waits.append(wait)
        if 0 < uncertainty < math.inf and math.isfinite(error):
            # An error near zero, as symmetry gives, says nothing about how large one can get.
            self._logarithms.append(math.log(max(error / uncertainty, 1.0)))
            self._tested = max(self._tested or 0.0, uncertainty)
        self._ratio = self._high_ratio()

    def threshold(self, tolerance: float) -> float:
        tested = math.inf if self._tested is None else max(self._tested, _NEGLIGIBLE * tolerance)
        return min(tolerance / self._ratio, _REACH * tested)

    def _high_ratio(self) -> float:
        seen, usual = np.array(self._logarithms), math.log(_USUAL_RATIO)
        count = len(seen) + _GUESS_WEIGHT
        mean = (seen.sum() + _GUESS_WEIGHT * usual) / count
        guessed = _GUESS_WEIGHT * (_USUAL_SPREAD**2 + (usual - mean) ** 2)
        variance = (np.square(seen - mean).sum() + guessed) / count
        calm = min(sum(self._waits) / (_WAITS_KEPT * _CALM_WAIT), 1)
        margin = -ndtri(max(calm * _MOST_RISK, _LEAST_RISK))
        centre = max(mean, math.log(_LEAST_RATIO))
        return math.exp(centre + margin * math.sqrt(variance * (1 + 1 / count)))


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
