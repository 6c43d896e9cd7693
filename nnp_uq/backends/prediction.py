"""From the networks' tables of atoms to one structure's calibrated prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.backends.inference import ENERGY, FORCES, VIRIAL
from nnp_uq.data.records import Forecast
from nnp_uq.model.drift import Drift
from nnp_uq.model.model import Model
from nnp_uq.model.reported import Reported, with_base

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
    energy_uncertainty: float
    uncalibrated: np.ndarray  # the epistemic deviation that calibration starts from
    drift: float = math.nan  # what the energy's calibration starts from
    base: Forecast | None = None  # of a taught model: what it expects of the teacher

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
        del results["uncalibrated"], results["drift"], results["base"]
        if self.stress is None:
            del results["stress"], results["stresses"]
        return results


class Share(NamedTuple):
    """What a model says of some atoms by itself, without its base."""

    model: Model
    drift: Drift
    table: np.ndarray
    features: np.ndarray
    law: Reported

    def of(self, rows: slice) -> "Share":
        law = Reported(*(values[rows] for values in self.law))
        return Share(self.model, self.drift, self.table[rows], self.features[rows], law)


def to_prediction(shares: Sequence[Share], atoms: Atoms, bound_factor: float) -> Prediction:
    """From a model's own share and, if it is taught, its base's."""
    numbers, (own, *others) = atoms.numbers, shares
    table, law, base, drift = own.table, own.law, None, own.drift(numbers, own.features)
    energies = table[:, ENERGY] + own.model.offsets.energies[numbers]
    deviation = own.model.calibration.total_deviation(numbers, law.epistemic, drift)
    for model, drift_of, theirs, features, their_law in others:
        taught = theirs[:, ENERGY] + model.offsets.energies[numbers]
        base = Forecast(their_law.epistemic, their_law.aleatoric, taught.sum(), theirs[:, FORCES])
        table, energies, law = table + theirs, energies + taught, with_base(law, their_law)
        far = drift_of(numbers, features)
        deviation = math.hypot(
            deviation, model.calibration.total_deviation(numbers, base.epistemic, far)
        )
    stresses = None
    if atoms.pbc.any() and (volume := atoms.cell.volume) > 0:
        stresses = (table[:, _VOIGT[0]] + table[:, _VOIGT[1]]) / (2 * volume)
    return Prediction(
        energy=float(energies.sum()),
        energies=energies,
        forces=table[:, FORCES].copy(),
        stress=None if stresses is None else stresses.sum(0),
        stresses=stresses,
        force_error_bound=bound_factor * law.epistemic,
        energy_uncertainty=deviation + own.model.offsets.uncertainty(numbers),
        drift=drift,
        base=base,
        **law._asdict(),
    )
