"""A power spectrum by Welch's method, from a stream, and its bands."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.constants import speed_of_light
from scipy.fft import rfft, rfftfreq
from scipy.signal import find_peaks, get_window

from nnp_uq.analysis.observable import Estimate, Grid, Sampling
from nnp_uq.analysis.series import BLOCKS, error_of_mean, jackknife_error

WAVENUMBER = 1e13 / speed_of_light  # cm⁻¹ of 1/fs
_SEGMENT = 2000.0  # fs, which makes a line 24 cm⁻¹ wide
_PADDING = 2
_PROMINENT, _SIGNIFICANT = 0.02, 3.0  # a share of the highest peak, and errors


class PowerSpectrum:
    """Of each channel, per cm⁻¹: its integral is the channel's mean square."""

    def __init__(self, sampling: Sampling, groups: np.ndarray) -> None:
        """`groups` has a column for each sum of channels that is wanted."""
        assert sampling.spacing is not None
        length = max(min(round(_SEGMENT / sampling.spacing), sampling.frames // BLOCKS), 2)
        self._sampling, self._groups = sampling, groups
        self._window = get_window("hann", length).astype(np.float32)[:, None]
        self._recent = np.zeros((length, len(groups)), np.float32)
        self.wavenumbers = WAVENUMBER * rfftfreq(_PADDING * length, sampling.spacing)
        self._sums = np.zeros((BLOCKS, groups.shape[1], len(self.wavenumbers)))
        self._counts = np.zeros(BLOCKS)

    def add(self, frame: int, values: np.ndarray) -> None:
        length = len(self._recent)
        self._recent[frame % length] = values
        if (start := frame + 1 - length) >= 0 and start % (length // 2) == 0:
            segment = np.roll(self._recent, -start, axis=0) * self._window
            power = np.abs(rfft(segment, _PADDING * length, axis=0)) ** 2
            block = self._sampling.block_of(start + length // 2)
            self._sums[block] += (power @ self._groups).T
            self._counts[block] += 1

    def blocks(self) -> np.ndarray:
        """By block, group and wavenumber."""
        points = _PADDING * len(self._recent)
        scale = 2 / (points * np.square(self._window).sum() * self.wavenumbers[1])
        is_filled = self._counts > 0
        return scale * self._sums[is_filled] / self._counts[is_filled, None, None]


def bands_of(blocks: np.ndarray) -> list[slice]:
    """Each peak that stands out of the noise, from the minimum before it to the one after."""
    curve, errors = blocks.mean(0), error_of_mean(blocks)
    least = np.maximum(_PROMINENT * curve.max(), _SIGNIFICANT * errors)
    marks = np.array([0, *find_peaks(curve, prominence=least)[0], len(curve) - 1])
    ends = [low + curve[low : high + 1].argmin() for low, high in pairwise(marks)]
    return [slice(low, high + 1) for low, high in pairwise(ends)]


def band_estimates(
    name: str, grid: Grid, blocks: np.ndarray, bands: list[slice], has_intensities: bool
) -> Iterator[Estimate]:
    kinds: list[Any] = [("frequency", "cm⁻¹", _centre), ("intensity", "km/mol", _area)]
    for number, band in enumerate(bands, start=1):
        for what, unit, measure in kinds[: 1 + has_intensities]:
            function, own = partial(measure, grid.values[band]), blocks[:, band]
            found = function(own.mean(0)), jackknife_error(own, function)
            yield Estimate((name, str(number), what), unit, *found)


def _centre(wavenumbers: np.ndarray, heights: np.ndarray) -> float:
    """Of what lies above half of the peak. The highest point itself jumps about with the noise."""
    return float(np.average(wavenumbers, weights=np.clip(heights - heights.max() / 2, 0, None)))


def _area(wavenumbers: np.ndarray, heights: np.ndarray) -> float:
    return float(np.trapezoid(heights, wavenumbers))
