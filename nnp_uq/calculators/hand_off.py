"""A learning loop as an ASE calculator."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, all_changes

from nnp_uq.active.loop import Loop, Step
from nnp_uq.active.system import conditions_of
from nnp_uq.backends.prediction import Prediction
from nnp_uq.calculators.network import PROPERTIES, changes_between, check_given
from nnp_uq.data.records import Purpose


class HandOffCalculator(Calculator):
    implemented_properties = PROPERTIES
    is_calibrated = True  # The loop trusts no other model with a step.

    def __init__(self, loop: Loop) -> None:
        super().__init__()
        self.loop = loop
        self.step = 0  # the number under which the next geometry is decided, and labelled
        self._conditions: object = None

    @property
    def seconds(self) -> dict[str, float]:
        return self.loop.seconds

    def restore(self, atoms: Atoms, results: dict[str, Any]) -> None:
        self.atoms, self.results = atoms.copy(), results
        self._conditions = conditions_of(atoms, self.loop.reference.source.caller.calculator)

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        changes = changes_between(self.atoms, atoms)
        is_same = (
            conditions_of(atoms, self.loop.reference.source.caller.calculator) == self._conditions
        )
        return changes if is_same else [*changes, "info"]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        atoms = self.atoms if atoms is None else atoms
        assert atoms is not None
        if system_changes or not self.results:  # A property that it lacks is no new step.
            self.take_step(atoms, None)
        if "stresses" in properties and "stress" in self.results:
            self.results["stresses"] = self._stresses(atoms)
        check_given(properties, self.results)

    def _stresses(self, atoms: Atoms) -> np.ndarray:
        """The model's shares. What the reference adds goes to all atoms alike."""
        reference, shares = self.loop.reference, np.zeros((len(atoms), 6))
        if reference.knows(atoms):
            said = reference.evaluator.predict_known(atoms, reference.charge(atoms), True)
            assert said.stresses is not None
            shares = np.nan_to_num(said.stresses)
        return shares + (self.results["stress"] - shares.sum(0)) / len(atoms)

    def take_step(self, atoms: Atoms, purpose: Purpose | None) -> None:
        self.results = {}
        self.restore(atoms, _results(self.loop.step(atoms, self.step, purpose)))


def _results(step: Step) -> dict[str, Any]:
    """At a step that the reference takes, the uncertainties remain those that led to it."""
    decision, before, label, check, jump = step
    decided: dict[str, Any] = {"threshold": decision.threshold, "chance": decision.chance}
    decided |= {"update_jump": jump} if jump or label else {}
    if label is None:
        assert before is not None
        if check is not None and check.miss is not None:
            decided |= {"label_row": check.row, "force_error": check.miss.error}
        decided |= {"purpose": decision.purpose} if decision.purpose else {}
        return {**before.results(), **decided, "source": "nnp"}
    frame = label.frame
    assert frame.energy is not None
    results = (before or Prediction.of_ignorance(len(frame))).results()
    results.pop("stress", None)
    results.pop("stresses", None)
    if frame.dipole is not None:
        results["dipole_uncertainty"] = 0.0
    # The reference's partial charges are of another scheme, and would jump.
    charges = {"charges": results["charges"]} if "charges" in results else {}
    shares = np.nan_to_num(results["energies"])
    return {
        **results,
        **copy.deepcopy(frame.results()),
        **charges,
        **decided,
        "energies": shares + (frame.energy - shares.sum()) / len(frame),
        "source": "reference",
        "purpose": "handoff" if label.query.purpose == "given" else label.query.purpose,
        "label_row": label.row,
        "force_error": label.miss.error if label.miss else math.nan,
        "handoff_jump": frame.energy - before.energy if before else math.nan,
    }
