"""The sweeps that make a step. Each takes a span of atoms, and writes to their rows alone."""

from typing import Any

import numpy as np
from numba.typed import List

from nnp_uq.backends.inference import ENERGY, FORCES, VIRIAL
from nnp_uq.backends.native.evidence import find_law, find_leverages
from nnp_uq.backends.native.geometry import measure, measure_backward
from nnp_uq.backends.native.jit import allocating, entry, inlined, kernel
from nnp_uq.backends.native.lanes import LANES, load, store
from nnp_uq.backends.native.layout import (
    QUAD,
    Bonds,
    Links,
    Scratch,
    Span,
    Stage,
    Tape,
)
from nnp_uq.backends.native.messages import receive, send_backward
from nnp_uq.backends.native.products import products, products_backward
from nnp_uq.backends.native.updates import (
    prepare,
    prepare_backward,
    read_out,
    update_state,
    update_state_backward,
)
from nnp_uq.backends.native.walls import core_energy

_FORCES, _VIRIAL = FORCES.start, VIRIAL.start


Stages = Any  # a typed list, which Python hands over without unpacking its many arrays


@entry
def first_stage(stage: Stage) -> Stages:
    stages = List()
    stages.append(stage)
    return stages


@entry
def add_stage(stages: Stages, stage: Stage) -> None:
    stages.append(stage)


@entry
def forward(span: Span, links: Links, stages: Stages, index: int) -> None:
    """One layer. The last one also turns round, and goes back as far as its messages."""
    stage, later = stages[index], stages[min(index + 1, len(stages) - 1)]
    bonds, scratch, tape = _workspace(links, stage)
    _forward(span, links, stage, later.sent, bonds, scratch, tape)


@entry
def backward(span: Span, links: Links, stages: Stages, index: int) -> None:
    """A layer's messages, and then the earlier layer, if any, as far as its own."""
    stage, earlier = stages[index], stages[max(index - 1, 0)]
    bonds, scratch, _ = _workspace(links, earlier)
    _backward(span, links, stage, earlier, bonds, scratch)


@entry
def sum_forces(links: Links, table: np.ndarray) -> None:
    """For all atoms at once, so that the order of the sums does not depend on the threads."""
    table[: len(links.kinds), _FORCES:] = 0
    for atom in range(len(links.kinds)):
        for slot in range(links.starts[atom], links.starts[atom + 1]):
            for axis in range(3):
                slope = links.vectors_bar[slot, axis]
                table[atom, _FORCES + axis] += slope
                table[links.neighbours[slot], _FORCES + axis] -= slope
                for other in range(3):
                    table[atom, _VIRIAL + 3 * other + axis] += links.vectors[slot, other] * slope


@entry
def laws(span: Span, links: Links, stages: Stages) -> None:
    _laws(span, links, stages[0])


@kernel
def _laws(span: Span, links: Links, stage: Stage) -> None:
    for atom in range(*span):
        find_law(links, atom, stage.elements, stage.shared.leverages, stage.shared.table)


@allocating
def _workspace(links: Links, stage: Stage) -> tuple[Bonds, Scratch, Tape]:
    _, groups, size, _ = stage.sums_bar.shape
    width, hidden, gates = groups * LANES, stage.shared.state.shape[1], stage.dense.send.shape[1]
    bonds = Bonds(
        np.empty((links.tiles, 6, LANES), np.float32),
        np.empty((links.tiles, 8, LANES), np.float32),
        np.empty((links.tiles, 16, LANES), np.float32),
        np.empty((links.tiles, 16, LANES), np.float32),
    )
    scratch = Scratch(
        np.empty((QUAD, len(stage.dense.mix)), np.float32),
        np.empty((QUAD, size, 5 * width), np.float32),
        np.empty((QUAD, hidden), np.float32),
        np.empty((QUAD, gates), np.float32),
        np.empty((QUAD, size, width), np.float32),
        np.empty((QUAD, groups, 16, LANES), np.float32),
        np.empty((QUAD, stage.shared.features.shape[1] + LANES), np.float32),
    )
    tape = Tape(
        np.empty((QUAD, size, 5 * width), np.float32),
        np.empty(QUAD, np.float32),
        np.empty((QUAD, hidden), np.float32),
        np.empty((QUAD, gates), np.float32),
    )
    return bonds, scratch, tape


@kernel
def _forward(
    span: Span,
    links: Links,
    stage: Stage,
    next_sent: np.ndarray,
    bonds: Bonds,
    scratch: Scratch,
    passing_tape: Tape,
) -> None:
    radial, dense, shared, readout = stage.radial, stage.dense, stage.shared, stage.readout
    is_first, is_last = len(dense.recall) == 0, len(dense.send) == 0
    nearest = shared.features.shape[1] - shared.state.shape[1]
    for start in range(span[0], span[1], QUAD):
        quad = slice(start, start + QUAD)
        tape = passing_tape if is_last else _rows(stage.tape, quad)
        state, features = shared.state[quad], shared.features[quad]
        for atom in range(start, start + QUAD):
            measure(links, atom, 1.0, radial, bonds)
            receive(links, atom, radial, bonds, stage.sent, scratch.edge_sums[atom - start])
            if is_first:
                shared.table[atom, ENERGY] = core_energy(links, atom, stage.elements, bonds)
        products(dense, tape, scratch)
        update_state(dense, tape, scratch, state)
        if is_first:
            _copy(features[:, :nearest], scratch.invariants)
        if not is_last:
            prepare(dense, tape, scratch, stage.sent[quad], next_sent[quad])
            continue
        _copy(features[:, nearest:], scratch.update)
        find_leverages(readout, links.kinds[quad], features, scratch.spare, shared.leverages[quad])
        read_out(readout, scratch, state, shared.table[quad, ENERGY])
        update_state_backward(dense, tape, scratch, state)
        products_backward(dense, tape, scratch, stage.sums_bar[quad])
        shared.scalars_bar[quad] = 0


@kernel
def _backward(
    span: Span, links: Links, stage: Stage, earlier: Stage, bonds: Bonds, scratch: Scratch
) -> None:
    radial, dense, shared = stage.radial, earlier.dense, stage.shared
    for start in range(span[0], span[1], QUAD):
        quad = slice(start, start + QUAD)
        for atom in range(start, start + QUAD):
            measure(links, atom, -1.0, radial, bonds)
            sent_bar = scratch.edge_sums[atom - start]
            send_backward(links, atom, radial, bonds, stage.sent, stage.sums_bar, sent_bar)
            measure_backward(links, atom, radial, bonds)
        if len(stage.dense.recall) == 0:
            continue
        tape = _rows(earlier.tape, quad)
        prepare_backward(dense, tape, scratch, stage.sent[quad], shared.scalars_bar[quad])
        update_state_backward(dense, tape, scratch, shared.state[quad])
        products_backward(dense, tape, scratch, earlier.sums_bar[quad])


@inlined
def _rows(tape: Tape, quad: slice) -> Tape:
    return Tape(tape.blocks[quad], tape.norms[quad], tape.gains[quad], tape.gates[quad])


@inlined
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    for atom in range(QUAD):
        for lane in range(0, target.shape[1], LANES):
            store(target, (atom, lane), load(source, (atom, lane)))
