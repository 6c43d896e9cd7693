"""The Fourier transform of 1/r, cut off across the directions that are not periodic.

With enough vacuum, a cluster, a wire or a slab then sees none of its images there (Rozzi et al.,
2006). A cell has a uniform background instead.
"""

import numpy as np
from scipy.special import j0, j1, k0, k1

_TINY = 1e-12  # Å⁻²


def green(along: np.ndarray, across: np.ndarray, periodic_axes: int, reach: float) -> np.ndarray:
    """Of the squared wave vectors' periodic and open parts."""
    is_zero, is_flat = along + across < _TINY, along < _TINY
    squared = np.where(is_zero, 1, along + across)
    if periodic_axes == 3:
        return np.where(is_zero, 0, 4 * np.pi / squared)
    p, o = np.sqrt(np.where(is_flat, 1, along)) * reach, np.sqrt(across) * reach
    if periodic_axes == 2:
        ripple = np.where(is_flat, -o, o / p) * np.sin(o) - np.cos(o)
        cut, at_zero = 1 + np.where(is_flat, 1, np.exp(-p)) * ripple, -2.0
    elif periodic_axes == 1:
        of_line = 1 - j0(o) - o * np.log(reach) * j1(o)
        cut = np.where(is_flat, of_line, 1 + o * j1(o) * k0(p) - p * j0(o) * k1(p))
        at_zero = 1 - 2 * np.log(reach)
    else:
        cut, at_zero = 1 - np.cos(o), 2.0
    return np.where(is_zero, at_zero * np.pi * reach**2, 4 * np.pi * cut / squared)
