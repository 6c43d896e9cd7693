"""The hand-off: the network where it can be trusted, the reference where it cannot."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import (
    BaseCalculator,
    Calculator,
    PropertyNotImplementedError,
    all_changes,
)

from nnp_uq.backends.prediction import Prediction
from nnp_uq.backends.programs import BackendName
from nnp_uq.calculators.first_labels import start_from_nothing
from nnp_uq.calculators.gate import DEFAULT_TOLERANCE, Gate
from nnp_uq.calculators.labeller import Labeller
from nnp_uq.calculators.levels import level_of, relabeller
from nnp_uq.calculators.network import PROPERTIES, geometry_changes
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level
from nnp_uq.data.pairs import find_pairs
from nnp_uq.data.store import LabelStore, fingerprint
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, as_paths
from nnp_uq.reference.naming import Reference
from nnp_uq.training.online import LearningSettings
from nnp_uq.training.student import Student
from nnp_uq.uncertainty.tolerance import Verdict


class AdaptiveCalculator(Calculator):
    """Uses the reference for any geometry in which a free atom's `epistemic` is too high.

    That threshold is steered so that at most 1% of the network's steps have a force wrong by more
    than `tolerance`, unless `threshold` fixes it. Each reference result is committed to `labels`
    and, if `learn`, learned; the updated model is saved to `output`, by default beside the labels.
    With `model=None` it starts from nothing. `results["source"]` is "nnp" or "reference".
    """

    implemented_properties = PROPERTIES

    def __init__(
        self,
        model: PathLike | None,
        reference: BaseCalculator | str,
        *,
        tolerance: float | None = None,
        threshold: float | None = None,
        spot_checks: float | None = None,
        labels: PathLike = "labels.db",
        output: PathLike | None = None,
        learn: bool = True,
        replay: PathLike | Sequence[PathLike] = (),
        start_from: PathLike | None = None,
        learning: Mapping[str, Any] | None = None,
        seed: int = 0,
        device: str = "auto",
        backend: BackendName = "auto",
        dtype: str = "float32",
        coverage: float = 0.9,
    ) -> None:
        super().__init__()
        self._gate = Gate(threshold, tolerance, spot_checks)
        self._seed = seed
        self._opened_for: object = None
        self._has_caught_up = False
        self._spot_errors: dict[str, float] = {}
        self.labels = Path(labels).absolute()
        self.output = _output_path(model or start_from, self.labels, output)
        if isinstance(reference, str | Path):
            reference = Reference.named(str(reference)).build()
        self._labeller = Labeller(reference, self.labels)
        self._student = Student(
            model,
            self.output,
            LearningSettings.parse(learning or {}) if learn else None,
            as_paths(replay),
            seed,
            (backend, device, dtype, coverage),
            start_from,
        )

    @property
    def threshold(self) -> float:
        """The one in force. Setting it ends the steering."""
        return self._gate.threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._gate.fix(value)
        self.reset()

    @property
    def tolerance(self) -> float | None:
        return self._gate.tolerance

    @tolerance.setter
    def tolerance(self, value: float) -> None:
        self._gate.aim_at(value)
        self.reset()

    @property
    def reference(self) -> BaseCalculator:
        return self._labeller.reference

    @property
    def reference_calls(self) -> int:
        return self._labeller.calls

    @property
    def seconds(self) -> dict[str, float]:
        return {"reference": self._labeller.seconds, "training": self._student.seconds}

    def verdict(self) -> Verdict:
        """What this calculator's spot checks say about its tolerance."""
        return Verdict.of(list(self._spot_errors.values()), self.tolerance or DEFAULT_TOLERANCE)

    def confirm(self, atoms: Atoms) -> None:
        """Take this geometry's results from the reference, as for a minimum that was found."""
        self.atoms = atoms.copy()
        self._calculate(self.atoms, "confirm")

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        changes = geometry_changes(self.atoms, atoms)
        return changes if self._conditions(atoms) == self._opened_for else [*changes, "info"]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        self._calculate(self.atoms, None)
        if "stress" in properties and "stress" not in self.results:
            raise PropertyNotImplementedError(
                "stress needs a periodic cell, and a reference with it"
            )

    def _calculate(self, atoms: Atoms, purpose: str | None) -> None:
        self.results = {}
        student, geometry, free = self._student, fingerprint(atoms), free_atoms(atoms)
        self._open(atoms)
        self._catch_up(atoms)
        prediction = student.predict(atoms)
        purpose = purpose or self._gate.purpose(prediction, free, geometry)
        label, threshold = self._labeller.stored(atoms, geometry), self.threshold
        if label is None and purpose is None:
            assert prediction is not None
            self.results = {**prediction.results(), "source": "nnp", "threshold": threshold}
            return
        self._verify(atoms)
        if label is None:
            score = partial(_score, prediction, free, purpose, self._gate.wait)
            label = self._labeller.label(atoms, score)
            self._gate.observe(label.notes)
            student.study([label])
        if label.notes.get("purpose") == "spot":
            self._spot_errors[geometry] = label.notes["error"]
        results = _reference_results(label, prediction, student.predict(atoms))
        self.results = {**results, "threshold": threshold}

    def _conditions(self, atoms: Atoms) -> object:
        """All besides the geometry that can change what the reference would say, or is asked."""
        return (
            atoms.numbers.tobytes(),
            atoms.pbc.tobytes(),
            repr([atoms.info.get("charge"), atoms.info.get("spin")]),
            [
                atoms.arrays[k].tobytes()
                for k in ("initial_magmoms", "initial_charges")
                if k in atoms.arrays
            ],
            repr(getattr(self.reference, "parameters", None)),
            atoms.constraints and free_atoms(atoms).tobytes(),
        )

    def _check(self, atoms: Atoms) -> Level:
        """Refuse a structure that the model, reference or labels don't fit. Nothing is written."""
        find_pairs(atoms, cutoff=1.0)
        level = level_of(self.reference, atoms)
        self._student.check_level(level)
        if self.labels.exists():
            LabelStore(self.labels, level)
        return level

    def _open(self, atoms: Atoms) -> None:
        if (conditions := self._conditions(atoms)) != self._opened_for:
            for notes in self._labeller.open(self._check(atoms)):
                self._gate.observe(notes)
            self._opened_for = conditions

    def _catch_up(self, atoms: Atoms) -> None:
        if self._has_caught_up:
            return
        student, store = self._student, self._labeller.store
        # With no mark, the model may have been trained on the store: then it is no fair test.
        is_marked = student.model is not None and student.model.history.last_label is not None
        backlog = student.backlog(store)
        if backlog or student.is_beginner or self.tolerance is not None:
            self._verify(atoms)
            student.study([f for f in backlog if f.notes.get("purpose") != "check"], is_marked)
        if student.is_beginner:
            start_from_nothing(student, self._labeller, atoms, self._seed)
        self._has_caught_up = True

    def _verify(self, atoms: Atoms) -> None:
        level = self._labeller.store.level
        assert level is not None
        check = partial(self._labeller.label, annotate=lambda _: {"purpose": "check"})
        self._student.verify(relabeller(self.reference, atoms, level, check), level)


