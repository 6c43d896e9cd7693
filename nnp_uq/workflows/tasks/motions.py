"""The small motions that a structure can make, and a guess at how stiff they are.

Nothing here holds a matrix of all coordinates. Vectors are flat, with three entries for each atom.
"""

import numpy as np
from ase import Atoms
from scipy.linalg import orth
from scipy.sparse import eye_array
from scipy.sparse.linalg import LinearOperator, cg

from nnp_uq.data.constraints import free_atoms
from nnp_uq.workflows.tasks.features import Features
from nnp_uq.workflows.tasks.rigid_body import is_linear

_LEAST_STIFFNESS = 0.5  # eV/Å², as of a motion that at first changes no distance
_TRIAL = 1e-3  # Å: a motion that shows what the constraints allow


def rigid_motions(atoms: Atoms, weights: np.ndarray) -> np.ndarray:
    """Orthonormal columns, in coordinates that are multiplied by each atom's weight."""
    arms = atoms.positions - atoms.get_center_of_mass()
    rigid = [np.tile(axis, len(atoms)) for axis in np.eye(3)]
    rigid += [] if atoms.pbc.any() else [np.cross(axis, arms).ravel() for axis in np.eye(3)]
    columns = orth((np.array(rigid) * weights.repeat(3)).T)
    # A molecule that a relaxation has left slightly bent has two rotations too. The least is last.
    return columns[:, :5] if is_linear(atoms) else columns


def moved(atoms: Atoms, motion: np.ndarray) -> Atoms:
    """A copy, which has moved as far as its constraints let it."""
    atoms = atoms.copy()
    atoms.set_positions(atoms.positions + motion.reshape(-1, 3))
    return atoms


class Motions:
    def __init__(self, atoms: Atoms) -> None:
        self._atoms = atoms
        coordinates = eye_array(3 * len(atoms), format="csr")[:, free_atoms(atoms).repeat(3)]
        self._jacobian = coordinates @ Features([atoms]).jacobian(atoms)
        rigid = rigid_motions(atoms, np.ones(len(atoms)))
        allowed = [moved(atoms, _TRIAL * each).positions - atoms.positions for each in rigid.T]
        hindered = rigid - np.reshape(allowed, (len(allowed), -1)).T / _TRIAL
        _, shares, mixtures = np.linalg.svd(hindered, full_matrices=False)
        self._rigid = rigid @ mixtures[shares < 10 * _TRIAL].T

    def without_rigid(self, vector: np.ndarray) -> np.ndarray:
        return vector - self._rigid @ (self._rigid.T @ vector)

    def force_for(self, motion: np.ndarray) -> np.ndarray:
        return self._jacobian @ (self._jacobian.T @ motion) + _LEAST_STIFFNESS * motion

    def motion_under(self, force: np.ndarray) -> np.ndarray:
        return cg(LinearOperator((len(force),) * 2, self.force_for), force)[0]

    def random_force(self, seed: int) -> np.ndarray:
        """Its work along any motion is normal, with twice that motion's energy as its variance."""
        random, (coordinates, features) = np.random.default_rng(seed), self._jacobian.shape
        force = self._jacobian @ random.normal(size=features)
        force = self.without_rigid(force + _LEAST_STIFFNESS**0.5 * random.normal(size=coordinates))
        for constraint in self._atoms.constraints:
            if not hasattr(constraint, "adjust_potential_energy"):  # A spring forbids nothing.
                constraint.adjust_forces(self._atoms, force.reshape(-1, 3))
        return force
