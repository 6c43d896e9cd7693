"""A structure as distances and bond angles, each scaled by the root of its usual stiffness.

Half the squared change of the features is then a first guess at the energy near a minimum.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy import sparse
from scipy.sparse.linalg import lsqr

from nnp_uq.active.regions.matter import NON_METALS
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.frames import Frame
from nnp_uq.data.pairs import find_candidates

_REACH = 5.5  # Å
# In eV/Å², between two metals and otherwise. It falls as the sixth power of the distance.
_STIFFNESS = (3.0, 35.0)
_BONDED = 1.3  # times the sum of two non-metals' covalent radii
_BEND = 4.5  # eV, of a bond angle's cosine
_TWIST = 0.7  # eV/Å², of the distance across three bonds
_ANCHOR = 4.0  # eV/Å², of an atom's own position: about that of a bend
_VOIGT = ([0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1])

# From an energy's gradient by the features to its forces, and its stress times the volume.
ChainRule = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Features:
    """Of the pairs that are near, and the bonds that meet, in any of some structures.

    A distance depends on one vector between two atoms, and an angle on two.
    """

    def __init__(self, structures: Sequence[Atoms], with_cell: bool = False) -> None:
        rows = near_pairs(structures)
        self._free, self._with_cell = free_atoms(structures[0]), with_cell
        ends = structures[0].numbers[rows[:, :2]]
        radii, is_covalent = covalent_radii[ends].sum(1), np.isin(ends, NON_METALS)
        lengths = np.min(
            [np.linalg.norm(pair_vectors(each, rows), axis=1) for each in structures], 0
        )
        bonds = rows[is_covalent.all(1) & (lengths < _BONDED * radii)]
        arms, is_twisted = _angles(bonds), _three_bonds_apart(rows, bonds, len(self._free))

        moves = self._free[rows[:, :2]].any(1) | with_cell
        arms = arms[:, self._free[arms[..., :2]].any((0, 2)) | with_cell]
        stiffness = np.take(_STIFFNESS, is_covalent.any(1).astype(int))
        twists = moves & is_twisted
        self._scales = np.r_[
            (np.sqrt(stiffness) * radii**3 / 2)[moves], _TWIST**0.5 * lengths[twists] ** 3 / 2
        ]
        self._rows = np.vstack([rows[moves], rows[twists], *arms])
        self._count = len(self._scales) + arms.shape[1]
        self._owners = np.r_[: self._count, len(self._scales) : self._count]  # of the vectors
        vectors = np.tile(np.arange(len(self._rows)), 2)
        signs = np.repeat([-1.0, 1.0], len(self._rows))
        self._ends = sparse.csr_array(
            (signs, (self._rows[:, :2].T.ravel(), vectors)), (len(self._free), len(self._rows))
        )
        self._cell = structures[0].cell.array.copy()

    @cached_property
    def anchored(self) -> "AnchoredFeatures":
        return AnchoredFeatures(self, self._free, self._cell if self._with_cell else None)

    def of(self, atoms: Atoms) -> tuple[np.ndarray, ChainRule]:
        values, vectors, slopes = self._measured(atoms)

        def chain_rule(gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            pulls = slopes * gradient[self._owners, None]
            return -(self._ends @ pulls), (vectors.T @ pulls)[_VOIGT]

        return values, chain_rule

    def _measured(self, atoms: Atoms) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features, the vectors, and the gradient of each vector's feature by that vector."""
        vectors, pairs = pair_vectors(atoms, self._rows), len(self._scales)
        squares = np.einsum("ij,ij->i", vectors, vectors)
        distances = self._scales / squares[:pairs]
        lengths = np.sqrt(squares[pairs:]).reshape(2, -1, 1)
        arms = vectors[pairs:].reshape(2, -1, 3) / lengths
        cosines = np.einsum("ij,ij->i", *arms)
        slopes = [
            vectors[:pairs] * (-2 * distances / squares[:pairs])[:, None],
            *(_BEND**0.5 * (arms[::-1] - cosines[:, None] * arms) / lengths),
        ]
        return np.concatenate([distances, _BEND**0.5 * cosines]), vectors, np.concatenate(slopes)

    def jacobian(self, atoms: Atoms) -> sparse.csr_array:
        """A row for each of a label's `gradients`, and a column for each feature."""
        _, vectors, slopes = self._measured(atoms)
        rows = 3 * self._rows[:, :2].T.reshape(-1, 1) + np.arange(3)
        entries = np.r_[-slopes, slopes].ravel(), (rows.ravel(), np.tile(self._owners, 2).repeat(3))
        parts = [sparse.csr_array(entries, (3 * len(atoms), self._count))[self._free.repeat(3)]]
        if self._with_cell:
            strains = (vectors[:, _VOIGT[0]] * slopes[:, _VOIGT[1]]).ravel()
            places = np.tile(np.arange(6), len(slopes)), self._owners.repeat(6)
            parts.append(sparse.csr_array((strains, places), (6, self._count)))
        return sparse.vstack(parts, "csr")

    def gradients(self, frame: Frame) -> np.ndarray:
        """By the free atoms' positions, and by the strain."""
        virial = frame.atoms.cell.volume * np.asarray(frame.stress) if self._with_cell else ()
        return np.r_[-np.asarray(frame.forces)[self._free].ravel(), virial]


