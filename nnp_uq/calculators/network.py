"""A trained model as an ASE calculator."""

import logging
from collections.abc import Sequence
from typing import Any

from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.compositions import declarations
from nnp_uq.files import PathLike
from nnp_uq.model.file import load_model
from nnp_uq.model.model import Model

log = logging.getLogger(__name__)

PROPERTIES = [
    "energy",
    "free_energy",
    "energies",
    "forces",
    "stress",
    "stresses",
    "nu",
    "alpha",
    "beta",
    "epistemic",
    "aleatoric",
    "force_error_bound",
    "energy_uncertainty",
]


class NNPCalculator(Calculator):
    """Energy, forces, stress and each atom's uncertainty, all in `results` after any request.

    `coverage` is the share of force errors that `force_error_bound` is to hold.
    """

    implemented_properties = PROPERTIES

    def __init__(
        self,
        model: PathLike | Model,
        *,
        device: str = "auto",
        backend: BackendName = "auto",
        dtype: str = "float32",
        coverage: float = 0.9,
    ) -> None:
        super().__init__()
        loaded = model if isinstance(model, Model) else load_model(model)
        self._evaluator = Evaluator(loaded, backend, device, dtype, coverage)
        self.is_calibrated = loaded.calibration.is_established
        if not self.is_calibrated:
            log.warning("The model had too few frames to calibrate: its error bounds are infinite")

    @property
    def backend(self) -> str:
        """The back end in use now; "auto" moves on from eager when a faster one is ready."""
        return self._evaluator.backend

    def restore(self, atoms: Atoms, results: dict[str, Any]) -> None:
        """Hold these results for the atoms, as if they had just been calculated."""
        self.atoms, self.results = atoms.copy(), results

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        return changes_between(self.atoms, atoms)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        if atoms is not None and changes_between(self.atoms, atoms) == ["positions"]:
            # A copy of the atoms would take a fifth of a molecule's step.
            self.atoms.positions = atoms.positions
        else:
            super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        self.results = {}
        self.results = self._evaluator.predict(self.atoms).results()
        if {"stress", "stresses"} & {*properties} and "stress" not in self.results:
            raise PropertyNotImplementedError("stress needs a periodic cell that has a volume")


def changes_between(earlier: Atoms | None, atoms: Atoms) -> list[str]:
    """Exact, and many times quicker than ASE's comparison, which runs thrice in an MD step."""
    if earlier is None:
        return list(all_changes)
    parts = {
        "numbers": (earlier.numbers, atoms.numbers),
        "positions": (earlier.positions, atoms.positions),
        "cell": (earlier.cell.array, atoms.cell.array),
        "pbc": (earlier.pbc, atoms.pbc),
    }
    changes = [name for name, (old, new) in parts.items() if old.tobytes() != new.tobytes()]
    return changes if declarations(earlier) == declarations(atoms) else [*changes, "info"]
