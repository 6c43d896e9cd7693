"""The surface on which a task searches: the best that is at hand, pinned to every label."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, all_changes
from ase.calculators.singlepoint import SinglePointCalculator

from nnp_uq.active.fidelity import Fidelity
from nnp_uq.calculators.network import changes_between
from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Label, Purpose, Query
from nnp_uq.data.rows import fingerprint
from nnp_uq.errors import InputError, ReferenceFailed
from nnp_uq.workflows.tasks.features import Features
from nnp_uq.workflows.tasks.interpolation import Interpolation
from nnp_uq.workflows.tasks.task import Task

log = logging.getLogger(__name__)

_TEACHER_TRIES = 40  # for each label of the reference's
_TRUSTED = 1.5  # remoteness
_STRAYED = 2.0  # times the forces that a descent began with
_MOST_BORROWED, _APART = 20, 0.02  # labels of another run; Å between any two


class Guide:
    """Beneath lies a calibrated model, or else a teacher's labels, or else nothing."""

    def __init__(
        self, task: Task[Any, Any], shapes: Sequence[Atoms], lift: float, cell: bool = False
    ) -> None:
        self._task, self._loop, self._reference = task, task.loop, task.loop.reference
        self.check_time, self._lift = task.limits.check_time, lift
        self._features, self._borrowed = Features(shapes, cell), _borrowed(task, shapes[0], cell)
        self._predicted: dict[int, tuple[float, np.ndarray, np.ndarray]] = {}  # by label
        self.has_model = self._reference.learner.is_calibrated and self._reference.knows(shapes[0])
        self._fit()

    @property
    def _teacher(self) -> Fidelity | None:
        return None if self.has_model else self._loop.teacher

    @property
    def labels(self) -> list[Label]:
        return _in_use(self._reference)

    def calculator(self) -> Calculator:
        return _OnGuide(self)

    def at(self, atoms: Atoms) -> tuple[float, np.ndarray, np.ndarray]:
        """The energy, the forces, and the stress times the volume. Every search passes here."""
        self.check_time()
        energy, forces, virial = self._beneath(atoms)
        own = self._pinned.at(atoms) if self._pinned else (0.0, 0.0, 0.0)
        return energy + own[0], forces + own[1], virial + own[2]

    def deviation(self, atoms: Atoms) -> float:
        parts = [each.deviation(atoms) for each in (self._pinned, self._taught) if each]
        return float(np.linalg.norm(parts))

    def trusts(self, atoms: Atoms) -> bool:
        nearest = self._taught or self._pinned
        reach = _TRUSTED * (3 if self.has_model else 1)
        return nearest is not None and nearest.remoteness(atoms) < reach

    def proposed(self, propose: Callable[[], Atoms], precision: float) -> Atoms:
        """With a teacher, ask that first, until its forces there are no surprise."""
        for _ in range(_TEACHER_TRIES):
            atoms = propose()
            if self._taught is None:
                break
            expected = self._taught.at(atoms)[1]
            if (label := self._of_teacher(atoms)) is not None:
                moved = with_results(atoms, Frame(atoms, forces=label.frame.forces - expected))
                if (
                    self.trusts(atoms)
                    and np.linalg.norm(moved.get_forces(), axis=1).max() < precision
                ):
                    break
                if self._has_strayed(label):
                    break
            self._fit()
        return atoms

    def _has_strayed(self, taught: Label) -> bool:
        """It takes two labels to vet a teacher, and a useless one would by then crush the atoms."""
        if self._teacher is None or len(self.labels) > 1:
            return False
        first, now = (np.asarray(e.frame.forces) for e in (_in_use(self._teacher)[0], taught))
        return bool(np.linalg.norm(now) > _STRAYED * np.linalg.norm(first))

    def label(self, atoms: Atoms, purpose: Purpose, stage: int) -> Label:
        query = self._reference.with_forecast(Query(atoms.copy(), purpose, round=stage))
        label = self._reference.source.label_one(query)
        self._of_teacher(atoms)
        own = [each for each in self.labels if each.query.round == stage]
        if self._teacher and len(own) == 2:
            self._loop.vet_teacher(*own)
        self._fit()
        return label

    def probe(self, atoms: Atoms, stage: int) -> Label:
        """A label for a finite difference. It is too near another to be interpolated."""
        return self._task.label_all([atoms.copy()], "mode", stage)[0]

    def _of_teacher(self, atoms: Atoms) -> Label | None:
        if (teacher := self._teacher) is None:
            return None
        self.check_time()
        try:
            teacher.check([Frame(atoms, origin="")])
            teacher.source.open()
            return teacher.source.label_one(Query(atoms.copy(), "search"))
        except (InputError, ReferenceFailed) as error:
            self.check_time()  # An abandoned call is no fault of the teacher's.
            self._loop.dismiss_teacher(str(error))
            return None

    def _beneath(self, atoms: Atoms) -> tuple[float, np.ndarray, np.ndarray]:
        if self._taught is not None:
            return self._taught.at(atoms)
        if not self.has_model:
            return 0.0, np.zeros((len(atoms), 3)), np.zeros(6)
        said = self._reference.evaluator.predict_known(atoms)
        return (
            said.energy,
            said.forces,
            atoms.cell.volume * (np.zeros(6) if said.stress is None else said.stress),
        )

    def _fit(self) -> None:
        taught = [each.frame for each in _in_use(self._teacher)] if self._teacher else []
        self._taught = Interpolation(self._features, taught, self._lift) if taught else None
        frames = []
        for label in [*self._borrowed, *(e for e in self.labels if e.query.purpose != "mode")]:
            self.check_time()
            frame = label.frame
            if not (self.has_model and label.row in self._predicted):  # The model stays as it is.
                self._predicted[label.row] = self._beneath(frame.atoms)
            energy, forces, virial = self._predicted[label.row]
            frames.append(frame.less(energy, forces, virial / (frame.atoms.cell.volume or 1)))
        lift = 0.0 if self._taught or self.has_model else self._lift
        self._pinned = Interpolation(self._features, frames, lift) if frames else None