class AnchoredFeatures:
    """With the atoms' positions as well, so that every motion changes some feature.

    Only then do a label's forces give a gradient by the features that is smooth: leaving a plane
    or a line at first changes no distance. Under a changing `cell`, positions move with it.
    """

    def __init__(self, features: Features, free: np.ndarray, cell: np.ndarray | None) -> None:
        self._features, self._free, self._cell = features, free, cell
        self._gradients: dict[int, np.ndarray] = {}

    def _scaling(self, atoms: Atoms) -> np.ndarray:
        strain = np.eye(3) if self._cell is None else np.linalg.solve(atoms.cell, self._cell)
        return _ANCHOR**0.5 * strain

    def of(self, atoms: Atoms) -> tuple[np.ndarray, ChainRule]:
        (values, inner), scaling = self._features.of(atoms), self._scaling(atoms)

        def chain_rule(gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            forces, virial = inner(gradient[: len(values)])
            forces[self._free] -= gradient[len(values) :].reshape(-1, 3) @ scaling.T
            return forces, virial

        return np.r_[values, (atoms.positions[self._free] @ scaling).ravel()], chain_rule

    def gradient(self, frame: Frame) -> np.ndarray:
        """The shortest that gives the frame's forces and stress. Every later fit asks again."""
        atoms, gradients = frame.atoms, self._features.gradients(frame)
        if (key := hash(atoms.positions.tobytes() + gradients.tobytes())) not in self._gradients:
            own = sparse.kron(sparse.eye_array(self._free.sum()), self._scaling(atoms), "csr")
            own.resize(len(gradients), own.shape[1])
            jacobian = sparse.hstack([self._features.jacobian(atoms), own], "csr")
            self._gradients[key] = lsqr(jacobian, gradients, atol=1e-9, btol=1e-9)[0]
        return self._gradients[key]


def near_pairs(structures: Sequence[Atoms]) -> np.ndarray:
    """Rows (i, j, three cell shifts) of the pairs that are near in any of them."""
    return np.unique(np.vstack([find_candidates(each, _REACH, 0) for each in structures]), axis=0)


def pair_vectors(atoms: Atoms, rows: np.ndarray) -> np.ndarray:
    positions = atoms.positions
    return positions[rows[:, 1]] - positions[rows[:, 0]] + rows[:, 2:] @ atoms.cell.array


def _angles(bonds: np.ndarray) -> np.ndarray:
    """For every two bonds of an atom, the rows that lead from it along the one and the other."""
    arms = np.r_[bonds, bonds[:, [1, 0, 2, 3, 4]] * (1, 1, -1, -1, -1)]
    shape = len(arms), arms[:, 0].max(initial=0) + 1
    centres = sparse.csr_array((np.ones(len(arms)), (np.arange(len(arms)), arms[:, 0])), shape)
    return arms[np.array(sparse.triu(centres @ centres.T, 1).nonzero())]


def _three_bonds_apart(rows: np.ndarray, bonds: np.ndarray, atoms: int) -> np.ndarray:
    if not len(bonds):
        return np.zeros(len(rows), bool)
    near = sparse.csr_array((np.ones(len(bonds)), tuple(bonds[:, :2].T)), (atoms, atoms))
    near = near + near.T + sparse.eye_array(atoms)
    two, three = (each[rows[:, 0], rows[:, 1]] for each in (near @ near, near @ near @ near))
    return (three > 0) & (two == 0)
