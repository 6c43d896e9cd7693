"""From the networks' tables of atoms to one structure's calibrated prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.backends.inference import ENERGY, FORCES, VIRIAL
from nnp_uq.data.records import Forecast
from nnp_uq.model.model import Model
from nnp_uq.model.reported import Reported

_VOIGT = np.array([[0, 4, 8, 5, 2, 1], [0, 4, 8, 7, 6, 3]])


@dataclass(frozen=True)
class Prediction:
    energy: float
    energies: np.ndarray
    forces: np.ndarray
    stress: np.ndarray | None
    nu: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray
    epistemic: np.ndarray
    aleatoric: np.ndarray
    force_error_bound: np.ndarray
    energy_uncertainty: float
    uncalibrated: np.ndarray  # the epistemic deviation that calibration starts from

    @classmethod
    def of_ignorance(cls, size: int) -> "Prediction":
        """No evidence, and no limit to the error."""
        nothing, endless = np.zeros(size), np.full(size, np.inf)
        uncertainties = ("beta", "epistemic", "aleatoric", "force_error_bound", "uncalibrated")
        return cls(
            energy=0.0,
            energies=nothing,
            forces=np.zeros((size, 3)),
            stress=None,
            nu=nothing,
            alpha=np.full(size, 2.0),
            energy_uncertainty=np.inf,
            **dict.fromkeys(uncertainties, endless),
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
        del results["uncalibrated"]
        if self.stress is None:
            del results["stress"]
        return results


def to_prediction(
    table: np.ndarray, law: Reported, atoms: Atoms, model: Model, bound_factor: float
) -> Prediction:
    numbers = atoms.numbers
    energies = table[:, ENERGY] + model.offsets.energies[numbers]
    stress = None
    if atoms.pbc.any() and (volume := atoms.cell.volume) > 0:
        stress = table[:, VIRIAL].sum(0)[_VOIGT].mean(0) / volume
    return Prediction(
        energy=float(energies.sum()),
        energies=energies,
        forces=table[:, FORCES].copy(),
        stress=stress,
        force_error_bound=bound_factor * law.epistemic,
        energy_uncertainty=model.calibration.total_deviation(numbers, law.epistemic)
        + model.offsets.uncertainty(numbers),
        **law._asdict(),
    )
