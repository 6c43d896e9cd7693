"""A Hessian from one label along each mode of the guide's, and how far it may be off.

A step to one side errs by the cubic term. A model takes that out, where there is one. On the
diagonal, where it matters most, the label's energy does. What is left shows off the diagonal as
asymmetry, and on it in one step that is also taken backwards.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.data.records import Label
from nnp_uq.workflows.tasks.guide import Guide
from nnp_uq.workflows.tasks.task import Task

CENTRE, _MODES, _AGAIN = range(3)  # stages
# A step costs this many eV, but moves its farthest atom between these many Å.
_STEP_ENERGY, _MOVES = 3e-4, (0.004, 0.02)
_PROBE = 0.003  # Å, on the guide
# The cubic term's share of a curvature. Energies with more noise than the usual are left out.
_USUAL_CUBIC, _MOST_CUBIC = 0.01, 0.1
_SECOND_LOOKS = 5  # one backwards, and the others along the softest modes, which steps mix most
_ALIGNED = 0.99  # squared overlap of a step with the mode that it measures
_DRAWS = 100
_TINY = 1e-9  # in place of a curvature of 0


class Harmonic(NamedTuple):
    """In mass-weighted coordinates, with the lowest curvature first."""

    curvatures: np.ndarray
    moves: np.ndarray  # (modes, atoms, 3): of the atoms, for a unit step along each mode
    draws: np.ndarray  # (draws, modes): curvatures that the labels allow as well
    dipole_slopes: np.ndarray | None  # (modes, 3)

    @classmethod
    def of_an_atom(cls) -> "Harmonic":
        return cls(np.empty(0), np.empty((0, 1, 3)), np.empty((1, 0)), None)


class _Steps(NamedTuple):
    """A row for each label."""

    lengths: np.ndarray
    directions: np.ndarray
    slopes: np.ndarray  # of the gradient
    by_force: np.ndarray  # the curvature along the step
    by_both: np.ndarray  # The cubic term weighs otherwise in the energy than in the force.

    @property
    def disagreement(self) -> np.ndarray:
        return np.abs(self.by_both - self.by_force)


class _Curvatures(NamedTuple):
    """Along each step."""

    values: np.ndarray
    own: np.ndarray  # errors
    shared: np.ndarray  # errors from the centre's energy, which moves all of them one way


class _Noise(NamedTuple):
    gradient: float
    energy: float  # of a curvature from both, times its step squared
    is_energy_useful: bool

    def curvatures(self, steps: _Steps) -> _Curvatures:
        size, gap = np.abs(steps.by_force), steps.disagreement
        noise, of_forces = self.energy / steps.lengths**2, self.gradient / steps.lengths
        if not self.is_energy_useful:
            unknown = np.maximum(_USUAL_CUBIC * size, gap - 3 * noise)
            return _Curvatures(steps.by_force, np.hypot(unknown, 2**0.5 * of_forces), 0 * size)
        # A rotor's straight step stretches its bonds. Of that quartic term, the energy overshoots
        # by a half.
        is_quartic = gap > _MOST_CUBIC * size
        values = steps.by_both + is_quartic * (steps.by_force - steps.by_both) / 3
        # It has four times the error of one gradient, and twice the other's.
        variance = 20 * of_forces**2 + noise**2 / 2 + (is_quartic * gap / 3) ** 2
        return _Curvatures(values, np.sqrt(variance), noise / 2**0.5)


class FiniteDifferences:
    """Vectors are in the `basis`: orthonormal columns of mass-weighted motions."""

    def __init__(self, task: Task[Any, Any], guide: Guide, centre: Label, basis: np.ndarray):
        self._task, self._guide, self._centre, self._basis = task, guide, centre, basis
        (self._atoms,) = task.structures
        self._roots = np.sqrt(self._atoms.get_masses()).repeat(3)

    def harmonic(self) -> Harmonic:
        labels, kept = self._labels(_MODES, self._first_steps)
        first = self._measured(labels)
        rows = (first.slopes - kept.get("cubic", 0) / first.lengths[:, None]) @ first.directions.T
        weights = first.lengths[:, None] ** -2.0  # The shorter step has less of the cubic term.
        hessian = (weights * rows + (weights * rows).T) / (weights + weights.T)
        np.fill_diagonal(hessian, first.by_both)
        # Of the stiff steps, since a soft one's quartic term would pass for noise.
        stiff = np.argsort(sizes := np.abs(first.by_force) + _TINY)[len(labels) // 2 :]
        worst = stiff[np.argmax((first.disagreement / sizes)[stiff])]

        def again() -> dict[str, Any]:
            curvatures, modes = np.linalg.eigh(hessian)
            softest = np.argsort(np.abs(curvatures))[: min(_SECOND_LOOKS, len(modes)) - 1]
            steps = self._steps(curvatures[softest], first.directions.T @ modes[:, softest])
            return {"steps": np.vstack([-kept["steps"][worst], steps])}

        second = self._measured(self._labels(_AGAIN, again)[0])
        asymmetry = np.abs(rows - rows.T)
        noise = _noise(first, second, worst, asymmetry / np.sqrt(weights + weights.T))
        diagonal, looks = map(noise.curvatures, (first, second))
        np.fill_diagonal(hessian, diagonal.values)

        curvatures, mixtures = np.linalg.eigh(hessian)
        modes = first.directions.T @ mixtures
        # Noisy energies may have misled the second steps, so that some lie along no mode.
        step, mode = np.nonzero((second.directions[1:] @ modes) ** 2 > _ALIGNED)
        looks = _Curvatures(*(each[1:][step] for each in looks))
        curvatures[mode] = looks.values
        draws = _draws(curvatures, mixtures, asymmetry / 2, diagonal, mode, looks)
        modes = modes[:, order := np.argsort(curvatures)]
        slopes = self._dipole_slopes(labels, first)
        along = None if slopes is None else modes.T @ slopes
        return Harmonic(curvatures[order], self._moves(modes.T), draws, along)

    def _moves(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors @ self._basis.T / self._roots).reshape(len(vectors), len(self._atoms), 3)

    def _gradient(self, forces: Any) -> np.ndarray:
        return -np.ravel(forces) / self._roots @ self._basis

    def _moved(self, step: np.ndarray) -> Atoms:
        atoms = self._atoms.copy()
        atoms.positions += self._moves(step[None])[0]
        return atoms

    def _farthest(self, vectors: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self._moves(vectors), axis=2).max(1)

    def _on_guide(self, steps: np.ndarray) -> np.ndarray:
        return np.array([self._gradient(self._guide.at(self._moved(step))[1]) for step in steps])

    def _steps(self, curvatures: np.ndarray, modes: np.ndarray) -> np.ndarray:
        farthest = self._farthest(modes.T)
        moves = np.clip(
            farthest * np.sqrt(2 * _STEP_ENERGY / (np.abs(curvatures) + _TINY)), *_MOVES
        )
        return modes.T * (moves / farthest)[:, None]

    def _first_steps(self) -> dict[str, Any]:
        """With the model's cubic terms, which would be others once it has learned the labels."""
        probes = np.diag(_PROBE / self._farthest(np.eye(self._basis.shape[1])))
        guess = (self._on_guide(probes) - self._on_guide(-probes)) / (2 * probes.sum(1)[:, None])
        steps = self._steps(*np.linalg.eigh((guess + guess.T) / 2))
        if not self._guide.has_model:
            return {"steps": steps}
        sides = (self._on_guide(steps) + self._on_guide(-steps)) / 2
        return {"steps": steps, "cubic": sides - self._on_guide(0 * steps[:1])}

    def _labels(
        self, stage: int, steps: Callable[[], dict[str, Any]]
    ) -> tuple[list[Label], dict[str, Any]]:
        """The steps are kept before the first call, so that a resume asks for the same."""
        name, modes = f"steps-{stage}" if stage == _MODES else "looks", self._basis.shape[1]
        if (kept := self._task.kept(name, steps))["steps"].shape[1] != modes:  # Another `phase`.
            kept = self._task.kept(f"{name}-of-{modes}", steps)
        structures = [self._moved(step) for step in kept["steps"]]
        return self._task.label_all(structures, "mode", stage), kept

    def _measured(self, labels: Sequence[Label]) -> _Steps:
        frames, centre = [label.frame for label in labels], self._centre.frame
        moves = np.array(
            [(each.atoms.positions - self._atoms.positions).ravel() for each in frames]
        )
        steps, gradient = moves * self._roots @ self._basis, self._gradient(centre.forces)
        lengths = np.linalg.norm(steps, axis=1)
        changes = np.array([self._gradient(each.forces) for each in frames]) - gradient
        rises = (
            np.array([(e.energy or 0) - (centre.energy or 0) for e in frames]) - steps @ gradient
        )
        by_force = (changes * steps).sum(1) / lengths**2
        directions, slopes = steps / lengths[:, None], changes / lengths[:, None]
        return _Steps(lengths, directions, slopes, by_force, 6 * rises / lengths**2 - 2 * by_force)

    def _dipole_slopes(self, labels: Sequence[Label], steps: _Steps) -> np.ndarray | None:
        dipoles = [label.frame.dipole for label in (self._centre, *labels)]
        if self._atoms.pbc.any() or any(dipole is None for dipole in dipoles):
            return None
        changes = np.array(dipoles[1:]) - np.array(dipoles[0])
        return np.linalg.solve(steps.directions, changes / steps.lengths[:, None])


