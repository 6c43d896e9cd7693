"""The arithmetic that the kernels share. Dense work is done on quads: four atoms at a time."""

import numpy as np

from nnp_uq.backends.native.jit import inlined, kernel
from nnp_uq.backends.native.lanes import (
    LANES,
    Lanes,
    clip,
    filled,
    floor,
    load,
    spread,
    store,
    two_to_the,
)
from nnp_uq.backends.native.layout import Sparse


@inlined
def exp(x: Lanes) -> Lanes:
    """2ⁿ times a Taylor series of the remainder. ln 2 is split, so that n ln 2 is exact."""
    x = clip(x, -60, 60)
    n = floor(x * 1.4426950408889634 + 0.5)
    r = x - n * 0.693359375 + n * 2.1219444005469057e-4
    tail = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    return two_to_the(n) * (1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * tail))))


@inlined
def sigmoid(x: Lanes) -> Lanes:
    return 1 / (1 + exp(0 - x))


@inlined
def silu(x: Lanes) -> tuple[Lanes, Lanes]:
    """Its value and its slope."""
    gate = sigmoid(x)
    return x * gate, gate * (1 + x * (1 - gate))


@inlined
def multiply(out: np.ndarray, quad: np.ndarray, matrix: np.ndarray, kept: bool) -> None:
    """out = quad @ matrix, on top of what `out` holds if that is `kept`."""
    for column in range(0, matrix.shape[1], LANES):
        a = b = c = d = filled(0)
        if kept:
            a, b = load(out, (0, column)), load(out, (1, column))
            c, d = load(out, (2, column)), load(out, (3, column))
        for row in range(matrix.shape[0]):
            weights = load(matrix, (row, column))
            a += weights * spread(quad, (0, row))
            b += weights * spread(quad, (1, row))
            c += weights * spread(quad, (2, row))
            d += weights * spread(quad, (3, row))
        store(out, (0, column), a)
        store(out, (1, column), b)
        store(out, (2, column), c)
        store(out, (3, column), d)


@kernel
def gaunt(out: np.ndarray, left: np.ndarray, right: np.ndarray, terms: Sparse) -> None:
    """Add the product of two functions on the sphere. All three are (quad, M, C)."""
    for lane in range(0, out.shape[2], LANES):
        for m in range(out.shape[1]):
            a, b = load(out, (0, m, lane)), load(out, (1, m, lane))
            c, d = load(out, (2, m, lane)), load(out, (3, m, lane))
            for term in range(terms.starts[m], terms.starts[m + 1]):
                i, j, factor = terms.left[term], terms.right[term], spread(terms.factors, (term,))
                a += factor * load(left, (0, i, lane)) * load(right, (0, j, lane))
                b += factor * load(left, (1, i, lane)) * load(right, (1, j, lane))
                c += factor * load(left, (2, i, lane)) * load(right, (2, j, lane))
                d += factor * load(left, (3, i, lane)) * load(right, (3, j, lane))
            store(out, (0, m, lane), a)
            store(out, (1, m, lane), b)
            store(out, (2, m, lane), c)
            store(out, (3, m, lane), d)


@inlined
def components(degree: int) -> range:
    """Where the 2l + 1 components of one degree lie."""
    return range(degree * degree, (degree + 1) * (degree + 1))
