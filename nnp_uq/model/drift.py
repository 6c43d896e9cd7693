"""How far a structure as a whole lies from what a model has learned.

The features of familiar atoms scatter around their centre, and cancel in a sum. In a strained
crystal or another phase each atom may look familiar, but all lie to one side, and all err alike.
"""

import numpy as np

from nnp_uq.model.estimators import CountedEvidence
from nnp_uq.model.potential import Potential

_FEW_ATOMS = 50


class Drift:
    def __init__(self, potential: Potential) -> None:
        estimator = potential.estimator
        self._is_counted = isinstance(estimator, CountedEvidence)
        if isinstance(estimator, CountedEvidence):
            leverage = estimator.leverage
            tables = (estimator.groups, leverage.centres, leverage.whitening, leverage.floors)
            self._groups, self._centres, self._whitening, self._floors = (
                table.cpu().numpy() for table in tables
            )
        self._numbers = b""

    def __call__(self, numbers: np.ndarray, features: np.ndarray) -> float:
        """The root of the leverage of the summed features."""
        if not self._is_counted:
            return 0.0
        if numbers.tobytes() != self._numbers:  # MD asks at every step.
            groups = self._groups[numbers]
            present, counts = np.unique(groups, return_counts=True)
            self._members = (groups == present[:, None]).astype(np.float32)
            self._expected = (counts[:, None] * self._centres[present]).astype(np.float32)
            self._own, self._floor = self._whitening[present], counts @ self._floors[present]
            self._numbers = numbers.tobytes()
        if len(numbers) < _FEW_ATOMS:
            sums = self._members @ features
        else:  # BLAS would start threads, which then spin beside the kernels'.
            sums = np.einsum("gn,nf->gf", self._members, features)
        whitened = ((sums - self._expected)[:, None] @ self._own).ravel()
        return float(whitened @ whitened + self._floor) ** 0.5
