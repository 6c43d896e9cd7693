"""Thermal expansion and heat capacity in the quasi-harmonic approximation."""

import numpy as np
from ase import units
from numpy.polynomial import Polynomial
from scipy.optimize import minimize_scalar

from nnp_uq.crystals.lattice import EquationOfState, swollen_name, volumes
from nnp_uq.crystals.phonons import displacements, vibrations_of
from nnp_uq.crystals.study import Findings, Results, Study, Value
from nnp_uq.crystals.symmetry import Crystal

_CELLS = [swollen_name(strain) for strain in (-0.01, 0.0, 0.02)]
_HOTTEST, _STEP = 1000.0, 10.0  # K
_MOLAR = units.kJ / units.mol


def thermal(
    crystal: Crystal, matrix: np.ndarray, born: np.ndarray | None, kelvin: float
) -> list[Study]:
    temperatures = np.arange(0, max(_HOTTEST, kelvin) + 2 * _STEP, _STEP)

    def findings(results: Results) -> Findings:
        state, size, tables = EquationOfState(results), len(crystal.primitive), []
        for name in _CELLS:
            vibrations = vibrations_of(results, name, matrix, born)
            if vibrations.exact_frequencies().min() <= 0:
                return Findings({})
            vibrations.run_mesh()
            found = vibrations.phonopy.run_thermal_properties(
                temperatures=temperatures, cutoff_frequency=1e-2
            )
            tables.append([found.free_energy * _MOLAR / size, found.heat_capacity / size])
        sizes = np.array([results[name].cell.volume / size for name in _CELLS])
        curve = _expansion(state, sizes, np.array(tables), temperatures)
        if not len(curve["temperature"]) or kelvin > curve["temperature"][-1]:
            return Findings({}, {"thermal": curve})
        expansion, capacity = (
            float(np.interp(kelvin, curve["temperature"], curve[name]))
            for name in ("expansion", "heat_capacity")
        )
        values = {
            "thermal_expansion": Value(expansion, "10⁻⁶/K", max(0.05 * expansion, 0.5), _CELLS[-1]),
            "heat_capacity": Value(capacity, "J/(K mol of atoms)", 0.02 * capacity, "crystal"),
        }
        return Findings(values, {"thermal": curve})

    structures = volumes(crystal)
    for name in _CELLS:
        structures |= displacements(crystal, matrix, name)
    return [Study("thermal", structures, findings)]


def _expansion(
    state: EquationOfState, sizes: np.ndarray, tables: np.ndarray, temperatures: np.ndarray
) -> dict[str, np.ndarray]:
    """It ends where the crystal outgrows the volumes that were computed."""
    rows = []
    for free_energies, capacities in tables.transpose(2, 1, 0):
        free = Polynomial.fit(sizes, free_energies, 2)
        volume = minimize_scalar(
            lambda v, free=free: state.energy(v) + free(v),
            bounds=(sizes[0], sizes[-1]),
            options={"xatol": 1e-9},
        ).x
        if not 1.0001 * sizes[0] < volume < 0.9999 * sizes[-1]:
            break
        modulus = state.bulk_modulus(volume) + volume * free.deriv(2)(volume)
        rows.append([volume, modulus, Polynomial.fit(sizes, capacities, 2)(volume)])
    if len(rows) < 3:
        return dict.fromkeys(("temperature", "volume", "expansion", "heat_capacity"), np.empty(0))
    (volume, modulus, capacity), kelvin = np.transpose(rows), temperatures[: len(rows)]
    swelling = np.gradient(np.log(volume), kelvin)
    at_pressure = capacity + swelling**2 * modulus * volume * kelvin * 1000 / _MOLAR
    columns = {"temperature": kelvin, "volume": volume, "expansion": 1e6 * swelling / 3}
    return {name: each[:-1] for name, each in (columns | {"heat_capacity": at_pressure}).items()}
