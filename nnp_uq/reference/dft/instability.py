"""Whether a restricted molecule has a lower solution with unequal spins, as a breaking bond has."""

from typing import Any

import numpy as np
from ase import units

# In eV, the most that parting the spins can gain against the gap: with a local functional, and
# more for each share of exact exchange. Above that there is nothing to look for.
_LOCAL_GAIN, _EXCHANGE_GAIN = 5.0, 15.0
_TOLERANCE = 1e-4  # Ha
# In Ha. Above this curvature, the lower solution differs by about a meV.
_DOWNHILL = -2e-3


def polarised_density(method: Any, gap: float) -> np.ndarray | None:
    """Two spin densities from which an SCF runs downhill. None if the solution is stable."""
    from pyscf.dft.numint import NumInt

    _, long_range, short_range = NumInt().rsh_and_hybrid_coeff(method.xc)
    if gap > _LOCAL_GAIN + _EXCHANGE_GAIN * max(long_range, short_range):
        return None
    curvature, rotation = _softest_triplet(method)
    if curvature > _DOWNHILL:
        return None
    filled, empty = (method.mo_coeff[:, mask] for mask in (method.mo_occ > 0, method.mo_occ == 0))
    metric = np.linalg.inv(np.eye(filled.shape[1]) + rotation.T @ rotation)
    turned = (filled + sign * empty @ rotation for sign in (1, -1))
    return np.array([orbitals @ metric @ orbitals.T for orbitals in turned])


def _softest_triplet(method: Any) -> tuple[float, np.ndarray]:
    """The lowest curvature among rotations that are opposite for the two spins, and that one."""
    from pyscf import dft, lib

    is_filled = method.mo_occ > 0
    filled, empty = method.mo_coeff[:, is_filled], method.mo_coeff[:, ~is_filled]
    gaps = method.mo_energy[~is_filled, None] - method.mo_energy[is_filled]
    coarse = method.copy()  # Only a sign is wanted.
    coarse.grids = dft.Grids(method.mol).set(level=0).build()
    response = coarse.gen_response(singlet=False, hermi=1)

    def hessian(vector: np.ndarray) -> np.ndarray:
        rotation = vector.reshape(gaps.shape)
        density = 2 * empty @ rotation @ filled.T
        return (gaps * rotation + empty.T @ response(density + density.T) @ filled).ravel()

    # Every pair of orbitals takes part, or symmetry would hide a bond that lies below a lone pair.
    start = (abs(gaps).ravel() + 1 / units.Hartree) ** -2
    curvature, vector = lib.davidson(hessian, start, gaps.ravel(), tol=_TOLERANCE, verbose=0)
    return float(curvature), vector.reshape(gaps.shape)
