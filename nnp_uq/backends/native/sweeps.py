"""The sweeps that make a step. Each takes a span of atoms, and writes to their rows alone."""

import numpy as np

from nnp_uq.backends.inference import ENERGY, FORCES, VIRIAL
from nnp_uq.backends.native.evidence import find_law, find_leverages
from nnp_uq.backends.native.geometry import measure, measure_backward
from nnp_uq.backends.native.jit import allocating, entry, inlined, kernel
from nnp_uq.backends.native.lanes import LANES, load, store
from nnp_uq.backends.native.layout import (
    QUAD,
    Bonds,
    Elements,
    Links,
    Readout,
    Scratch,
    Shared,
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


@entry
def forward(
    span: tuple[int, int],
    links: Links,
    shared: Shared,
    stage: Stage,
    next_sent: np.ndarray,
    readout: Readout,
    elements: Elements,
) -> None:
    """One layer. The last one, whose `next_sent` is empty, turns round as far as its messages."""
    bonds, scratch, tape = _workspace(links, shared, stage)
    _forward(span, links, shared, stage, next_sent, readout, elements, bonds, scratch, tape)


@entry
def backward(
    span: tuple[int, int], links: Links, shared: Shared, stage: Stage, earlier: Stage
) -> None:
    """A layer's messages, and then the earlier layer, if any, as far as its own."""
    bonds, scratch, _ = _workspace(links, shared, earlier)
    _backward(span, links, shared, stage, earlier, bonds, scratch)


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
def find_laws(span: tuple[int, int], links: Links, shared: Shared, elements: Elements) -> None:
    _find_laws(span, links, shared, elements)


@kernel
def _find_laws(span: tuple[int, int], links: Links, shared: Shared, elements: Elements) -> None:
    for atom in range(*span):
        find_law(links, atom, elements, shared.leverages, shared.table)


@allocating
def _workspace(links: Links, shared: Shared, stage: Stage) -> tuple[Bonds, Scratch, Tape]:
    _, size, width = stage.sums_bar.shape
    hidden, gates = shared.state.shape[1], stage.dense.send.shape[1]
    edges = np.zeros((46, links.widest), np.float32)
    bonds = Bonds(edges[:3], edges[3], edges[4], edges[5:13], edges[13:29], edges[29:45], edges[45])
    scratch = Scratch(
        np.empty((QUAD, len(stage.dense.mix)), np.float32),
        np.empty((QUAD, size, 5 * width), np.float32),
        np.empty((QUAD, hidden), np.float32),
        np.empty((QUAD, gates), np.float32),
        np.empty((QUAD, size, width), np.float32),
        np.empty((QUAD, shared.features.shape[1] + LANES), np.float32),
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
    span: tuple[int, int],
    links: Links,
    shared: Shared,
    stage: Stage,
    next_sent: np.ndarray,
    readout: Readout,
    elements: Elements,
    bonds: Bonds,
    scratch: Scratch,
    passing_tape: Tape,
) -> None:
    radial, dense = stage.radial, stage.dense
    is_first, is_last = len(dense.recall) == 0, len(next_sent) == 0
    nearest = shared.features.shape[1] - shared.state.shape[1]
    for start in range(span[0], span[1], QUAD):
        quad = slice(start, start + QUAD)
        tape = passing_tape if is_last else _rows(stage.tape, quad)
        state, features = shared.state[quad], shared.features[quad]
        for atom in range(start, start + QUAD):
            measure(links, atom, 1.0, radial, bonds)
            receive(links, atom, radial, bonds, stage.sent, tape.blocks[atom - start])
            if is_first:
                shared.table[atom, ENERGY] = core_energy(links, atom, elements, bonds)
        products(dense, tape, scratch.invariants)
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
    span: tuple[int, int],
    links: Links,
    shared: Shared,
    stage: Stage,
    earlier: Stage,
    bonds: Bonds,
    scratch: Scratch,
) -> None:
    radial, dense, sent_bar = stage.radial, earlier.dense, scratch.sent_bar
    for start in range(span[0], span[1], QUAD):
        quad = slice(start, start + QUAD)
        _copy(sent_bar[:, 0], shared.scalars_bar[quad])
        for atom in range(start, start + QUAD):
            measure(links, atom, -1.0, radial, bonds)
            own, own_bar = stage.sent[atom], sent_bar[atom - start]
            send_backward(links, atom, radial, bonds, own, own_bar, stage.sums_bar)
            measure_backward(links, atom, radial, bonds)
        if len(stage.dense.recall) == 0:
            continue
        _copy(shared.scalars_bar[quad], sent_bar[:, 0])
        tape = _rows(earlier.tape, quad)
        prepare_backward(dense, tape, scratch, stage.sent[quad], sent_bar)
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
