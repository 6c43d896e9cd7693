"""A trained model as an ASE calculator."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes

from nnp_uq.backends.evaluator import Evaluator, check_options
from nnp_uq.backends.programs import BackendName
from nnp_uq.data.compositions import declarations
from nnp_uq.data.constraints import free_atoms
from nnp_uq.files import PathLike
from nnp_uq.model.file import load_model
from nnp_uq.model.model import Model
from nnp_uq.training.scoring import with_energy_bar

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
    "charges",
    "dipole",
    "dipole_uncertainty",
]
_NEEDS = {
    "stress": "a periodic cell that has a volume, and a reference, if there is one, with stress",
    "charges": "a model with charges. It gets them from labels with dipoles or partial charges, or "
    "from the forces in a cell of polar matter",
    "dipole": "a molecule, and a model with charges",
}


class ModelCalculator(Calculator):
    """For a client that watches the uncertainty itself."""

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
        check_options(backend, device, dtype, coverage)
        loaded = model if isinstance(model, Model) else load_model(model)
        self.model = loaded = with_energy_bar(loaded, backend, device)
        self._evaluator = Evaluator(loaded, backend, device, dtype, coverage)
        self.is_calibrated = loaded.calibration.is_established
        self._checked: Atoms | None = None  # whose elements and state the model knows

    @property
    def backend(self) -> str:
        """The back end in use now; "auto" moves on from eager when a faster one is ready."""
        return self._evaluator.backend

    def restore(self, atoms: Atoms, results: dict[str, Any]) -> None:
        """Hold these results for the atoms, as if they had just been calculated."""
        self.atoms, self.results = atoms.copy(), results

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        return changes_between(self.atoms, atoms)

    def get_property(
        self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True
    ) -> Any:
        """ASE would copy the atoms twice, which takes a third of a molecule's step."""
        if atoms is not None and allow_calculation and name in self.implemented_properties:
            changes = changes_between(self.atoms, atoms)
            if changes == ["positions"]:
                self.atoms.positions, self.atoms.constraints = atoms.positions, atoms.constraints
                self.calculate(None, [name], changes)
            if changes in ([], ["positions"]) and name in self.results:
                result = self.results[name]
                return result.copy() if isinstance(result, np.ndarray) else result
        return super().get_property(name, atoms, allow_calculation)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        self.results = {}
        if atoms is not None:
            self.atoms = atoms.copy()
        assert self.atoms is not None
        if self._checked is None or self._checked is not self.atoms:
            self.model.check_structure(self.atoms)
            self._charge, self._checked = self.model.charge_of(self.atoms), self.atoms
        wants_shares = "stresses" in properties
        prediction = self._evaluator.predict_known(self._checked, self._charge, wants_shares)
        self.results = prediction.results()
        check_given(properties, self.results)

    def extrapolation(self, threshold: float | None = None) -> str | None:
        """Why the latest results cannot be relied on, if a free atom is past the threshold."""
        assert self.atoms is not None
        if not self.is_calibrated:
            return "the model had too few frames to calibrate, so it cannot tell when it is wrong"
        limit = self.model.uncertainty_limit if threshold is None else threshold
        if (epistemic := self.results["epistemic"]).max() <= limit:
            return None
        atom = int((epistemic := np.where(free_atoms(self.atoms), epistemic, 0)).argmax())
        if epistemic[atom] <= limit:
            return None
        whose = "the model's limit" if threshold is None else "the threshold"
        return (
            f"atom {atom} ({self.atoms.symbols[atom]}) has an uncertainty of "
            f"{epistemic[atom]:.3g} eV/Å, past {whose} of {limit:.3g}"
        )


class NNPCalculator(ModelCalculator):
    """Energy, forces, stress and each atom's uncertainty, all in `results` after any request.

    `coverage` is the share of force errors that `force_error_bound` is to hold. It warns once, at
    the first structure that is far from the model's training set.
    """

    _has_warned = False

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        if not self._has_warned and (cause := self.extrapolation()):
            self._has_warned = True
            log.warning(
                "These forces may be far off: %s. AdaptiveCalculator would ask a reference. This "
                "is said once: results['epistemic'] has each structure's uncertainty",
                cause,
            )


def check_given(properties: Sequence[str], results: dict[str, Any]) -> None:
    for name in properties:
        if name not in results:
            need = next(text for kind, text in _NEEDS.items() if name.startswith(kind))
            raise PropertyNotImplementedError(f"{name} needs {need}")


def changes_between(earlier: Atoms | None, atoms: Atoms) -> list[str]:
    """Exact, and many times quicker than ASE's comparison, which runs thrice in an MD step."""
    if earlier is None:
        return list(all_changes)
    changes = ["positions"] * (earlier.positions.tobytes() != atoms.positions.tobytes())
    if earlier.numbers.tobytes() != atoms.numbers.tobytes():
        changes.append("numbers")
    if earlier.cell.array.tobytes() != atoms.cell.array.tobytes():
        changes.append("cell")
    if earlier.pbc.tobytes() != atoms.pbc.tobytes():
        changes.append("pbc")
    return changes if declarations(earlier) == declarations(atoms) else [*changes, "info"]
