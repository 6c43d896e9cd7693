"""The lattice, and the equation of state."""

from functools import partial

import numpy as np
from ase import Atoms, units
from numpy.polynomial import Polynomial

from nnp_uq.crystals.search import Builder, Search
from nnp_uq.crystals.study import Findings, Results, Study, Value
from nnp_uq.crystals.symmetry import Crystal, strained

STRAINS = (-0.02, -0.01, 0.0, 0.01, 0.02)  # linear
# By the last space group of each system, what its symmetry leaves free.
_FREE = {2: "a b c alpha beta gamma", 15: "a b c beta", 74: "a b c", 194: "a c", 230: "a"}


def swollen_name(strain: float) -> str:
    return f"crystal at {strain:+.0%}" if strain else "crystal"


def volumes(crystal: Crystal) -> dict[str, Builder]:
    def swollen(strain: float, search: Search) -> Atoms:
        if not strain:
            return crystal.primitive
        return search.symmetric_minimum(strained(crystal.primitive, strain), True, volume=False)

    return {swollen_name(strain): partial(swollen, strain) for strain in STRAINS}


class EquationOfState:
    """Birch and Murnaghan's series, per atom. It passes through the pressures, which a change in
    the mesh of k-points disturbs far less than energies."""

    def __init__(self, results: Results) -> None:
        cells = [results[swollen_name(strain)] for strain in STRAINS]
        self.volumes = np.array([each.cell.volume / len(each) for each in cells])
        self.pressures = np.array([-each.get_stress()[:3].mean() for each in cells])
        squeezes = self.volumes ** (-2 / 3)  # The energy is a polynomial of this.
        self._slope = Polynomial.fit(squeezes, 1.5 * self.pressures / squeezes**2.5, len(cells) - 1)

    def energy(self, volume: np.ndarray) -> np.ndarray:
        return self._slope.integ()(volume ** (-2 / 3))

    def bulk_modulus(self, volume: float) -> float:
        x = volume ** (-2 / 3)
        return float(4 / 9 * x**2.5 * (2.5 * self._slope(x) + x * self._slope.deriv()(x)))


def lattice(crystal: Crystal) -> list[Study]:
    free = next(names for last, names in _FREE.items() if crystal.symmetry.number <= last).split()

    def findings(results: Results) -> Findings:
        state, cell = EquationOfState(results), crystal.moved_to(results["crystal"]).conventional
        values = {
            name: Value(value, "Å" if len(name) == 1 else "°", 5e-4 * value, "crystal")
            for name, value in zip(_FREE[2].split(), cell.cell.cellpar(), strict=True)
            if name in free
        }
        volume = cell.cell.volume / len(cell)
        modulus = state.bulk_modulus(volume) / units.GPa
        values["volume"] = Value(volume, "Å³/atom", 15e-4 * volume, "crystal")
        values["bulk_modulus"] = Value(modulus, "GPa", 0.02 * abs(modulus), "crystal")
        curve = {"volume": state.volumes, "pressure": state.pressures / units.GPa}
        curve["energy"] = state.energy(state.volumes) - state.energy(np.array(volume))
        return Findings(values, {"equation_of_state": curve})

    return [Study("lattice", volumes(crystal), findings)]
