"""From the terms' tables of atoms to one structure's calibrated prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.backends.contribution import Contribution
from nnp_uq.backends.inference import ENERGY, FORCES, VIRIAL
from nnp_uq.data.records import Forecast
from nnp_uq.model.model import Model

_VOIGT = VIRIAL.start + np.array([[0, 4, 8, 5, 2, 1], [0, 4, 8, 7, 6, 3]])
_INTERNAL = ("uncalibrated", "drift", "energy_deviation", "beneath")


@dataclass(frozen=True)
class Prediction:
    energy: float
    energies: np.ndarray
    forces: np.ndarray
    stress: np.ndarray | None
    stresses: np.ndarray | None  # Each atom's share of it. With charges, only if asked for.
    nu: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray
    epistemic: np.ndarray
    aleatoric: np.ndarray
    force_error_bound: np.ndarray
    energy_uncertainty: float  # infinite for a structure that is unlike the calibration's
    uncalibrated: np.ndarray  # the epistemic deviation that calibration starts from
    drift: float = math.nan  # what the energy's calibration starts from
    energy_deviation: float = math.inf  # the estimate behind that bar, which can be far too small
    beneath: np.ndarray | None = None  # the share of `epistemic` that a teacher's label can lower
    charges: np.ndarray | None = None
    dipole: np.ndarray | None = None  # of a molecule, about the origin
    dipole_uncertainty: float | None = None  # of a component; infinite as the energy's is

    @classmethod
    def of_ignorance(cls, size: int) -> "Prediction":
        """No evidence, and no limit to the error."""
        nothing, endless = np.zeros(size), np.full(size, np.inf)
        names = ("beta", "epistemic", "aleatoric", "force_error_bound", "uncalibrated")
        uncertainties: dict[str, Any] = dict.fromkeys(names, endless)
        return cls(
            energy=0.0,
            energies=nothing,
            forces=np.zeros((size, 3)),
            stress=None,
            stresses=None,
            nu=nothing,
            alpha=np.full(size, 2.0),
            energy_uncertainty=np.inf,
            **uncertainties,
        )

    @property
    def forecast(self) -> Forecast:
        """What a label keeps of it."""
        return Forecast(
            self.epistemic, self.aleatoric, self.energy, self.forces, self.force_error_bound
        )

    def results(self) -> dict[str, Any]:
        """As an ASE calculator holds them."""
        given = {k: v for k, v in vars(self).items() if v is not None and k not in _INTERNAL}
        return {**given, "free_energy": self.energy}


def stresses_of(table: np.ndarray, atoms: Atoms) -> np.ndarray | None:
    if any(atoms.pbc.tolist()) and (volume := atoms.cell.volume) > 0:
        return (table[:, _VOIGT[0]] + table[:, _VOIGT[1]]) / (2 * volume)
    return None


def summed(
    terms: Sequence[Contribution], atoms: Atoms, charge: int, model: Model, bound_factor: float
) -> Prediction:
    own, *others = terms
    assert own.law is not None
    table, law = own.table, own.law
    for other in others:
        table, law = table + other.table, law.plus(other.epistemic, other.aleatoric)
    taught = [other.epistemic**2 for other in others if other.is_taught]
    stresses = stresses_of(table, atoms)
    undetermined = model.offsets.uncertainty(atoms.numbers, charge)
    deviation = math.hypot(*(term.energy_deviation for term in terms)) + undetermined
    is_familiar = not undetermined and all(term.is_familiar for term in terms)
    return Prediction(
        energy=float(table[:, ENERGY].sum()),
        energies=table[:, ENERGY].copy(),
        forces=table[:, FORCES].copy(),
        stress=None if stresses is None else stresses.sum(0),
        stresses=stresses if all(term.shares_virial for term in terms) else None,
        force_error_bound=bound_factor * law.epistemic,
        energy_uncertainty=deviation if is_familiar else math.inf,
        energy_deviation=deviation,
        drift=own.drift,
        beneath=np.sqrt(sum(taught)) if taught else None,
        **law._asdict(),
        **_electric(terms, atoms, model, is_familiar),
    )


def _electric(
    terms: Sequence[Contribution], atoms: Atoms, model: Model, is_familiar: bool
) -> dict[str, Any]:
    charges = next((term.charges for term in terms if term.charges is not None), None)
    if charges is None or model.coulomb is None or atoms.pbc.any():
        return {"charges": charges}
    error = model.coulomb.dipole_error
    deviation = error * len(atoms) ** 0.5 if is_familiar and error is not None else math.inf
    dipole = charges @ atoms.positions
    return {"charges": charges, "dipole": dipole, "dipole_uncertainty": deviation}
