"""Frequencies and modes: the guide's Hessian, corrected by one label along each of its modes.

A step to one side errs by the cubic term. A model takes that out, where there is one. On the
diagonal, where it matters most, the label's energy does.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms, units
from scipy.constants import hbar
from scipy.linalg import null_space

from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.records import Label
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.workflows.tasks.guide import Guide, with_results
from nnp_uq.workflows.tasks.interpolation import LIFT
from nnp_uq.workflows.tasks.motions import rigid_motions
from nnp_uq.workflows.tasks.relax import check_movable, largest_force
from nnp_uq.workflows.tasks.task import Structure, Task, TaskSettings, TaskSummary

log = logging.getLogger(__name__)

_CENTRE, _MODES, _SOFTEST = range(3)  # stages
_STATIONARY = 0.05  # eV/Å
# A step costs this many eV, but moves its farthest atom between these many Å.
_STEP_ENERGY, _MOVES = 3e-4, (0.004, 0.02)
_PROBE = 0.003  # Å, on the guide
# Energies that would change a curvature by more than this share are too noisy to ask.
_MOST_CUBIC = 0.1
_SECOND_LOOKS = 5  # at the softest modes, which the first steps mix most
_QUANTUM = hbar * units.J * units.s  # in ASE's units
_KM_PER_MOLE = 974.88  # for 1 e² / amu


@dataclass(frozen=True)
class VibrationsSummary(TaskSummary):
    frequencies: list[float] = field(default_factory=list)  # cm⁻¹; imaginary ones are negative
    zero_point_energy: float | None = None
    intensities: list[float] | None = None  # km/mol, if the reference gives dipoles
    max_force: float | None = None


def vibrations(structure: Structure, output: PathLike, **settings: Any) -> VibrationsSummary:
    """Of the free atoms, at a minimum or a saddle. `TaskSettings` lists the keywords."""
    return Vibrations([structure], output, settings).execute()


class Vibrations(Task[TaskSettings, VibrationsSummary]):
    name, settings_class, summary_class = "vibrations", TaskSettings, VibrationsSummary

    def check(self) -> None:
        (atoms,) = self.structures
        check_movable(atoms)
        if not (count := _motions(atoms).shape[1]):
            raise InputError("the structure has no vibration: a cell needs at least two atoms")
        if count >= self.settings.max_calls:
            raise InputError(
                f"its {count} modes need a call each: raise max_calls, or fix more atoms"
            )

    def compute(self) -> dict[str, Any]:
        (atoms,), warnings = self.structures, []
        guide = Guide(self, [atoms], LIFT)
        centre = guide.label(atoms, "start", _CENTRE)
        self.label_rows.add(centre.row)
        if (force := largest_force(with_results(atoms, centre.frame))) > _STATIONARY:
            warnings.append(
                f"The structure is not stationary: a force of {force:.3g} eV/Å is left, so its "
                "frequencies mean little. Relax it first, with the same reference"
            )
            log.warning("%s", warnings[-1])
        space = _Space(self, atoms, centre)
        labels = space.labels(_MODES, lambda: space.steps(*np.linalg.eigh(space.hessian_of(guide))))
        curvatures, modes = np.linalg.eigh(space.corrected(labels, guide))
        softest = np.argsort(np.abs(curvatures))[:_SECOND_LOOKS]
        for label in space.labels(
            _SOFTEST, lambda: space.steps(curvatures[softest], modes[:, softest])
        ):
            step = space.step_of(label)
            curvatures[np.abs(step @ modes).argmax()] = space.curvature(label)
        order = np.argsort(curvatures)
        quanta = _QUANTUM * np.sign(curvatures[order]) * np.sqrt(np.abs(curvatures[order]))
        intensities = space.intensities(labels, modes[:, order])
        frames = _with_modes(atoms, space.moves(modes[:, order].T), quanta)
        warnings += self.save_structures("modes.xyz", frames)
        return {
            "frequencies": (quanta / units.invcm).tolist(),
            "zero_point_energy": float(quanta[quanta > 0].sum() / 2),
            "intensities": None if intensities is None else intensities.tolist(),
            "max_force": force,
            "warnings": warnings,
        }

    @staticmethod
    def in_words(summary: Mapping[str, Any]) -> list[str]:
        frequencies = ", ".join(f"{abs(f):.0f}{'i' * (f < 0)}" for f in summary["frequencies"])
        return [
            f"The zero-point energy is {summary['zero_point_energy']:.4f} eV.",
            f"Frequencies, in cm⁻¹: {frequencies}.",
            "The modes are in modes.xyz"
            + ", and the intensities in summary.json" * bool(summary["intensities"])
            + ".",
        ]


TASK = Vibrations


def _motions(atoms: Atoms) -> np.ndarray:
    """Orthonormal columns, in mass-weighted coordinates: all but rigid and forbidden motions."""
    size, roots = 3 * len(atoms), np.sqrt(atoms.get_masses()).repeat(3)
    allowed = np.eye(size).reshape(size, -1, 3)
    for constraint in (each for each in atoms.constraints if each.get_removed_dof(atoms)):
        for motion in allowed:
            constraint.adjust_forces(atoms, motion)
    basis = null_space((np.eye(size) - allowed.reshape(size, size)) / roots, 1e-6)
    turns, overlaps, _ = np.linalg.svd(basis.T @ rigid_motions(atoms, roots[::3]))
    return basis @ turns[:, np.count_nonzero(overlaps > 1 - 1e-9) :]


class _Space:
    """Vectors are in the basis of the motions."""

    def __init__(self, task: Vibrations, atoms: Atoms, centre: Label) -> None:
        self._task, self._atoms, self._centre = task, atoms, centre
        self._basis, self._roots = _motions(atoms), np.sqrt(atoms.get_masses()).repeat(3)

    def moves(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors @ self._basis.T / self._roots).reshape(len(vectors), -1, 3)

    def step_of(self, label: Label) -> np.ndarray:
        return (
            (label.frame.atoms.positions - self._atoms.positions).ravel()
            * self._roots
            @ self._basis
        )

    def _gradient(self, forces: Any) -> np.ndarray:
        return -np.ravel(forces) / self._roots @ self._basis

    def _moved(self, step: np.ndarray) -> Atoms:
        atoms = self._atoms.copy()
        atoms.positions += self.moves(step[None])[0]
        return atoms

    def _farthest(self, vectors: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.moves(vectors), axis=2).max(1)

    def hessian_of(self, guide: Guide) -> np.ndarray:
        axes = np.eye(self._basis.shape[1])
        lengths = _PROBE / self._farthest(axes)
        rows = np.array([self._on_both_sides(guide, step) for step in lengths[:, None] * axes])
        hessian = (rows[:, 0] - rows[:, 1]) / (2 * lengths[:, None])
        return (hessian + hessian.T) / 2

    def _on_both_sides(self, guide: Guide, step: np.ndarray) -> list[np.ndarray]:
        return [self._gradient(guide.at(self._moved(side * step))[1]) for side in (1, -1, 0)]

    def steps(self, curvatures: np.ndarray, modes: np.ndarray) -> np.ndarray:
        farthest = self._farthest(modes.T)
        moves = np.clip(farthest * np.sqrt(2 * _STEP_ENERGY / (np.abs(curvatures) + 1e-9)), *_MOVES)
        return modes.T * (moves / farthest)[:, None]

    def labels(self, stage: int, steps: Callable[[], np.ndarray]) -> list[Label]:
        """The structures are kept before the first call, so that a resume asks for the same."""
        kept = self._task.kept(f"steps-{stage}", lambda: {"steps": steps()})
        return self._task.label_all([self._moved(step) for step in kept["steps"]], "mode", stage)

    def _change(self, label: Label) -> np.ndarray:
        return self._gradient(label.frame.forces) - self._gradient(self._centre.frame.forces)

    def curvature(self, label: Label) -> float:
        """Along its step. The cubic term weighs otherwise in the energy than in the force."""
        step, centre = self.step_of(label), self._centre.frame
        by_force = self._change(label) @ step
        rise = (
            (label.frame.energy or 0) - (centre.energy or 0) - self._gradient(centre.forces) @ step
        )
        by_both = 6 * rise - 2 * by_force
        is_sound = abs(by_both - by_force) < _MOST_CUBIC * abs(by_force)
        return float((by_both if is_sound else by_force) / (step @ step))

    def corrected(self, labels: Sequence[Label], guide: Guide) -> np.ndarray:
        steps = np.array([self.step_of(label) for label in labels])
        lengths = np.linalg.norm(steps, axis=1)
        modes, changes = steps / lengths[:, None], np.array([self._change(each) for each in labels])
        if guide.has_model:
            sides = np.array([self._on_both_sides(guide, step) for step in steps])
            changes -= (sides[:, 0] + sides[:, 1]) / 2 - sides[:, 2]
        rows, weights = changes @ modes.T / lengths[:, None], lengths[:, None] ** -2.0
        hessian = (weights * rows + (weights * rows).T) / (weights + weights.T)
        np.fill_diagonal(hessian, [self.curvature(label) for label in labels])
        return modes.T @ hessian @ modes

    def intensities(self, labels: Sequence[Label], modes: np.ndarray) -> np.ndarray | None:
        dipoles = [label.frame.dipole for label in (self._centre, *labels)]
        if self._atoms.pbc.any() or any(dipole is None for dipole in dipoles):
            return None
        changes = np.array(dipoles[1:]) - np.array(dipoles[0])
        slopes = np.linalg.solve([self.step_of(label) for label in labels], changes)
        return _KM_PER_MOLE * np.square(modes.T @ slopes).sum(1)


def _with_modes(atoms: Atoms, moves: np.ndarray, quanta: np.ndarray) -> list[Atoms]:
    frames = []
    for move, quantum in zip(moves, quanta, strict=True):
        frame = atoms.copy()
        frame.arrays["mode"] = move / np.linalg.norm(move) * free_atoms(atoms)[:, None]
        frame.info["frequency"] = quantum / units.invcm
        frames.append(frame)
    return frames
