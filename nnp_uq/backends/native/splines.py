"""`model.network.Radial` as splines, for the pairs of elements and the lengths that occur."""

import math

import numpy as np

from nnp_uq.backends.jit import allocating, inlined, kernel
from nnp_uq.backends.native.algebra import add_outer, multiply, silu
from nnp_uq.backends.native.lanes import LANES, add, filled, load, store
from nnp_uq.backends.native.layout import QUAD, RadialNet, Splines

# A coefficient is f − δ²f / 6 + δ⁴f / 36 of the values around its knot, and needs no others.
_STENCIL = (1 / 36, -5 / 18, 3 / 2, -5 / 18, 1 / 36)
# Learning moves each edge by less than this, in Å.
LEEWAY = 0.02
# What is kept of each knot: both layers' outputs and slopes.
_INNER, _INNER_GAIN, _VALUE, _VALUE_GAIN, _VALUE_BAR = range(5)


@allocating
def workspace(splines: Splines, net: RadialNet) -> tuple[np.ndarray, np.ndarray]:
    width = net.mix.shape[0]
    return np.empty((5, len(splines.basis), width), np.float32), np.empty((QUAD, width), np.float32)


@kernel
def fill(splines: Splines, net: RadialNet, knots: np.ndarray, quad: np.ndarray) -> None:
    """Compute what the latest structure needs of the table, unless that is there."""
    bonds, quads = splines.bonds, splines.table.shape[1] // QUAD
    for bond in range(bonds.known[0]):
        turned = bonds.rows[bonds.elements[bond, 1], bonds.elements[bond, 0]]
        least = min(bonds.reach[bond, 0], bonds.reach[turned, 0])
        most = max(bonds.reach[bond, 1], bonds.reach[turned, 1])
        if least > most:
            continue
        low = min(int(max(math.sqrt(least) - LEEWAY, 0) / splines.spacing) // QUAD, quads - 1)
        high = min(int((math.sqrt(most) + LEEWAY) / splines.spacing + 3) // QUAD + 1, quads)
        if bonds.filled[bond, 0] <= low and high <= bonds.filled[bond, 1]:
            continue
        low, high = min(low, bonds.filled[bond, 0]), max(high, bonds.filled[bond, 1])
        bonds.filled[bond, 0], bonds.filled[bond, 1] = low, high
        _sample(splines, net, bond, knots)
        for first in range(QUAD * low, QUAD * high, QUAD):
            _coefficients(knots, first, quad)
            multiply(splines.table[bond, first:], quad, net.maps, False)
            if len(splines.table_bar):
                for knot in range(first, first + QUAD):
                    for lane in range(0, splines.table.shape[2], LANES):
                        store(splines.table_bar, (bond, knot, lane), 0)


@kernel
def fill_backward(
    splines: Splines, net: RadialNet, bar: RadialNet, knots: np.ndarray, quad: np.ndarray
) -> None:
    bonds, lanes = splines.bonds, range(0, len(net.mix), LANES)
    for bond in range(bonds.known[0]):
        low, high = QUAD * bonds.filled[bond, 0], QUAD * bonds.filled[bond, 1]
        _sample(splines, net, bond, knots)
        for knot in range(low, high + QUAD):
            for lane in lanes:
                store(knots, (_VALUE_BAR, knot, lane), 0)
        for first in range(low, high, QUAD):
            _coefficients(knots, first, quad)
            add_outer(bar.maps, quad, splines.table_bar[bond, first:])
            multiply(quad, splines.table_bar[bond, first:], net.maps_t, False)
            for row in range(QUAD):
                for shift, factor in enumerate(_STENCIL):
                    for lane in lanes:
                        at = (_VALUE_BAR, first + row + shift, lane)
                        add(knots, at, factor * load(quad, (row, lane)))
        for first in range(low, high + QUAD, QUAD):
            _sample_backward(splines, net, bar, bond, knots[:, first:], first, quad)


@kernel
def _sample(splines: Splines, net: RadialNet, bond: int, knots: np.ndarray) -> None:
    centre, neighbour = splines.bonds.elements[bond]
    low, high = splines.bonds.filled[bond]
    for first in range(QUAD * low, QUAD * (high + 1), QUAD):
        inner, values = knots[_INNER, first:], knots[_VALUE, first:]
        multiply(inner, splines.basis[first:], net.expand, False)
        for row in range(QUAD):
            for lane in range(0, len(net.mix), LANES):
                shift = load(net.centre, (centre, lane)) + load(net.neighbour, (neighbour, lane))
                value, gain = silu(load(inner, (row, lane)) + shift)
                store(inner, (row, lane), value)
                store(knots, (_INNER_GAIN, first + row, lane), gain)
        multiply(values, inner, net.mix, False)
        for row in range(QUAD):
            for lane in range(0, len(net.mix), LANES):
                value, gain = silu(load(values, (row, lane)))
                store(values, (row, lane), value * splines.envelope[first + row])
                store(knots, (_VALUE_GAIN, first + row, lane), gain * splines.envelope[first + row])


@inlined
def _sample_backward(
    splines: Splines,
    net: RadialNet,
    bar: RadialNet,
    bond: int,
    knots: np.ndarray,
    first: int,
    inner_bar: np.ndarray,
) -> None:
    (centre, neighbour), drive_bar = splines.bonds.elements[bond], knots[_VALUE_BAR]
    for row in range(QUAD):
        for lane in range(0, len(net.mix), LANES):
            gain = load(knots, (_VALUE_GAIN, row, lane))
            store(drive_bar, (row, lane), gain * load(drive_bar, (row, lane)))
    add_outer(bar.mix, knots[_INNER], drive_bar)
    multiply(inner_bar, drive_bar, net.mix_t, False)
    for row in range(QUAD):
        for lane in range(0, len(net.mix), LANES):
            shift_bar = load(inner_bar, (row, lane)) * load(knots, (_INNER_GAIN, row, lane))
            store(inner_bar, (row, lane), shift_bar)
            add(bar.centre, (centre, lane), shift_bar)
            add(bar.neighbour, (neighbour, lane), shift_bar)
    add_outer(bar.expand, splines.basis[first:], inner_bar)


@inlined
def _coefficients(knots: np.ndarray, first: int, out: np.ndarray) -> None:
    for row in range(QUAD):
        for lane in range(0, out.shape[1], LANES):
            coefficient = filled(0)
            for shift, factor in enumerate(_STENCIL):
                coefficient += factor * load(knots, (_VALUE, first + row + shift, lane))
            store(out, (row, lane), coefficient)
