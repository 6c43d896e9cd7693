"""The sweeps that make a step. Each takes a span of atoms, and writes to their rows alone.

The weights' gradients are the exception, so learning takes one thread.
"""

from typing import Any

import numpy as np
from numba.typed import List

from nnp_uq.backends.inference import ENERGY
from nnp_uq.backends.jit import allocating, entry, inlined, kernel
from nnp_uq.backends.native import splines
from nnp_uq.backends.native.algebra import copy_quad
from nnp_uq.backends.native.evidence import find_laws, find_leverages
from nnp_uq.backends.native.lanes import LANES, load, store
from nnp_uq.backends.native.layout import (
    QUAD,
    TILE_ROWS,
    Links,
    Scratch,
    Span,
    Stage,
    Tape,
    Wanted,
)
from nnp_uq.backends.native.links import gather_forces
from nnp_uq.backends.native.messages import (
    embed_backward,
    receive,
    receive_backward,
    send_backward,
)
from nnp_uq.backends.native.products import products, products_backward
from nnp_uq.backends.native.updates import (
    prepare,
    prepare_backward,
    read_out,
    update_state,
    update_state_backward,
    weights_backward,
)
from nnp_uq.backends.native.walls import core_energies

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
def tabulate_backward(stages: Stages) -> None:
    stage = stages[0]
    knots, quad = splines.workspace(stage.splines, stage.net)
    splines.fill_backward(stage.splines, stage.net, stage.net_bar, knots, quad)


def phases_of(layers: int) -> range:
    """The splines; each layer forward; all but the first backward; the forces; the laws."""
    return range(2 * layers + 2)


@entry
def run(
    span: Span, links: Links, stages: Stages, phases: Span, wants: tuple[bool, bool, bool]
) -> None:
    """A phase needs those before it to be done for all atoms, so threads take one at a time."""
    layers, wanted = len(stages), Wanted(*wants)
    for phase in range(*phases):
        if 0 < phase <= layers:  # The last layer also turns round, as far as its messages.
            stage, later = stages[phase - 1], stages[min(phase, layers - 1)]
            scratch, tape = _workspace(stage)
            _forward(span, links, stage, later.sent, scratch, tape, wanted)
        elif layers < phase < 2 * layers:  # A layer's messages, and the one before up to its own.
            stage, earlier = stages[2 * layers - phase], stages[2 * layers - phase - 1]
            _backward(span, links, stage, earlier, _workspace(earlier)[0], wanted)
        else:
            _without_layers(span, links, stages[0], phase, phase == 2 * layers)


@allocating
def _without_layers(span: Span, links: Links, stage: Stage, phase: int, is_sum: bool) -> None:
    if phase == 0:
        knots, quad = splines.workspace(stage.splines, stage.net)
        splines.fill(stage.splines, stage.net, knots, quad)
    elif is_sum:
        gather_forces(span, links, stage.shared.table)
    else:
        spare = np.empty(LANES, np.float32)
        find_laws(span, links, stage.evidence, stage.core, stage.shared, spare)


