"""The arithmetic that the kernels share. Dense work is done on quads: four atoms at a time."""

import numpy as np
from llvmlite import binding

from nnp_uq.backends.jit import inlined, kernel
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
from nnp_uq.backends.native.layout import QUAD

Sums = tuple[Lanes, Lanes, Lanes, Lanes]  # of a quad
_HAS_REGISTERS_FOR_TWO = bool(binding.get_host_cpu_features().get("avx512f"))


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


@kernel
def multiply(out: np.ndarray, quad: np.ndarray, matrix: np.ndarray, kept: bool) -> None:
    """out = quad @ matrix, on top of what `out` holds if that is `kept`."""
    paired = matrix.shape[1] // (2 * LANES) * 2 * LANES if _HAS_REGISTERS_FOR_TWO else 0
    for column in range(0, paired, 2 * LANES):
        sums, next_sums = _held(out, column, kept), _held(out, column + LANES, kept)
        for row in range(matrix.shape[0]):
            sums = _with_row(sums, quad, row, load(matrix, (row, column)))
            next_sums = _with_row(next_sums, quad, row, load(matrix, (row, column + LANES)))
        _put(out, column, sums)
        _put(out, column + LANES, next_sums)
    for column in range(paired, matrix.shape[1], LANES):
        sums = _held(out, column, kept)
        for row in range(matrix.shape[0]):
            sums = _with_row(sums, quad, row, load(matrix, (row, column)))
        _put(out, column, sums)


@inlined
def _held(out: np.ndarray, column: int, kept: bool) -> Sums:
    if not kept:
        return filled(0), filled(0), filled(0), filled(0)
    a, b = load(out, (0, column)), load(out, (1, column))
    return a, b, load(out, (2, column)), load(out, (3, column))


@inlined
def _with_row(sums: Sums, quad: np.ndarray, row: int, weights: Lanes) -> Sums:
    return (
        sums[0] + weights * spread(quad, (0, row)),
        sums[1] + weights * spread(quad, (1, row)),
        sums[2] + weights * spread(quad, (2, row)),
        sums[3] + weights * spread(quad, (3, row)),
    )


@inlined
def _put(out: np.ndarray, column: int, sums: Sums) -> None:
    store(out, (0, column), sums[0])
    store(out, (1, column), sums[1])
    store(out, (2, column), sums[2])
    store(out, (3, column), sums[3])


@kernel
def add_outer(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """matrix += leftᵀ @ right, of two quads."""
    for column in range(0, matrix.shape[1], LANES):
        a, b = load(right, (0, column)), load(right, (1, column))
        c, d = load(right, (2, column)), load(right, (3, column))
        for row in range(matrix.shape[0]):
            lanes = load(matrix, (row, column)) + a * spread(left, (0, row))
            lanes += b * spread(left, (1, row))
            lanes += c * spread(left, (2, row))
            store(matrix, (row, column), lanes + d * spread(left, (3, row)))


@inlined
def copy_quad(target: np.ndarray, source: np.ndarray) -> None:
    for atom in range(QUAD):
        for lane in range(0, target.shape[1], LANES):
            store(target, (atom, lane), load(source, (atom, lane)))


@inlined
def components(degree: int) -> range:
    """Where the 2l + 1 components of one degree lie."""
    return range(degree * degree, (degree + 1) * (degree + 1))
