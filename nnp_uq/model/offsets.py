"""Per-element energy offsets, kept in float64 outside the network."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nnp_uq.model.core import ELEMENT_ROWS

# How far off an offset that the data leave open may be, in eV, when lone atoms anchor it.
_ANCHORED_UNCERTAINTY = 1.0


def composition(numbers: np.ndarray) -> np.ndarray:
    return np.bincount(numbers, minlength=ELEMENT_ROWS).astype(float)


def misfit_of(errors: np.ndarray, sizes: np.ndarray) -> float:
    """The RMS, unless that would leave a label more than three deviations off."""
    scaled = np.abs(errors) / np.sqrt(sizes)
    return float(max(np.sqrt(np.mean(scaled**2)), scaled.max() / 3))


@dataclass(frozen=True, eq=False)
class Offsets:
    energies: np.ndarray = field(default_factory=lambda: np.zeros(ELEMENT_ROWS))
    # Energies of lone atoms; NaN where none was given.
    isolated: np.ndarray = field(default_factory=lambda: np.full(ELEMENT_ROWS, np.nan))
    # Orthonormal rows that span the compositions whose energy has been fitted.
    fitted: np.ndarray = field(default_factory=lambda: np.zeros((0, ELEMENT_ROWS)))
    # How far the model misses the energies of its own labels, in eV over the root of the atoms.
    misfit: float = 0.0

    @property
    def binding(self) -> np.ndarray:
        """What an atom gains on becoming lone, where that is known."""
        return np.nan_to_num(self.isolated - self.energies)

    def with_isolated(self, energies: dict[int, float]) -> "Offsets":
        isolated, offsets = self.isolated.copy(), self.energies.copy()
        for number, energy in energies.items():
            isolated[number] = energy
            if not offsets[number]:
                offsets[number] = energy
        return replace(self, energies=offsets, isolated=isolated)

    def corrected(self, structures: Sequence[np.ndarray], misses: Sequence[float]) -> "Offsets":
        """Absorb the part of the missing energies that composition explains."""
        if not structures:
            return self
        counts = np.array([composition(numbers) for numbers in structures])
        sizes = counts.sum(1)
        shares, per_atom = counts / sizes[:, None], np.asarray(misses) / sizes
        present = shares.any(0)
        change = np.zeros(ELEMENT_ROWS)
        if (unset := present & (self.energies == 0) & np.isnan(self.isolated)).any():
            # Thousands of eV of a new element must not leak into the offsets already known.
            change = _shared(shares * unset, per_atom)
        change += _shared(shares, per_atom - shares @ change)
        known = np.vstack([self.fitted, np.unique(shares, axis=0)])
        _, strengths, rows = np.linalg.svd(known, full_matrices=False)
        misfit = misfit_of((per_atom - shares @ change) * sizes, sizes)
        return Offsets(self.energies + change, self.isolated, rows[strengths > 1e-9], misfit)

    def uncertainty(self, numbers: np.ndarray) -> float:
        """Uncertainty, in eV, of a total energy whose composition the fit did not determine."""
        key = numbers.tobytes()
        if key not in self._last_uncertainty:  # MD asks at every step.
            self._last_uncertainty.clear()
            self._last_uncertainty[key] = self._uncertainty(numbers)
        return self._last_uncertainty[key]

    @cached_property
    def _last_uncertainty(self) -> dict[bytes, float]:
        return {}

    def _uncertainty(self, numbers: np.ndarray) -> float:
        counts = composition(numbers)
        unexplained = float(np.linalg.norm(counts - (self.fitted @ counts) @ self.fitted))
        if unexplained < 1e-6 * len(numbers):
            return 0.0
        if not np.isnan(self.isolated[numbers]).any():
            return unexplained * _ANCHORED_UNCERTAINTY
        return unexplained * max(_ANCHORED_UNCERTAINTY, 2 * float(np.abs(self.energies).max()))


def _shared(shares: np.ndarray, per_atom: np.ndarray) -> np.ndarray:
    """Least squares; what it leaves open goes to all atoms alike, much as binding energy does."""
    present, totals = shares.any(0), shares.sum(1)
    alike = present * (totals @ per_atom) / (totals @ totals)
    return present * (alike + np.linalg.lstsq(shares, per_atom - shares @ alike, rcond=1e-9)[0])
