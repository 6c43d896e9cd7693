"""The rest of `model.layers.Layer` for a quad, the readout, and their gradients."""

import numpy as np

from nnp_uq.backends.jit import kernel
from nnp_uq.backends.native.algebra import add_outer, components, multiply, sigmoid, silu
from nnp_uq.backends.native.lanes import LANES, add, filled, load, store, total
from nnp_uq.backends.native.layout import QUAD, Dense, Ends, Scratch, Tape
from nnp_uq.backends.native.tiles import rows


@kernel
def update_state(dense: Dense, tape: Tape, scratch: Scratch, state: np.ndarray) -> None:
    update, is_first = scratch.update, len(dense.recall) == 0
    multiply(update, scratch.invariants, dense.mix, False)
    multiply(update, state, dense.recall, True)
    for atom in range(QUAD):
        for lane in range(0, state.shape[1], LANES):
            value, gain = silu(load(update, (atom, lane)))
            store(update, (atom, lane), value)
            store(tape.gains, (atom, lane), gain)
            store(state, (atom, lane), value if is_first else value + load(state, (atom, lane)))


@kernel
def update_state_backward(
    dense: Dense, tape: Tape, scratch: Scratch, state_bar: np.ndarray
) -> None:
    """`scratch.update` holds the update's gradient through all but the state."""
    drive_bar = scratch.update
    for atom in range(QUAD):
        for lane in range(0, state_bar.shape[1], LANES):
            update_bar = load(drive_bar, (atom, lane)) + load(state_bar, (atom, lane))
            store(drive_bar, (atom, lane), update_bar * load(tape.gains, (atom, lane)))
    multiply(state_bar, drive_bar, dense.recall_t, True)
    multiply(scratch.invariants, drive_bar, dense.mix_t, False)


@kernel
def prepare(dense: Dense, tape: Tape, scratch: Scratch, old: np.ndarray, new: np.ndarray) -> None:
    """The features to send in the next layer, after those sent in this one."""
    tensors, gates, width = scratch.tensors, tape.gates, new.shape[1] * LANES
    multiply(gates, scratch.update, dense.send, False)
    for degree in range(1, dense.outgoing + 1):
        for m in components(degree):
            multiply(tensors[:, m], tape.blocks[:, m], dense.outputs[degree - 1], False)
    for atom in range(QUAD):
        for group, lane in enumerate(range(0, width, LANES)):
            features = rows(new, (atom, group, 0, 0))
            features[0] = load(old, (atom, group, 0, 0)) + load(gates, (atom, lane))
            for degree in range(1, dense.outgoing + 1):
                gate = sigmoid(load(gates, (atom, degree * width + lane)))
                store(gates, (atom, degree * width + lane), gate)
                for m in components(degree):
                    features[m] = 2 * gate * load(tensors, (atom, m, lane))


@kernel
def prepare_backward(
    dense: Dense, tape: Tape, scratch: Scratch, new: np.ndarray, scalars_bar: np.ndarray
) -> None:
    """From the messages' gradient. The scalars also pass on to later layers, in `scalars_bar`."""
    tensors_bar, gates_bar, width = scratch.tensors, scratch.gates_bar, new.shape[1] * LANES
    for atom in range(QUAD):
        for group, lane in enumerate(range(0, width, LANES)):
            at = (atom, group, 0, 0)
            features, features_bar = rows(new, at), rows(scratch.edge_sums, at)
            add(scalars_bar, (atom, lane), features_bar[0])
            store(gates_bar, (atom, lane), load(scalars_bar, (atom, lane)))
            for degree in range(1, dense.outgoing + 1):
                gate, overlap = load(tape.gates, (atom, degree * width + lane)), filled(0)
                for m in components(degree):
                    overlap += features_bar[m] * features[m]
                    store(tensors_bar, (atom, m, lane), 2 * gate * features_bar[m])
                store(gates_bar, (atom, degree * width + lane), overlap * (1 - gate))
    multiply(scratch.update, gates_bar, dense.send_t, False)
    for degree in range(1, dense.outgoing + 1):
        for m in components(degree):
            sources_bar = scratch.blocks_bar[:, m]
            multiply(sources_bar, tensors_bar[:, m], dense.outputs_t[degree - 1], False)


@kernel
def read_out(
    ends: Ends,
    bar: Ends,
    scratch: Scratch,
    seeds: np.ndarray,
    state: np.ndarray,
    energies: np.ndarray,
    learns: bool,
) -> None:
    """Add the learned energies, and replace the state by its gradient."""
    refined = scratch.update
    multiply(refined, state, ends.refine, False)
    for atom in range(QUAD):
        energy = filled(0)
        for lane in range(0, state.shape[1], LANES):
            value, gain = silu(load(refined, (atom, lane)))
            last = seeds[atom] * (value + load(state, (atom, lane)))
            energy += load(ends.readout, (lane,)) * last
            store(refined, (atom, lane), seeds[atom] * load(ends.readout, (lane,)) * gain)
            if learns:
                add(bar.readout, (lane,), last)
        energies[atom] += total(energy)
    if learns:
        add_outer(bar.refine, state, refined)
    multiply(state, refined, ends.refine_t, False)
    for atom in range(QUAD):
        for lane in range(0, state.shape[1], LANES):
            add(state, (atom, lane), seeds[atom] * load(ends.readout, (lane,)))
            store(refined, (atom, lane), 0)  # The last update feeds the state alone.


@kernel
def weights_backward(bar: Dense, tape: Tape, scratch: Scratch) -> None:
    """Add to the gradient of a layer's matrices, once the quad has gone back through it."""
    width = scratch.tensors.shape[2]
    add_outer(bar.mix, tape.invariants, scratch.update)
    add_outer(bar.recall, tape.earlier, scratch.update)
    add_outer(bar.send, tape.update, scratch.gates_bar)
    for degree in range(bar.degree + 1):
        for m in components(degree):
            add_outer(bar.factors[degree], tape.blocks[:, m], scratch.blocks_bar[:, m, 2 * width :])
            if 0 < degree <= bar.outgoing:
                add_outer(bar.outputs[degree - 1], tape.blocks[:, m], scratch.tensors[:, m])
