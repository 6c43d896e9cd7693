"""`model.layers.ManyBody` for a quad, and its gradient. Lanes run over channels."""

import math

import numpy as np

from nnp_uq.backends.jit import inlined, kernel
from nnp_uq.backends.native.algebra import components, multiply
from nnp_uq.backends.native.gaunt import gaunt
from nnp_uq.backends.native.lanes import LANES, add, filled, load, store, total
from nnp_uq.backends.native.layout import QUAD, Dense, Scratch, Tape


@inlined
def _parts(blocks: np.ndarray) -> tuple[np.ndarray, ...]:
    c = blocks.shape[2] // 5
    density, pairs, left = blocks[:, :, :c], blocks[:, :, c : 2 * c], blocks[:, :, 2 * c : 3 * c]
    return density, pairs, left, blocks[:, :, 3 * c : 4 * c], blocks[:, :, 4 * c :]


@kernel
def products(dense: Dense, tape: Tape, scratch: Scratch) -> None:
    """From the summed messages to the invariants."""
    sums, invariants = scratch.edge_sums, scratch.invariants
    density, pairs, left, right, third = _parts(tape.blocks)
    _, size, width = density.shape
    for atom in range(QUAD):
        squares = filled(0)
        for group in range(width // LANES):
            for m in range(size):
                squares += load(sums, (atom, group, m, 0)) * load(sums, (atom, group, m, 0))
        tape.norms[atom] = norm = 1 / math.sqrt(1 + total(squares) / dense.values)
        for lane in range(0, width, LANES):
            for m in range(size):
                store(density, (atom, m, lane), norm * load(sums, (atom, lane // LANES, m, 0)))

    for degree in range(dense.degree + 1):
        for m in components(degree):
            multiply(tape.blocks[:, m, 2 * width :], density[:, m], dense.factors[degree], False)
    gaunt(dense.degree, tape.blocks, tape.blocks, False)

    for atom in range(QUAD):
        for lane in range(0, width, LANES):
            store(invariants, (atom, lane), load(density, (atom, 0, lane)))
            for degree in range(dense.degree + 1):
                two = three = filled(0)
                for m in components(degree):
                    two += load(left, (atom, m, lane)) * load(right, (atom, m, lane))
                    three += load(pairs, (atom, m, lane)) * load(third, (atom, m, lane))
                column, scale = (1 + degree) * width + lane, 1 / math.sqrt(2 * degree + 1)
                store(invariants, (atom, column), scale * two)
                store(invariants, (atom, column + (dense.degree + 1) * width), scale * three)


@kernel
def products_backward(dense: Dense, tape: Tape, scratch: Scratch, sums_bar: np.ndarray) -> None:
    """From the gradients of the invariants, and those of the tensors' density and pairs."""
    density, pairs, left, right, third = _parts(tape.blocks)
    blocks_bar, invariants_bar = scratch.blocks_bar, scratch.invariants
    density_bar, pairs_bar, left_bar, right_bar, third_bar = _parts(blocks_bar)
    _, size, width = density.shape
    for atom in range(QUAD):
        for lane in range(0, width, LANES):
            for degree in range(dense.degree + 1):
                column, scale = (1 + degree) * width + lane, 1 / math.sqrt(2 * degree + 1)
                two = scale * load(invariants_bar, (atom, column))
                three = scale * load(invariants_bar, (atom, column + (dense.degree + 1) * width))
                for m in components(degree):
                    at = (atom, m, lane)
                    if not 0 < degree <= dense.outgoing:
                        store(density_bar, at, 0)
                        store(pairs_bar, at, 0)
                    store(left_bar, at, two * load(right, at))
                    store(right_bar, at, two * load(left, at))
                    store(third_bar, at, three * load(pairs, at))
                    add(pairs_bar, at, three * load(third, at))
            store(density_bar, (atom, 0, lane), load(invariants_bar, (atom, lane)))

    gaunt(dense.degree, tape.blocks, blocks_bar, True)
    for degree in range(dense.degree + 1):
        for m in components(degree):
            factors_bar = blocks_bar[:, m, 2 * width :]
            multiply(density_bar[:, m], factors_bar, dense.factors_t[degree], True)

    for atom in range(QUAD):
        overlap = filled(0)
        for lane in range(0, width, LANES):
            for m in range(size):
                overlap += load(density, (atom, m, lane)) * load(density_bar, (atom, m, lane))
        along = total(overlap) / dense.values
        for lane in range(0, width, LANES):
            for m in range(size):
                across = load(density_bar, (atom, m, lane)) - along * load(density, (atom, m, lane))
                store(sums_bar, (atom, lane // LANES, m, 0), tape.norms[atom] * across)