def _in_use(fidelity: Fidelity, purposes: Sequence[Purpose] = ()) -> list[Label]:
    """By default the task's own. A test of the level of theory is of another structure, and a
    rattled copy far off."""
    index = fidelity.source.index
    labels = [each for each in (index.store.labels() if index.exists else []) if each.is_in_use]
    if purposes:
        return [each for each in labels if each.query.purpose in purposes]
    return [e for e in labels if e.query.purpose not in ("check", "rattled", "borrowed")]


def _borrowed(task: Task[Any, Any], like: Atoms, cell: bool) -> list[Label]:
    """Of the same atoms: those that the task starts from, and then the lowest in energy."""
    starts, chosen = set(map(fingerprint, task.structures)), list[Label]()
    charge = task.loop.reference.source.system.state(like).charge or 0
    labels = [e for e in _in_use(task.loop.reference, ["borrowed"]) if e.frame.charge == charge]
    labels.sort(key=lambda each: (fingerprint(each.frame.atoms) not in starts, each.frame.energy))
    for label in labels:
        atoms = label.frame.atoms
        is_alike = np.array_equal(atoms.numbers, like.numbers) and all(atoms.pbc == like.pbc)
        if is_alike and (cell or not like.pbc.any() or np.allclose(atoms.cell, like.cell)):
            gaps = [np.abs(atoms.positions - e.frame.atoms.positions).max() for e in chosen]
            if len(chosen) < _MOST_BORROWED and min(gaps, default=np.inf) > _APART:
                chosen.append(label)
    return chosen


class _OnGuide(Calculator):
    implemented_properties = ["energy", "free_energy", "forces", "stress"]  # noqa: RUF012

    def __init__(self, guide: Guide) -> None:
        super().__init__()
        self._guide = guide

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        return changes_between(self.atoms, atoms)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        energy, forces, virial = self._guide.at(self.atoms)
        stress = virial / (self.atoms.cell.volume or 1)
        self.results = Frame(self.atoms, energy, forces, stress).results()


def with_results(like: Atoms, frame: Frame) -> Atoms:
    """The frame's geometry and labels, with the other's constraints and all else."""
    atoms = like.copy()
    atoms.set_cell(frame.atoms.cell, apply_constraint=False)
    atoms.set_positions(frame.atoms.positions, apply_constraint=False)
    atoms.calc = SinglePointCalculator(atoms, **frame.results())
    return atoms
