"""Energy offsets, kept in float64 outside the network: one for each element and, in the row that
no element has, one for each unit of total charge."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nnp_uq.model.core import ELEMENT_ROWS

# How far off an offset that the data leave open may be, in eV, when lone atoms anchor it.
_ANCHORED_UNCERTAINTY = 1.0
CHARGE = 0


def composition(numbers: np.ndarray, charge: int = 0) -> np.ndarray:
    counts = np.bincount(numbers, minlength=ELEMENT_ROWS).astype(float)
    counts[CHARGE] = charge
    return counts


def span_of(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Orthonormal rows that span these."""
    _, strengths, span = np.linalg.svd(np.reshape(rows, (-1, ELEMENT_ROWS)), full_matrices=False)
    return span[strengths > 1e-9]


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

    def total(self, numbers: np.ndarray, charge: int) -> float:
        return float(self.energies[numbers].sum() + charge * self.energies[CHARGE])

    def corrected(self, compositions: Sequence[np.ndarray], misses: Sequence[float]) -> "Offsets":
        """Absorb the part of the missing energies that composition and charge explain."""
        if not compositions:
            return self
        sizes = np.delete(compositions, CHARGE, 1).sum(1)
        shares, per_atom = np.array(compositions) / sizes[:, None], np.asarray(misses) / sizes
        fitted = span_of([*self.fitted, *np.unique(shares, axis=0)])
        charges, shares[:, CHARGE] = shares[:, CHARGE].copy(), 0
        by_charge = _by_charge(shares, charges, per_atom)
        per_atom = per_atom - by_charge * charges
        present = shares.any(0)
        change = np.zeros(ELEMENT_ROWS)
        if (unset := present & (self.energies == 0) & np.isnan(self.isolated)).any():
            # Thousands of eV of a new element must not leak into the offsets already known.
            change = _shared(shares * unset, per_atom)
        change += _shared(shares, per_atom - shares @ change)
        misfit = misfit_of((per_atom - shares @ change) * sizes, sizes)
        change[CHARGE] = by_charge
        return Offsets(self.energies + change, self.isolated, fitted, misfit)

    def uncertainty(self, numbers: np.ndarray, charge: int) -> float:
        """Uncertainty, in eV, of a total energy whose composition the fit did not determine."""
        key = numbers.tobytes(), charge
        if key not in self._last_uncertainty:  # MD asks at every step.
            self._last_uncertainty.clear()
            self._last_uncertainty[key] = self._uncertainty(numbers, charge)
        return self._last_uncertainty[key]

    @cached_property
    def _last_uncertainty(self) -> dict[object, float]:
        return {}

    def _uncertainty(self, numbers: np.ndarray, charge: int) -> float:
        counts = composition(numbers, charge)
        unexplained = float(np.linalg.norm(counts - (self.fitted @ counts) @ self.fitted))
        if unexplained < 1e-6 * len(numbers):
            return 0.0
        if not (charge or np.isnan(self.isolated[numbers]).any()):
            return unexplained * _ANCHORED_UNCERTAINTY
        return unexplained * max(_ANCHORED_UNCERTAINTY, 2 * float(np.abs(self.energies).max()))


def _by_charge(shares: np.ndarray, charges: np.ndarray, per_atom: np.ndarray) -> float:
    """It takes only what the elements cannot, as between a molecule and its ion."""
    if not charges.any():
        return 0.0
    both = np.column_stack([charges, per_atom])
    own, left = (both - shares @ np.linalg.lstsq(shares, both, rcond=1e-9)[0]).T
    return float(own @ left / (own @ own)) if own @ own > 1e-12 * (charges @ charges) else 0.0


def _shared(shares: np.ndarray, per_atom: np.ndarray) -> np.ndarray:
    """Least squares; what it leaves open goes to all atoms alike, much as binding energy does."""
    present, totals = shares.any(0), shares.sum(1)
    alike = present * (totals @ per_atom) / (totals @ totals)
    return present * (alike + np.linalg.lstsq(shares, per_atom - shares @ alike, rcond=1e-9)[0])
