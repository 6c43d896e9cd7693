"""Energy, density and enthalpy."""

from collections.abc import Callable, Iterator

import numpy as np
from ase import Atoms, units

from nnp_uq.analysis.observable import Estimate, Refusal, Sampling, Snapshot
from nnp_uq.analysis.series import LEAST_INDEPENDENT, error_of_series, independent_samples

_GRAMS_PER_CM3 = 1e27 / units.kg  # of 1 amu/Å³


def too_short(name: str, series: np.ndarray) -> Refusal | None:
    if (count := independent_samples(series)) >= LEAST_INDEPENDENT:
        return None
    why = f"the run holds {count:.0f} independent samples, and an error takes {LEAST_INDEPENDENT}"
    return Refusal((name,), why, longer=3 * LEAST_INDEPENDENT / count)


class Averages:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling, self._masses = sampling, sampling.atoms.get_masses()

    def begin(self) -> None:
        self._rows = np.zeros((self._sampling.frames, 3))

    def add(self, frame: int, snapshot: Snapshot) -> None:
        kinetic = np.square(snapshot.momenta).sum(1) @ (0.5 / self._masses)
        self._rows[frame] = snapshot.energy, kinetic, abs(np.linalg.det(snapshot.cell))

    def results(self) -> Iterator[Estimate | Refusal]:
        (energies, kinetic, volumes), size = self._rows.T, len(self._masses)
        yield _mean("potential_energy", "eV/atom", energies / size, lambda _, e: e / size)
        if not self._sampling.atoms.pbc.all():
            return
        mass = _GRAMS_PER_CM3 * self._masses.sum()
        if np.ptp(volumes):
            yield _mean("density", "g/cm³", mass / volumes, lambda a, _: mass / a.cell.volume)
        else:
            yield Estimate(("density",), "g/cm³", mass / volumes[0], 0.0, details={"imposed": True})
        if self._sampling.pressure is None:
            why = "the pressure is not known" if np.ptp(volumes) else "the cell was fixed"
            yield Refusal(("enthalpy",), why, needs="conditions" if np.ptp(volumes) else "pressure")
            return
        pressure = self._sampling.pressure * units.GPa
        enthalpies = (energies + kinetic + pressure * volumes) / size
        # The kinetic energy is the same for any potential.
        yield _mean(
            "enthalpy", "eV/atom", enthalpies, lambda a, e: (e + pressure * a.cell.volume) / size
        )


def _mean(
    name: str, unit: str, series: np.ndarray, of_structure: Callable[[Atoms, float], float]
) -> Estimate | Refusal:
    return too_short(name, series) or Estimate(
        (name,), unit, series.mean(), error_of_series(series), of_structure=of_structure
    )
