"""From a raw uncertainty to one that matches the errors on held-out data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# The fewest frames for which a 90% conformal bound is finite.
MIN_FRAMES = 9
# A group's own scale counts as much as the common one once it has this many items.
_SHRINKAGE = 30
# The share of the variance of a total that is common to the items of a group.
_COHERENCE = 0.5
# A frame is familiar up to this multiple of what all but one in twenty of the calibration's had.
_FAMILIAR = 1.5
_LEAST_SHARE = 0.9
MEAN_LENGTH = math.sqrt(8 / math.pi)  # of a vector of three unit normal components
_MAX_RATIOS = 20_000
_TINY = 1e-12


class Score(NamedTuple):
    """One frame that the model had not seen: what it expected, and how wrong it was."""

    groups: np.ndarray  # (n,)
    raw: np.ndarray  # (n,) uncalibrated standard deviation of one of three components
    errors: np.ndarray  # (n,) length of the error
    total_error: float  # of the sum over the frame; NaN if it has no label
    frame: int = 0  # names the frame, so that the score can be withdrawn with it
    drift: float = math.nan  # how far the sum of the frame's features lay from the learned ones

    def of_items(self, mask: np.ndarray) -> "Score":
        """The total shrinks with its uncertainty, so that it says the same of that."""
        groups, raw = self.groups[mask], self.raw[mask]
        share = _pooled(groups, raw) / _pooled(self.groups, self.raw)
        totals = share * self.total_error, self.frame, share * self.drift
        return Score(groups, raw, self.errors[mask], *totals)


def evened(scores: Sequence[Score]) -> list[Score]:
    """Rescaled to one size, ratios unchanged, so that the earliest and vaguest do not rule."""
    sizes = [_rms(score.raw) for score in scores]
    factors = [float(np.median(sizes)) / size for size in sizes]
    return [
        Score(s.groups, k * s.raw, k * s.errors, k * s.total_error, drift=k * s.drift)
        for s, k in zip(scores, factors, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class Calibration:
    scales: np.ndarray  # per group; scale × raw has the RMS of an error component
    ratios: np.ndarray = field(default_factory=lambda: np.zeros(0))  # sorted error / (scale × raw)
    frames: int = 0
    total_scale: float = math.inf
    drift_scale: float = 0.0
    # The limits of a familiar frame: its largest deviation; its drift over the root of its size.
    familiar_deviation: float = 0.0
    familiar_drift: float = 0.0

    @classmethod
    def fit(cls, scores: Sequence[Score], groups: int) -> "Calibration":
        if not scores:
            return cls(np.ones(groups))
        group, raw, errors = (np.concatenate([score[i] for score in scores]) for i in range(3))
        scales = _scales(group, raw, errors, groups)
        ratios = np.sort(errors / (scales[group] * raw))
        if len(ratios) > _MAX_RATIOS:
            ratios = np.quantile(
                ratios, np.arange(1, _MAX_RATIOS + 1) / _MAX_RATIOS, method="higher"
            )
        totals = [
            score.total_error / _pooled(score.groups, scales[score.groups] * score.raw)
            for score in scores
            if math.isfinite(score.total_error)
        ]
        enough = len(totals) >= MIN_FRAMES
        total_scale = math.sqrt(np.mean(np.square(totals)) + _TINY) if enough else math.inf
        drifts = [s.total_error / s.drift for s in scores if s.drift > 0]
        drifts = [ratio for ratio in drifts if math.isfinite(ratio)]
        drift_scale = math.sqrt(np.mean(np.square(drifts))) if drifts else 0.0
        largest = [np.max(scales[s.groups] * s.raw) for s in scores]
        shifts = [s.drift / len(s.raw) ** 0.5 for s in scores if math.isfinite(s.drift)]
        familiar = [_FAMILIAR * float(np.quantile(each or [0], 0.95)) for each in (largest, shifts)]
        return cls(scales, ratios, len(scores), total_scale, drift_scale, *familiar)

    @property
    def is_established(self) -> bool:
        return self.frames >= MIN_FRAMES

    def bound_factor(self, coverage: float) -> float:
        """The multiple of a calibrated deviation that holds this share of error lengths.

        The items of one frame are not independent, so the conformal margin counts frames.
        """
        level = coverage * (self.frames + 1) / max(self.frames, 1)
        if level > 1 + 1e-9 or not self.is_established:
            return math.inf
        return float(self.ratios[min(math.ceil(level * len(self.ratios)), len(self.ratios)) - 1])

    def total_deviation(
        self, groups: np.ndarray, deviations: np.ndarray, drift: float = 0.0
    ) -> float:
        """Items that are each familiar can all err alike, and only their `drift` shows that."""
        return max(self.total_scale * _pooled(groups, deviations), self.drift_scale * drift)

    def covers(self, deviations: np.ndarray, drift: float) -> bool:
        """Whether a frame is like the calibration's. Of any other, the total can err at will."""
        is_centred = drift <= self.familiar_drift * len(deviations) ** 0.5
        return bool(is_centred and deviations.max() <= self.familiar_deviation)


def _rms(values: np.ndarray) -> float:
    return math.sqrt(values @ values / len(values))


def _scales(group: np.ndarray, raw: np.ndarray, errors: np.ndarray, groups: int) -> np.ndarray:
    # Groups are set against each other by mean ratios, which one far outlier does not decide.
    ratios = errors / raw
    sums, counts = np.bincount(group, ratios, groups), np.bincount(group, minlength=groups)
    relative = (sums + _SHRINKAGE * ratios.mean()) / (counts + _SHRINKAGE) + _TINY
    common = (np.mean(errors**2) / 3 + _TINY) / np.mean((relative[group] * raw) ** 2)
    # One far outlier can own the mean of raw², and would talk all other uncertainties down.
    typical = (np.mean(ratios / relative[group]) / MEAN_LENGTH) ** 2
    return relative * math.sqrt(max(common, _LEAST_SHARE * typical))


def _pooled(groups: np.ndarray, deviations: np.ndarray) -> float:
    """Between the root of the sum of squares and the sum: errors of like items add coherently."""
    sums = np.bincount(groups, deviations)
    return math.sqrt((1 - _COHERENCE) * (deviations @ deviations) + _COHERENCE * (sums @ sums))
