"""The vibrational spectrum from the velocities, and the infrared spectrum from the dipoles."""

import math
from collections.abc import Iterator

import numpy as np
from ase import units

from nnp_uq.analysis.bands import WAVENUMBER, PowerSpectrum, band_estimates, bands_of
from nnp_uq.analysis.observable import (
    Estimate,
    Grid,
    Refusal,
    Sampling,
    Snapshot,
    by_element,
    sampled_atoms,
)
from nnp_uq.analysis.series import BLOCKS, error_of_mean

KM_PER_MOLE = 974.88  # of 1 e²/amu
WEAK_FRICTION = 0.002  # 1/fs, which widens a line by 11 cm⁻¹
_MOST_ATOMS = 500
# No mode lies above this multiple of an element's root-mean-square frequency. A diatomic molecule
# is the extreme: each atom has half of the mode, in one of its three directions.
_HIGHEST = math.sqrt(6)
_LEAST_PERIODS = 10  # of the highest mode, in a block
_EXCHANGES = 2 * BLOCKS  # of a mode's energy with the thermostat, for its mean


class Spectra:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling, self._chosen = sampling, sampled_atoms(sampling.atoms, _MOST_ATOMS)
        atoms = sampling.atoms[self._chosen]
        self._roots = np.sqrt(atoms.get_masses())[:, None]
        self._elements = by_element(atoms, np.full(len(atoms), True))
        self._bands: dict[str, list[slice]] = {}
        self._shown: np.ndarray | None = None  # of the wavenumbers

    def begin(self) -> None:
        self._squares = np.zeros((2, len(self._chosen)))  # of forces and momenta, over the masses
        self._dipole: np.ndarray | None = None
        self._has_charges = True
        if self._sampling.spacing is not None:
            groups = np.array([*self._elements.values()], np.float32).T.repeat(3, axis=0)
            self._motion = PowerSpectrum(self._sampling, groups)
            self._current = PowerSpectrum(self._sampling, np.ones((3, 1)))

    def add(self, frame: int, snapshot: Snapshot) -> None:
        if self._sampling.spacing is None:
            return
        weighted = np.array([snapshot.forces, snapshot.momenta])[:, self._chosen] / self._roots
        self._squares += np.square(weighted * (weighted[1] != 0)).sum(2)
        self._motion.add(frame, weighted[1].ravel())
        if (current := self._dipole_rate(snapshot, self._sampling.spacing)) is None:
            self._has_charges = False
        else:
            self._current.add(frame, current)

    def _dipole_rate(self, snapshot: Snapshot, spacing: float) -> np.ndarray | None:
        """A cell has no dipole. Its charges' current lacks the flow of charge between atoms."""
        if self._sampling.atoms.pbc.any():
            if snapshot.charges is None:
                return None
            return snapshot.charges / self._sampling.atoms.get_masses() @ snapshot.momenta
        if snapshot.dipole is None:
            return None
        earlier, self._dipole = self._dipole, snapshot.dipole
        if earlier is None or snapshot.follows_label:  # Its jump would be noise at all frequencies.
            return np.zeros(3)
        return (snapshot.dipole - earlier) / (spacing * units.fs)

    def results(self) -> Iterator[Estimate | Refusal]:
        if refusal := self._refusal():
            yield refusal
            return
        if self._shown is None:
            self._shown = self._motion.wavenumbers <= self._highest()
        grid = Grid("frequency", "cm⁻¹", self._motion.wavenumbers[self._shown])
        is_moving, name = self._squares[1] > 0, "vibrational_spectrum"
        kt = self._squares[1].sum() / (3 * is_moving.sum() * self._sampling.frames)
        numbers, blocks = self._sampling.atoms.numbers, self._motion.blocks()[..., self._shown] / kt
        # An element's sampled atoms stand for all of its atoms.
        shares = [
            np.sum(numbers == numbers[self._chosen][e][0]) / e.sum()
            for e in self._elements.values()
        ]
        blocks *= np.array(shares)[:, None] / len(numbers)
        curves = {"total": blocks.sum(1)}
        if len(self._elements) > 1:
            curves |= dict(zip(self._elements, blocks.swapaxes(0, 1), strict=True))
        for part, own in curves.items():
            unit = "per cm⁻¹ and atom"
            yield Estimate((name, part), unit, own.mean(0), error_of_mean(own), grid)
        bands = self._bands.setdefault(name, bands_of(curves["total"]))
        yield from band_estimates("vibrational_bands", grid, curves["total"], bands, False)
        if self._has_charges:
            yield from self._infrared(grid, units.kB * (self._sampling.kelvin or 0) or kt)
        elif len(self._elements) > 1:
            yield Refusal(("infrared_spectrum",), "the model has no charges")

    def _infrared(self, grid: Grid, kt: float) -> Iterator[Estimate | Refusal]:
        """A mode adds kT times its dipole derivative squared to the mean square of the rate."""
        atoms, frames, spacing, friction, *_ = self._sampling
        assert spacing is not None and friction is not None
        blocks, name = KM_PER_MOLE * self._current.blocks()[:, 0, self._shown] / kt, "infrared"
        has_intensities = False
        if atoms.pbc.any():
            why = "a cell's charges are screened, and their flow between atoms is left out"
            yield Refusal(("infrared_intensities",), why)
        else:
            blocks /= np.sinc(grid.values / WAVENUMBER * spacing) ** 2  # of a finite difference
            if not (has_intensities := friction * spacing * frames >= _EXCHANGES):
                why = "the molecule's modes have not had time to share their energy evenly"
                longer = 2 * _EXCHANGES / (WEAK_FRICTION * spacing * frames)
                yield Refusal(("infrared_intensities",), why, longer, needs="weak friction")
        unit = "km/mol per cm⁻¹" if has_intensities else "relative"
        found = blocks.mean(0), error_of_mean(blocks)
        yield Estimate(("infrared_spectrum", "total"), unit, *found, grid)
        bands = self._bands.setdefault(name, bands_of(blocks))
        yield from band_estimates("infrared_bands", grid, blocks, bands, has_intensities)

    def _highest(self) -> float:
        """In cm⁻¹. Forces over momenta give the mean square frequency, however few the frames."""
        sums = [self._squares[:, own].sum(1) for own in self._elements.values()]
        squared = max((forces / momenta for forces, momenta in sums if momenta), default=0.0)
        return _HIGHEST * math.sqrt(squared) * units.fs / (2 * math.pi) * WAVENUMBER

    def _refusal(self) -> Refusal | None:
        _, frames, spacing, friction, *_ = self._sampling
        if spacing is None or friction is None:
            why = "the time step and the thermostat are not on record"
            return Refusal(("spectra",), why, needs="conditions")
        if self._shown is not None:  # The first run has passed.
            return None
        if not (highest := self._highest()):
            return Refusal(("spectra",), "nothing vibrates")
        period, causes = WAVENUMBER / highest, []
        if is_sparse := spacing > period / 2:
            causes.append(
                f"frames {spacing:g} fs apart show up to {WAVENUMBER / spacing / 2:.0f} cm⁻¹, "
                f"and modes may reach {highest:.0f}"
            )
        if is_damped := friction > WEAK_FRICTION:
            width = friction * WAVENUMBER / (2 * math.pi)
            causes.append(f"the thermostat's friction widens each line by {width:.0f} cm⁻¹")
        if (longer := _LEAST_PERIODS * BLOCKS * period / (frames * spacing)) > 1:
            causes.append("the run is too short to part its frequencies")
        if not causes:
            return None
        return Refusal(
            ("spectra",),
            "; ".join(causes),
            2 * longer if longer > 1 else None,
            0.45 * period if is_sparse else None,
            "weak friction" if is_damped else None,
        )
