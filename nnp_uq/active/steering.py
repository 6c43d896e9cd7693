"""From a tolerated error to a threshold of uncertainty."""

import math
from collections import deque

import numpy as np
from scipy.special import ndtri

_SCORES_KEPT = 40
_AHEAD_KEPT = 5  # of scouting, in which each label makes another model
# The ratio of a frame's worst error to its largest uncertainty is taken as log-normal. This
# guess at its law counts as a few scores.
_USUAL_RATIO, _USUAL_SPREAD, _GUESS_WEIGHT = 2.2, 0.4, 5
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
        self._logarithms: deque[float] = deque(maxlen=_SCORES_KEPT)
        self._ahead: deque[float] = deque(maxlen=_AHEAD_KEPT)
        self._waits = deque([_CALM_WAIT] * _WAITS_KEPT, maxlen=_WAITS_KEPT)
        self._ratio = self._high_ratio()
        self._first, self._scored = math.inf, 0.0  # uncertainties: the first step's; the largest

    def start(self, uncertainty: float) -> None:
        """Until there is a score, the first step's uncertainty stands in for one."""
        if self._first == math.inf and math.isfinite(uncertainty):
            self._first = 0.0 if self._scored else uncertainty

    def observe(
        self, uncertainty: float, error: float, wait: int | None = None, is_ahead: bool = False
    ) -> None:
        """For a hand-off, `wait` counts the steps accepted since the one before."""
        if wait is not None:
            self._waits.append(wait)
        if 0 < uncertainty < math.inf and math.isfinite(error):
            self._scored = max(self._scored, uncertainty)
            # An error near zero, as symmetry gives, says nothing about how large one can get.
            logarithm = math.log(max(error / uncertainty, 1.0))
            (self._ahead if is_ahead else self._logarithms).append(logarithm)
        self._ratio = self._high_ratio()

    def threshold(self, tolerance: float) -> float:
        first = 0.0 if self._scored and self._first == math.inf else self._first
        tested = max(first, self._scored, _NEGLIGIBLE * tolerance)
        return min(tolerance / self._ratio, _REACH * tested)

    def _high_ratio(self) -> float:
        seen, usual = (
            np.array([*self._ahead, *self._logarithms][-_SCORES_KEPT:]),
            math.log(_USUAL_RATIO),
        )
        count = len(seen) + _GUESS_WEIGHT
        mean = (seen.sum() + _GUESS_WEIGHT * usual) / count
        guessed = _GUESS_WEIGHT * (_USUAL_SPREAD**2 + (usual - mean) ** 2)
        variance = (np.square(seen - mean).sum() + guessed) / count
        calm = min(sum(self._waits) / (_WAITS_KEPT * _CALM_WAIT), 1)
        margin = -ndtri(max(calm * _MOST_RISK, _LEAST_RISK))
        return math.exp(mean + margin * math.sqrt(variance * (1 + 1 / count)))
