"""From the terms' tables of atoms to one structure's calibrated prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.backends.inference import ENERGY, FORCES, VIRIAL
from nnp_uq.backends.terms import Contribution
from nnp_uq.data.records import Forecast
from nnp_uq.model.model import Model

_VOIGT = VIRIAL.start + np.array([[0, 4, 8, 5, 2, 1], [0, 4, 8, 7, 6, 3]])


@dataclass(frozen=True)
class Prediction:
    energy: float
    energies: np.ndarray
    forces: np.ndarray
    stress: np.ndarray | None
    stresses: np.ndarray | None  # Each atom's share of it.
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
        results = {**vars(self), "free_energy": self.energy}
        del (
            results["uncalibrated"],
            results["drift"],
            results["energy_deviation"],
            results["beneath"],
        )
        if self.stress is None:
            del results["stress"], results["stresses"]
        return results


def summed(
    terms: Sequence[Contribution], atoms: Atoms, model: Model, bound_factor: float
) -> Prediction:
    own, *others = terms
    assert own.law is not None
    table, law, beneath = own.table, own.law, None
    for other in others:
        table, law = table + other.table, law.plus(other.epistemic, other.aleatoric)
    if others:
        beneath = np.sqrt(sum(other.epistemic**2 for other in others))
    stresses = None
    if atoms.pbc.any() and (volume := atoms.cell.volume) > 0:
        stresses = (table[:, _VOIGT[0]] + table[:, _VOIGT[1]]) / (2 * volume)
    undetermined = model.offsets.uncertainty(atoms.numbers)
    deviation = math.hypot(*(term.energy_deviation for term in terms)) + undetermined
    is_familiar = not undetermined and all(term.is_familiar for term in terms)
    return Prediction(
        energy=float(table[:, ENERGY].sum()),
        energies=table[:, ENERGY].copy(),
        forces=table[:, FORCES].copy(),
        stress=None if stresses is None else stresses.sum(0),
        stresses=stresses,
        force_error_bound=bound_factor * law.epistemic,
        energy_uncertainty=deviation if is_familiar else math.inf,
        energy_deviation=deviation,
        drift=own.drift,
        beneath=beneath,
        **law._asdict(),
    )
