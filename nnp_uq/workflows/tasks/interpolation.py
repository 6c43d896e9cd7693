"""An energy that passes through a few labels' energies, forces and stresses: gradient-enhanced
kriging (Raggi et al., 2020), on distances (Koistinen et al., 2019).

A network is never quite at its labels, and near a stationary point that is all of the force.
"""

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from nnp_uq.active.regions.matter import NON_METALS
from nnp_uq.allocation import check_bytes
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.pairs import find_candidates

_REACH = 5.5  # Å
# In eV/Å², between two metals and otherwise. It falls as the sixth power of the distance.
_STIFFNESS = (3.0, 35.0)
# Far from all labels the energy may be this many eV higher. The length makes that as stiff.
LIFT = 10.0
_LENGTH = (5 * LIFT / 3) ** 0.5
_ENERGY_NOISE, _FORCE_NOISE = 1e-10, 1e-8  # variances, of the kernel's
_ROUNDING = 1e-13  # Atoms that are pressed together make entries that would swamp the noise.
_MOST_ROWS = 4000
_VOIGT = ([0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1])


class Distances:
    """Of the pairs that are near in any of some structures, scaled to be about equally stiff."""

    def __init__(self, structures: Sequence[Atoms], with_cell: bool) -> None:
        rows = np.unique(
            np.vstack([find_candidates(each, _REACH, 0) for each in structures]), axis=0
        )
        self._free, numbers = free_atoms(structures[0]), structures[0].numbers
        rows = rows[self._free[rows[:, 0]] | self._free[rows[:, 1]] | with_cell]
        self._first, self._second, self._shifts = rows[:, 0], rows[:, 1], rows[:, 2:]
        ends, self._with_cell = numbers[rows[:, :2]], with_cell
        stiffness = np.take(_STIFFNESS, np.isin(ends, NON_METALS).any(1).astype(int))
        self._scales = np.sqrt(stiffness) * covalent_radii[ends].sum(1) ** 3 / 2

    def of(self, atoms: Atoms) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features, the pairs' vectors, and each feature's gradient by its vector."""
        vectors = atoms.positions[self._second] - atoms.positions[self._first]
        vectors += self._shifts @ atoms.cell.array
        squares = np.einsum("ij,ij->i", vectors, vectors)
        return self._scales / squares, vectors, vectors * (-2 * self._scales / squares**2)[:, None]

    def jacobian(self, atoms: Atoms) -> sparse.csr_array:
        """A row for each of a label's `gradients`."""
        _, vectors, slopes = self.of(atoms)
        rows = 3 * np.r_[self._second, self._first][:, None] + np.arange(3)
        columns = np.tile(np.arange(len(slopes)), 2).repeat(3)
        entries = np.r_[slopes, -slopes].ravel(), (rows.ravel(), columns)
        parts = [sparse.csr_array(entries, (3 * len(atoms), len(slopes)))[self._free.repeat(3)]]
        if self._with_cell:
            parts.append(sparse.csr_array((vectors[:, _VOIGT[0]] * slopes[:, _VOIGT[1]]).T))
        return sparse.vstack(parts, "csr")

    def gradients(self, frame: Frame) -> np.ndarray:
        virial = frame.atoms.cell.volume * np.asarray(frame.stress) if self._with_cell else ()
        return np.r_[-np.asarray(frame.forces)[self._free].ravel(), virial]

    def forces(self, pulls: np.ndarray) -> np.ndarray:
        forces = np.zeros((len(self._free), 3))
        np.add.at(forces, self._first, pulls)
        np.add.at(forces, self._second, -pulls)
        return forces


def _matern(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """k, and A and B in ∇k = −A d and ∇∇′k = A − B d dᵀ."""
    s, curvature = 5**0.5 * distances / _LENGTH, 5 / (3 * _LENGTH**2)
    decay = np.exp(-s)
    return (1 + s + s * s / 3) * decay, curvature * (1 + s) * decay, 3 * curvature**2 * decay


class Interpolation:
    """Far from its frames it tends to their highest energy, plus the `lift`."""

    def __init__(self, distances: Distances, frames: Sequence[Frame], lift: float) -> None:
        size = len(distances.gradients(frames[0]))
        frames = frames[-max(_MOST_ROWS // size, 3) :]
        check_bytes(40.0 * (size * len(frames)) ** 2)
        self._distances, self._owners = distances, np.arange(len(frames)).repeat(size)
        self._points = points = np.array([distances.of(frame.atoms)[0] for frame in frames])
        self._jacobian = sparse.vstack([distances.jacobian(frame.atoms) for frame in frames], "csr")
        energies, owners = np.array([frame.energy for frame in frames]), self._owners
        self._mean = energies.max() + lift
        k, a, b = _matern(np.array([np.linalg.norm(points - point, axis=1) for point in points]))
        along = self._jacobian @ points.T
        self._own = along[np.arange(len(owners)), owners]
        along -= self._own[:, None]
        mixed, pairs = a[owners] * along, np.ix_(owners, owners)
        slopes = a[pairs] * (self._jacobian @ self._jacobian.T).toarray()
        slopes += b[pairs] * along[:, owners] * along[:, owners].T
        noise = np.r_[np.full(len(k), _ENERGY_NOISE), np.full(len(owners), _FORCE_NOISE)]
        kernel = np.block([[k, mixed.T], [mixed, slopes]])
        self._factor = cho_factor(kernel + np.diag(noise + _ROUNDING * kernel.diagonal()))
        labels = np.r_[energies - self._mean, *map(distances.gradients, frames)]
        weights = cho_solve(self._factor, labels)
        self._variance = labels @ weights / len(labels)
        self._heights, rest = weights[: len(k)], weights[len(k) :]
        by_owner = sparse.csr_array((rest, (owners, np.arange(len(owners)))))
        self._tilts = (by_owner @ self._jacobian).toarray()

    def at(self, atoms: Atoms) -> tuple[float, np.ndarray, np.ndarray]:
        """The energy, the forces, and the stress times the volume."""
        point, vectors, slopes = self._distances.of(atoms)
        gaps = point - self._points
        k, a, b = _matern(np.linalg.norm(gaps, axis=1))
        tilted = np.einsum("np,np->n", gaps, self._tilts)
        pulls = slopes * (a @ self._tilts - (self._heights * a + b * tilted) @ gaps)[:, None]
        energy = self._mean + self._heights @ k + a @ tilted
        return energy, self._distances.forces(pulls), (vectors.T @ pulls)[_VOIGT]

    def deviation(self, atoms: Atoms) -> float:
        """Of the energy."""
        point = self._distances.of(atoms)[0]
        k, a, _ = _matern(np.linalg.norm(point - self._points, axis=1))
        shared = np.r_[k, a[self._owners] * (self._jacobian @ point - self._own)]
        return float(self._variance * max(1 - shared @ cho_solve(self._factor, shared), 0)) ** 0.5

    def remoteness(self, atoms: Atoms) -> float:
        """From the nearest frame: about the root of twice the energy that it takes to go there."""
        return float(np.linalg.norm(self._distances.of(atoms)[0] - self._points, axis=1).min())
