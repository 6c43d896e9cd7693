"""Statistics of a correlated time series: its error, its equilibration, and whether it drifts."""

import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit
from scipy.stats import linregress

BLOCKS = 10
LEAST_INDEPENDENT = 10
_STARTS = 20  # that are tried, over the first half
# The start with the most independent samples still holds the tail of the transient.
_MARGIN = 2
_DRIFT = 6.0  # standard errors of a slope, which one steady run in 3,000 passes


def mbar() -> Any:
    logging.getLogger("pymbar").setLevel(logging.ERROR)  # It announces what it could be sped up by.
    import pymbar

    return pymbar


def independent_samples(series: np.ndarray) -> float:
    if not np.ptp(series):
        return len(series)
    inefficiency = mbar().timeseries.statistical_inefficiency(series, fast=True)
    return len(series) / float(inefficiency)


def error_of_mean(samples: np.ndarray, count: float | None = None) -> Any:
    """Of `count` independent samples, by default all. An error from few samples is uncertain
    itself, so it is widened until 1.96 of it give a 95% interval."""
    count = count or len(samples)
    widening = stdtrit(count - 1, 0.975) / ndtri(0.975)
    return widening * np.std(samples, axis=0, ddof=1) / math.sqrt(count)


def block_means(series: np.ndarray) -> np.ndarray:
    return np.array([each.mean(0) for each in np.array_split(series, BLOCKS)])


def error_of_series(series: np.ndarray) -> float:
    """The correlation function misses a slow part under a fast one. Blocks are the noisier."""
    by_correlation = error_of_mean(series, independent_samples(series))
    return float(max(by_correlation, error_of_mean(block_means(series))))


def jackknife_error(blocks: np.ndarray, function: Callable[[np.ndarray], float]) -> float:
    """Of a function of the blocks' mean."""
    others = (blocks.sum(0) - blocks) / (len(blocks) - 1)
    return float(error_of_mean((len(blocks) - 1) * np.array([*map(function, others)])))


def equilibrated_from(series: np.ndarray) -> int:
    """Chodera's rule (2016): the start that leaves the most independent samples."""
    starts = np.linspace(0, len(series) // 2, _STARTS + 1).astype(int)
    best = starts[np.argmax([independent_samples(series[start:]) for start in starts])]
    return int(min(_MARGIN * best, starts[-1]))


def drifts(series: np.ndarray) -> bool:
    if not np.ptp(series):
        return False
    fit = linregress(np.arange(BLOCKS), block_means(series))
    return bool(abs(fit.slope) > _DRIFT * fit.stderr)
