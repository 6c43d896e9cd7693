"""The hand-off: the network where it can be trusted, the reference where it cannot."""

import copy
import logging
import math
import time
from collections.abc import Mapping, Sequence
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
from nnp_uq.calculators.network import PROPERTIES, geometry_changes
from nnp_uq.calculators.references import Reference, compute_label, level_of
from nnp_uq.data.frames import Frame
from nnp_uq.data.graph import find_pairs
from nnp_uq.data.level import Level, check_same_level
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.files import PathLike, as_paths
from nnp_uq.training.online import LearningSettings
from nnp_uq.training.student import Student

log = logging.getLogger(__name__)

DEFAULT_THRESHOLD = 0.05
# In Å, in turn. The small ones teach the bonds; only the large ones reach far along soft modes.
_RATTLES = (0.03, 0.06, 0.1)
_FIRST_FRAMES = 3
_MAX_RATTLES = 20


class AdaptiveCalculator(Calculator):
    """Uses the reference for any geometry in which an atom's `epistemic` passes `threshold`.

    Each reference result is committed to `labels` and, if `learn`, learned; the updated model is
    saved to `output`, by default beside the labels. With `model=None` it starts from nothing.
    `results["source"]` is "nnp" or "reference".
    """

    implemented_properties = PROPERTIES

    def __init__(
        self,
        model: PathLike | None,
        reference: BaseCalculator | str,
        *,
        threshold: float | None = None,
        labels: PathLike = "labels.db",
        output: PathLike | None = None,
        learn: bool = True,
        replay: PathLike | Sequence[PathLike] = (),
        learning: Mapping[str, Any] | None = None,
        seed: int = 0,
        device: str = "auto",
        backend: BackendName = "auto",
        dtype: str = "float32",
        coverage: float = 0.9,
    ) -> None:
        super().__init__()
        self.reference_calls = 0
        self._reference_seconds = 0.0
        self._store: LabelStore | None = None
        self._seed = seed
        self._checked: object = None
        self.threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        self.labels = Path(labels).absolute()
        self.output = _output_path(model, self.labels, output)
        if isinstance(reference, str | Path):
            reference = Reference.named(str(reference)).build()
        self.reference = reference
        self._student = Student(
            model,
            self.output,
            LearningSettings.parse(learning or {}) if learn else None,
            as_paths(replay),
            seed,
            (backend, device, dtype, coverage),
            lambda atoms: self._label(atoms, "check"),
        )

    @property
    def threshold(self) -> float:
        return self._threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        if math.isnan(value) or value < 0:
            raise InputError(f"the threshold must be 0 or more, in eV/Å, not {value}")
        self._threshold = value
        self.reset()

    @property
    def seconds(self) -> dict[str, float]:
        return {"reference": self._reference_seconds, "training": self._student.seconds}

    def check(self, atoms: Atoms) -> Level:
        """Refuse a structure that the model, reference or labels don't fit. Nothing is written."""
        level = level_of(self.reference, atoms)
        if (model := self._student.model) is not None:
            model.check_elements(atoms.numbers)
            check_same_level(model.level, level, "the model", "the reference")
        check_same_level(self._student.replay_level, level, "the replay data", "the reference")
        if self.labels.exists():
            LabelStore(self.labels, level)
        return level

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        changes = geometry_changes(self.atoms, atoms)
        return changes if self._conditions(atoms) == self._checked else [*changes, "info"]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        atoms, self.results = self.atoms, {}
        if self._conditions(atoms) != self._checked:
            self._open(atoms)
        label = self._start_from_nothing(atoms) if self._student.is_beginner else None
        prediction = self._student.predict(atoms)
        if label is None and not self._trusts(prediction):
            label = self._label(atoms)
            self._student.study([label])
        self.results = _results(prediction, label)
        if "stress" in properties and "stress" not in self.results:
            raise PropertyNotImplementedError(
                "stress needs a periodic cell, and a reference with it"
            )

    def _conditions(self, atoms: Atoms) -> object:
        """All besides the geometry that can change what the reference would say."""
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
        )

    def _open(self, atoms: Atoms) -> None:
        find_pairs(atoms, cutoff=1.0)
        first = self._store is None
        self._store = LabelStore(self.labels, self.check(atoms))
        if first:
            self._student.catch_up(self._store)
        self._checked = self._conditions(atoms)

    def _trusts(self, prediction: Prediction) -> bool:
        # Written so that a NaN anywhere fails it.
        return bool(
            prediction.epistemic.max() <= self.threshold
            and math.isfinite(prediction.force_error_bound.sum() + prediction.forces.sum())
        )

    def _label(self, atoms: Atoms, purpose: str = "handoff") -> Frame:
        assert self._store is not None
        if (frame := self._store.find(atoms)) is not None:
            return frame
        started = time.monotonic()
        try:
            frame = compute_label(self.reference, atoms)
        finally:
            self._reference_seconds += time.monotonic() - started
        self._store.add(frame, purpose=purpose)
        self.reference_calls += 1
        return frame

    def _start_from_nothing(self, atoms: Atoms) -> Frame:
        """Learn rattled copies until enough of them have tested the model to calibrate it."""
        assert self._store is not None
        student = self._student
        log.info("Starting from nothing: labelling rattled copies of the structure")
        start = self._label(atoms, "start")
        for attempt in range(_MAX_RATTLES):
            if not student.is_beginner:
                break
            rattled = atoms.copy()
            spread = _RATTLES[attempt % len(_RATTLES)]
            rattled.rattle(spread, rng=np.random.default_rng([self._seed, attempt]))
            try:
                frame = self._label(rattled, "rattled")
            except ReferenceFailed as error:
                log.warning("Skipping a rattled copy: %s", error)
                continue
            if student.model is not None:
                student.study([frame])
            elif len(self._store) >= _FIRST_FRAMES:
                student.begin(self._store)
        if student.model is None:
            student.begin(self._store)
        student.is_beginner = False
        return start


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


def _results(prediction: Prediction, label: Frame | None) -> dict[str, Any]:
    """After a hand-off, the uncertainties remain those that caused it."""
    results = prediction.results()
    if label is None:
        return {**results, "source": "nnp"}
    assert label.energy is not None
    results.pop("stress", None)
    shares = np.nan_to_num(prediction.energies)
    energies = shares + (label.energy - shares.sum()) / len(label)
    return {
        **results,
        **copy.deepcopy(label.results()),
        "energies": energies,
        "source": "reference",
    }
