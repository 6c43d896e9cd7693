"""A run's random checks of the whole system, as a sample of what its model did."""

from typing import NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.runs.folder import RunFolder


class Checks(NamedTuple):
    structures: list[Atoms]
    energies: np.ndarray  # the reference's
    gaps: np.ndarray  # those less the model's

    @classmethod
    def of(cls, folder: RunFolder, first: int, last: int) -> "Checks":
        found = [
            (label.frame.atoms, label.frame.energy, -label.miss.energy_error)
            for label in folder.read_labels()
            if label.is_in_use and label.query.purpose in ("spot", "audit")
            if not label.query.region and first <= (label.query.step or 0) <= last
            if label.miss and label.miss.energy_error is not None
        ]
        energies, gaps = np.reshape([each[1:] for each in found], (-1, 2)).T
        return cls([each[0] for each in found], energies, gaps)