def _noise(first: _Steps, second: _Steps, reversed_step: int, asymmetry: np.ndarray) -> _Noise:
    """The forces on both sides give a curvature without a cubic term, and so test the energies."""
    by_force = np.array([first.by_force[reversed_step], second.by_force[0]])
    by_both = np.array([first.by_both[reversed_step], second.by_both[0]])
    miss = np.sqrt(np.mean((by_both - by_force.mean()) ** 2)) * second.lengths[0] ** 2
    pairs = asymmetry[np.triu_indices(len(asymmetry), 1)]
    # In a small molecule most pairs have a cubic term, but noise would show in the miss too.
    gradient = min(np.median(pairs), miss / second.lengths[0]) if len(pairs) else 0.0
    is_useful = miss < _USUAL_CUBIC * np.median(np.abs(first.by_force) * first.lengths**2)
    return _Noise(float(gradient), miss, bool(is_useful))


def _draws(
    curvatures: np.ndarray,
    mixtures: np.ndarray,
    spread: np.ndarray,
    diagonal: _Curvatures,
    looked_at: np.ndarray,
    looks: _Curvatures,
) -> np.ndarray:
    """First-order propagation would miss how an error off the diagonal splits a degenerate pair."""
    random, draws = np.random.default_rng(0), []
    for _ in range(_DRAWS):
        upper, centre = np.triu(random.normal(0, spread), 1), random.normal()
        own, again = (random.normal(centre * each.shared, each.own) for each in (diagonal, looks))
        errors = mixtures.T @ (upper + upper.T + np.diag(own)) @ mixtures
        errors[looked_at, looked_at] = again
        draws.append(np.linalg.eigvalsh(np.diag(curvatures) + errors))
    return np.array(draws)