def _output_path(model: PathLike | None, labels: Path, output: PathLike | None) -> Path:
    path = labels.with_suffix(".nnp") if output is None else Path(output).absolute()
    is_input = model is not None and path.resolve() == Path(model).resolve()
    if is_input and output is None:
        return path.with_stem(path.stem + "-updated")
    if is_input or path.resolve() == labels.resolve():
        raise InputError(
            f"{path} is also an input, which is never overwritten: choose another output"
        )
    return path


def _score(
    prediction: Prediction | None, free: np.ndarray, purpose: str | None, wait: int, label: Frame
) -> dict[str, Any]:
    notes = {"purpose": purpose, **({"wait": wait} if purpose == "handoff" else {})}
    if prediction is None or label.forces is None:
        return notes
    return {**notes, **prediction.scores(label.forces, free)}


def _reference_results(
    label: Frame, before: Prediction | None, after: Prediction | None
) -> dict[str, Any]:
    """The uncertainties remain those that caused the hand-off."""
    assert label.energy is not None
    results = (before or Prediction.of_ignorance(len(label))).results()
    results.pop("stress", None)
    shares = np.nan_to_num(results["energies"])
    return {
        **results,
        **copy.deepcopy(label.results()),
        "energies": shares + (label.energy - shares.sum()) / len(label),
        "source": "reference",
        "purpose": label.notes.get("purpose", "handoff"),
        "force_error": label.notes.get("error", math.nan),
        "handoff_jump": label.energy - before.energy if before else math.nan,
        "update_jump": after.energy - label.energy if after else math.nan,
    }
