"""The potential of Gaussian charges by a mesh and an FFT: smooth particle-mesh Ewald."""

from typing import Any, NamedTuple

import numpy as np
from scipy import fft
from scipy.interpolate import BSpline

from nnp_uq.allocation import check_bytes
from nnp_uq.backends.coulomb.field_kernels import COULOMB, ORDER, WIDTH, gather, spread
from nnp_uq.backends.coulomb.green import green
from nnp_uq.backends.inference import FORCES, VIRIAL

_MARGIN = 8 * WIDTH  # beyond which two charges do not overlap
_STEP = 4.0  # Å by which the vacuum grows, so that a mesh serves many steps
_BYTES_PER_POINT = 120
_NUDGE = 1e-6
_VOIGT = ((0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1))
_FROM_VOIGT = [0, 5, 4, 5, 1, 3, 4, 3, 2]
_AT_POINTS = BSpline.basis_element(range(ORDER + 1))(range(ORDER))


class Box(NamedTuple):
    """A cell, with vacuum across the directions that are not periodic."""

    periodic: np.ndarray  # its vectors of either sort, as rows
    open: np.ndarray
    reach: float  # Å, across the latter

    @classmethod
    def around(cls, positions: np.ndarray, periodic: np.ndarray) -> "Box":
        if len(periodic) == 3:
            return cls(periodic, np.empty((0, 3)), 0.0)
        axes = np.linalg.svd(periodic)[2][len(periodic) :] if len(periodic) else np.eye(3)
        heights = positions @ axes.T
        low, high = heights.min(0), heights.max(0)
        diameter = 2 * np.linalg.norm(heights - (low + high) / 2, axis=1).max()
        *widths, reach = _STEP * np.ceil((np.append(high - low, diameter) + _MARGIN) / _STEP)
        return cls(periodic, axes * (np.array(widths) + reach)[:, None], reach)

    @property
    def cell(self) -> np.ndarray:
        return np.concatenate([self.periodic, self.open])

    def points(self, spacing: float) -> np.ndarray:
        """Along each vector, at least."""
        return np.maximum(np.ceil(np.linalg.norm(self.cell, axis=1) / spacing - 1e-6), ORDER)


class Mesh:
    def __init__(self, box: Box, spacing: float) -> None:
        check_bytes(_BYTES_PER_POINT * (points := box.points(spacing)).prod())
        self._shape = tuple(fft.next_fast_len(int(n), real=True) for n in points)
        inverse = np.linalg.inv(box.cell)
        self._to_points = inverse * self._shape
        whole = [fft.fftfreq(n, 1 / n) for n in self._shape[:2]] + [
            np.arange(self._shape[2] // 2 + 1.0)
        ]
        waves: Any = sum(
            2 * np.pi * np.multiply.outer(row, n)
            for row, n in zip(inverse.T, np.ix_(*whole), strict=True)
        )
        along = waves
        if len(box.open):
            along = np.tensordot(np.linalg.pinv(box.periodic) @ box.periodic, waves, 1)
        across = waves - along
        u, v, w = np.ix_(*map(_unsmearing, whole, self._shape))
        scale = COULOMB * abs(np.linalg.det(inverse)) * u * v * w

        def kernel(p: np.ndarray, o: np.ndarray) -> np.ndarray:
            return scale * np.exp(-(WIDTH**2) * (p + o)) * green(p, o, len(box.periodic), box.reach)

        p, o = np.square(along).sum(0), np.square(across).sum(0)
        self._kernel = kernel(p, o)
        # Strain changes the volume and the wave vectors. These are the kernel's slopes by it.
        if len(box.open):
            up, down = 1 + _NUDGE, 1 - _NUDGE
            by_p = (kernel(p * up, o) - kernel(p * down, o)) / (2 * _NUDGE * p + 1e-300)
            by_o = (kernel(p, o * up) - kernel(p, o * down)) / (2 * _NUDGE * o + 1e-300)
        else:
            by_p = by_o = -self._kernel * (WIDTH**2 + 1 / (p + 1e-300))
        self._by_strain = np.empty((6, *p.shape))
        for out, (a, b) in zip(self._by_strain, _VOIGT, strict=True):
            out[:] = -2 * by_o * waves[a] * waves[b] - (a == b) * self._kernel
            if len(box.open):
                out -= 2 * (by_p - by_o) * along[a] * along[b]

    def potentials(
        self,
        positions: np.ndarray,
        charges: np.ndarray,
        rows: slice,
        table: np.ndarray,
        shares_virial: bool,
    ) -> np.ndarray:
        """Of the atoms in `rows`. The table gets their forces, and their virials: each one's own
        if it `shares_virial`, which takes six more transforms, or else all alike."""
        places, size = positions @ self._to_points, self._shape[2]
        density = np.zeros((*self._shape[:2], size + ORDER))
        spread(places, charges, density)
        density[..., :ORDER] += density[..., size:]
        waves = fft.rfftn(density[..., :size])

        def at_atoms(kernel: np.ndarray) -> np.ndarray:
            density[..., :size] = fft.irfftn(kernel * waves, self._shape, norm="forward")
            density[..., size:] = density[..., :ORDER]
            return gather(places[rows], density)

        found, own = at_atoms(self._kernel), charges[rows, None]
        table[:, FORCES] -= own * np.einsum("ia,ba->ib", found[:, 1:], self._to_points)
        if shares_virial:
            virials = own / 2 * np.stack([at_atoms(each)[:, 0] for each in self._by_strain], 1)
        else:
            power = waves.real**2 + waves.imag**2
            power[..., 0] /= 2  # All other waves stand for their opposites too.
            virials = np.einsum("vijk,ijk->v", self._by_strain, power) / len(charges)
        table[:, VIRIAL] += virials[..., _FROM_VOIGT]
        return found[:, 0]


def _unsmearing(whole: np.ndarray, size: int) -> np.ndarray:
    """It undoes the splines. The shortest wave has no one direction, and is left out."""
    phases = np.exp(2j * np.pi * np.multiply.outer(whole, np.arange(ORDER)) / size)
    return (2 * np.abs(whole) < size) / np.abs(phases @ _AT_POINTS) ** 2
