"""From the networks' tables of atoms to one structure's calibrated prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.backends.inference import ENERGY, FORCES, LAW, VIRIAL
from nnp_uq.data.constraints import worst_error
from nnp_uq.model.model import Model

_VOIGT = np.array([[0, 4, 8, 5, 2, 1], [0, 4, 8, 7, 6, 3]])
# Members agree exactly wherever symmetry cancels a force, and ν must stay finite there.
_LEAST_VARIANCE = 1e-10
# Updates calibrate on unfamiliar frames. A familiar atom's error still stays near the misfit.
_MOST_EVIDENCE = 2.0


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
        doubts = ("beta", "epistemic", "aleatoric", "force_error_bound", "uncalibrated")
        return cls(
            energy=0.0,
            energies=nothing,
            forces=np.zeros((size, 3)),
            stress=None,
            nu=nothing,
            alpha=np.full(size, 2.0),
            energy_uncertainty=np.inf,
            **dict.fromkeys(doubts, endless),
        )

    def scores(self, truth: np.ndarray, free: np.ndarray) -> dict[str, Any]:
        """What a label's row keeps of the prediction that was made before it was learned."""
        return {
            "epistemic": float(self.epistemic[free].max(initial=0)),
            "error": worst_error(self.forces, truth, free),
            "atom_epistemic": self.epistemic,
            "atom_aleatoric": self.aleatoric,
        }

    def results(self) -> dict[str, Any]:
        """As an ASE calculator holds them."""
        results = {**vars(self), "free_energy": self.energy}
        del results["uncalibrated"]
        if self.stress is None:
            del results["stress"]
        return results


def combine(tables: list[np.ndarray]) -> np.ndarray:
    """An ensemble's mean, with the variance of its forces as the epistemic variance."""
    if len(tables) == 1:
        return tables[0]
    stack = np.stack(tables)
    mean = stack.mean(0)
    _, alphas, betas = np.moveaxis(stack[..., LAW], -1, 0)
    aleatoric, alpha = (betas / (alphas - 1)).mean(0), alphas.mean(0)
    epistemic = stack[..., FORCES].var(0, ddof=1).mean(-1) + _LEAST_VARIANCE
    mean[:, LAW] = np.stack([aleatoric / epistemic, alpha, aleatoric * (alpha - 1)], -1)
    return mean


def to_prediction(table: np.ndarray, atoms: Atoms, model: Model, bound_factor: float) -> Prediction:
    numbers = atoms.numbers
    energies = table[:, ENERGY] + model.offsets.energies[numbers]
    nu, alpha, beta = table[:, LAW].T
    variance = beta / (alpha - 1)
    uncalibrated = np.sqrt(variance / nu)
    nu = nu / model.calibration.scales[numbers] ** 2
    if model.history.updates:
        nu = np.minimum(nu, _MOST_EVIDENCE)
    epistemic = np.sqrt(variance / nu)
    stress = None
    if atoms.pbc.any() and (volume := atoms.cell.volume) > 0:
        stress = table[:, VIRIAL].sum(0)[_VOIGT].mean(0) / volume
    return Prediction(
        energy=float(energies.sum()),
        energies=energies,
        forces=table[:, FORCES].copy(),
        stress=stress,
        nu=nu,
        alpha=alpha,
        beta=beta,
        epistemic=epistemic,
        aleatoric=np.sqrt(variance),
        force_error_bound=bound_factor * epistemic,
        energy_uncertainty=model.calibration.total_deviation(numbers, epistemic)
        + model.offsets.doubt(numbers),
        uncalibrated=uncalibrated,
    )