@allocating
def _aligned(rows: int, columns: int) -> np.ndarray:
    """To a cache line, which Numba's arrays are not. Lanes across two lines take twice as long."""
    floats = np.empty(rows * columns + LANES, np.float32)
    skipped = -(np.int64(floats.ctypes.data) // 4) % LANES
    return floats[skipped : skipped + rows * columns].reshape(rows, columns)


@allocating
def _workspace(stage: Stage) -> tuple[Scratch, Tape]:
    _, groups, size, _ = stage.sums_bar.shape
    width, hidden, gates = groups * LANES, stage.shared.state.shape[1], stage.dense.send.shape[1]
    scratch = Scratch(
        _aligned(TILE_ROWS, LANES),
        _aligned(QUAD, len(stage.dense.mix)),
        _aligned(QUAD * size, 5 * width).reshape(QUAD, size, 5 * width),
        _aligned(QUAD, hidden),
        _aligned(QUAD, gates),
        _aligned(QUAD * size, width).reshape(QUAD, size, width),
        _aligned(QUAD * groups, 16 * LANES).reshape(QUAD, groups, 16, LANES),
        _aligned(QUAD, stage.shared.features.shape[1] + LANES),
    )
    tape = Tape(
        _aligned(QUAD * size, 5 * width).reshape(QUAD, size, 5 * width),
        np.empty(QUAD, np.float32),
        _aligned(QUAD, hidden),
        _aligned(QUAD, gates),
        _aligned(QUAD, len(stage.dense.mix)),
        _aligned(QUAD, hidden),
        _aligned(QUAD, hidden),
    )
    return scratch, tape


@kernel
def _forward(
    span: Span,
    links: Links,
    stage: Stage,
    next_sent: np.ndarray,
    scratch: Scratch,
    passing_tape: Tape,
    wanted: Wanted,
) -> None:
    dense, shared, tile = stage.dense, stage.shared, scratch.tile
    is_first, is_last = len(dense.recall) == 0, len(dense.send) == 0
    nearest, energies = shared.features.shape[1] - shared.state.shape[1], shared.table[:, ENERGY]
    for start in range(span[0], span[1], QUAD):
        quad = slice(start, start + QUAD)
        tape = passing_tape if is_last else _rows(stage.tape, quad)
        state, features = shared.state[quad], shared.features[quad]
        if is_first and wanted.forces:
            core_energies(links, start, stage.core, tile, energies)
        receive(links, start, stage.edges, stage.splines, stage.sent, tile, scratch.edge_sums)
        products(dense, tape, scratch)
        if wanted.weights_bar:
            copy_quad(tape.invariants, scratch.invariants)
            copy_quad(tape.earlier, state)
        update_state(dense, tape, scratch, state)
        if wanted.weights_bar:
            copy_quad(tape.update, scratch.update)
        if is_first and wanted.evidence:
            copy_quad(features[:, :nearest], scratch.invariants)
        if not is_last:
            prepare(dense, tape, scratch, stage.sent[quad], next_sent[quad])
            continue
        if wanted.evidence:
            copy_quad(features[:, nearest:], scratch.update)
            numbers, leverages = links.numbers[quad], shared.leverages[quad]
            find_leverages(stage.evidence, numbers, features, scratch.spare, leverages)
        seeds, learns = shared.seeds[quad], wanted.weights_bar
        read_out(stage.ends, stage.ends_bar, scratch, seeds, state, energies[quad], learns)
        for atom in range(start, start + QUAD):
            for lane in range(0, shared.scalars_bar.shape[1], LANES):
                store(shared.scalars_bar, (atom, lane), 0)
        _layer_backward(links, start, stage, tape, scratch, wanted)


@kernel
def _backward(
    span: Span, links: Links, stage: Stage, earlier: Stage, scratch: Scratch, wanted: Wanted
) -> None:
    sent, tile, sent_bar = stage.sent, scratch.tile, scratch.edge_sums
    for start in range(span[0], span[1], QUAD):
        quad = slice(start, start + QUAD)
        send_backward(
            links, start, stage.edges, stage.splines, sent, stage.sums_bar, tile, sent_bar, wanted
        )
        tape = _rows(earlier.tape, quad)
        prepare_backward(earlier.dense, tape, scratch, sent[quad], stage.shared.scalars_bar[quad])
        _layer_backward(links, start, earlier, tape, scratch, wanted)


@inlined
def _layer_backward(
    links: Links, start: int, stage: Stage, tape: Tape, scratch: Scratch, wanted: Wanted
) -> None:
    """To the summed messages or, in the first layer, to the end."""
    quad, is_first = slice(start, start + QUAD), len(stage.dense.recall) == 0
    sums_bar = scratch.edge_sums if is_first else stage.sums_bar[quad]
    update_state_backward(stage.dense, tape, scratch, stage.shared.state[quad])
    products_backward(stage.dense, tape, scratch, sums_bar)
    if wanted.weights_bar:
        weights_backward(stage.dense_bar, tape, scratch)
    if not is_first:
        return
    excess, bar, tile = stage.shared.excess, stage.ends_bar, scratch.tile
    receive_backward(
        links, start, stage.edges, stage.splines, stage.sent, excess, bar, tile, sums_bar, wanted
    )
    for atom in range(start, start + QUAD * wanted.weights_bar):
        for lane in range(0, bar.embedding.shape[1], LANES):
            scalars_bar = load(stage.shared.scalars_bar, (atom, lane))
            embed_backward(bar, links.numbers[atom], lane, excess[atom], scalars_bar)


@inlined
def _rows(tape: Tape, quad: slice) -> Tape:
    kept = tape.invariants[quad], tape.earlier[quad], tape.update[quad]
    return Tape(tape.blocks[quad], tape.norms[quad], tape.gains[quad], tape.gates[quad], *kept)
