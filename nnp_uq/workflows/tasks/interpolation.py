"""An energy that passes through a few labels' energies, forces and stresses: gradient-enhanced
kriging (Raggi et al., 2020), on distances and angles (Koistinen et al., 2019).

A network is never quite at its labels, and near a stationary point that is all of the force.
"""

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve, orth

from nnp_uq.data.frames import Frame
from nnp_uq.workflows.tasks.features import Features

# Far from all labels the energy may be this many eV higher. The length makes that as stiff.
LIFT = 10.0
_LENGTH = (5 * LIFT / 3) ** 0.5
_ENERGY_NOISE, _FORCE_NOISE = 1e-10, 1e-8  # variances, of the kernel's
_ROUNDING = 1e-13  # Atoms that are pressed together make entries that would swamp the noise.
# Of the kernel's matrix, whose memory grows as the square of its rows and its time as the cube.
_MOST_ROWS = 2400
_MOST_FRAMES = int((_MOST_ROWS / 2) ** 0.5)  # of a large structure


def _matern(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """k, and A and B in ∇k = −A d and ∇∇′k = A − B d dᵀ."""
    s, curvature = 5**0.5 * distances / _LENGTH, 5 / (3 * _LENGTH**2)
    decay = np.exp(-s)
    return (1 + s + s * s / 3) * decay, curvature * (1 + s) * decay, 3 * curvature**2 * decay


def _in_few_directions(
    points: np.ndarray, gradients: np.ndarray
) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
    """A basis among the features, each frame's directions in it, and the slopes along those.

    The frames of a large structure and their gradients span few of its directions. The kernel is
    the same in all, so the others take no part, and the matrix does not grow with the atoms.
    """
    basis = orth(np.r_[points[1:] - points[0], gradients].T).T
    jacobian = sparse.vstack([sparse.eye_array(len(basis))] * len(points), "csr")
    return basis, jacobian, (gradients @ basis.T).ravel()


class Interpolation:
    """Far from its frames it tends to their highest energy, plus the `lift`."""

    def __init__(self, features: Features, frames: Sequence[Frame], lift: float) -> None:
        frames = frames[-max(_MOST_ROWS // len(features.gradients(frames[0])), _MOST_FRAMES) :]
        gradients = np.concatenate([features.gradients(frame) for frame in frames])
        is_large = len(gradients) > _MOST_ROWS
        self._features = features.anchored if is_large else features
        self._points = points = np.array([self._features.of(frame.atoms)[0] for frame in frames])
        if is_large:
            slopes = np.array([features.anchored.gradient(frame) for frame in frames])
            self._basis, self._jacobian, gradients = _in_few_directions(points, slopes)
        else:
            self._basis = sparse.eye_array(points.shape[1], format="csr")
            self._jacobian = sparse.vstack([features.jacobian(e.atoms) for e in frames], "csr")
        self._owners = owners = np.arange(len(frames)).repeat(len(gradients) // len(frames))
        energies = np.array([frame.energy for frame in frames])
        self._mean = energies.max() + lift
        k, a, b = _matern(np.array([np.linalg.norm(points - point, axis=1) for point in points]))
        along = self._jacobian @ (self._basis @ points.T)
        self._own = along[np.arange(len(owners)), owners]
        along -= self._own[:, None]
        mixed, pairs = a[owners] * along, np.ix_(owners, owners)
        slopes = a[pairs] * (self._jacobian @ self._jacobian.T).toarray()
        slopes += b[pairs] * along[:, owners] * along[:, owners].T
        noise = np.r_[np.full(len(k), _ENERGY_NOISE), np.full(len(owners), _FORCE_NOISE)]
        kernel = np.block([[k, mixed.T], [mixed, slopes]])
        self._factor = cho_factor(kernel + np.diag(noise + _ROUNDING * kernel.diagonal()))
        labels = np.r_[energies - self._mean, gradients]
        weights = cho_solve(self._factor, labels)
        self._variance = labels @ weights / len(labels)
        self._heights, rest = weights[: len(k)], weights[len(k) :]
        by_owner = sparse.csr_array((rest, (owners, np.arange(len(owners)))))
        self._tilts = (by_owner @ self._jacobian).toarray() @ self._basis

    def at(self, atoms: Atoms) -> tuple[float, np.ndarray, np.ndarray]:
        """The energy, the forces, and the stress times the volume."""
        point, chain_rule = self._features.of(atoms)
        gaps = point - self._points
        k, a, b = _matern(np.linalg.norm(gaps, axis=1))
        tilted = np.einsum("np,np->n", gaps, self._tilts)
        gradient = a @ self._tilts - (self._heights * a + b * tilted) @ gaps
        energy = self._mean + self._heights @ k + a @ tilted
        return energy, *chain_rule(gradient)

    def deviation(self, atoms: Atoms) -> float:
        """Of the energy."""
        point = self._features.of(atoms)[0]
        k, a, _ = _matern(np.linalg.norm(point - self._points, axis=1))
        shared = np.r_[k, a[self._owners] * (self._jacobian @ (self._basis @ point) - self._own)]
        return float(self._variance * max(1 - shared @ cho_solve(self._factor, shared), 0)) ** 0.5

    def remoteness(self, atoms: Atoms) -> float:
        """From the nearest frame: about the root of twice the energy that it takes to go there."""
        return float(np.linalg.norm(self._features.of(atoms)[0] - self._points, axis=1).min())
