"""The rest of `model.layers.Layer` for a quad, the readout, and their gradients."""

import numpy as np

from nnp_uq.backends.native.algebra import components, multiply, sigmoid, silu
from nnp_uq.backends.native.jit import kernel
from nnp_uq.backends.native.lanes import LANES, filled, load, store, total
from nnp_uq.backends.native.layout import QUAD, Dense, Readout, Scratch, Tape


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
    width, gates = new.shape[2], tape.gates
    multiply(gates, scratch.update, dense.send, False)
    for degree in range(1, dense.outgoing + 1):
        for m in components(degree):
            multiply(new[:, m], tape.blocks[:, m], dense.outputs[degree - 1], False)
    for atom in range(QUAD):
        for lane in range(0, width, LANES):
            store(new, (atom, 0, lane), load(old, (atom, 0, lane)) + load(gates, (atom, lane)))
            for degree in range(1, dense.outgoing + 1):
                gate = sigmoid(load(gates, (atom, degree * width + lane)))
                store(gates, (atom, degree * width + lane), gate)
                for m in components(degree):
                    store(new, (atom, m, lane), 2 * gate * load(new, (atom, m, lane)))


@kernel
def prepare_backward(
    dense: Dense, tape: Tape, scratch: Scratch, new: np.ndarray, new_bar: np.ndarray
) -> None:
    """The tensors' part of `new_bar` is used up."""
    width, gates_bar = new.shape[2], scratch.gates_bar
    for atom in range(QUAD):
        for lane in range(0, width, LANES):
            store(gates_bar, (atom, lane), load(new_bar, (atom, 0, lane)))
            for degree in range(1, dense.outgoing + 1):
                gate, overlap = load(tape.gates, (atom, degree * width + lane)), filled(0)
                for m in components(degree):
                    bar = load(new_bar, (atom, m, lane))
                    overlap += bar * load(new, (atom, m, lane))
                    store(new_bar, (atom, m, lane), 2 * gate * bar)
                store(gates_bar, (atom, degree * width + lane), overlap * (1 - gate))
    multiply(scratch.update, gates_bar, dense.send_t, False)
    for degree in range(1, dense.outgoing + 1):
        for m in components(degree):
            multiply(scratch.blocks_bar[:, m], new_bar[:, m], dense.outputs_t[degree - 1], False)


@kernel
def read_out(readout: Readout, scratch: Scratch, state: np.ndarray, energies: np.ndarray) -> None:
    """Add the learned energies, and replace the state by its gradient."""
    refined = scratch.update
    multiply(refined, state, readout.refine, False)
    for atom in range(QUAD):
        energy = filled(0)
        for lane in range(0, state.shape[1], LANES):
            value, gain = silu(load(refined, (atom, lane)))
            weights = load(readout.weights, (lane,))
            energy += weights * (value + load(state, (atom, lane)))
            store(refined, (atom, lane), weights * gain)
            store(state, (atom, lane), weights)
        energies[atom] += total(energy)
    multiply(state, refined, readout.refine_t, True)
    for atom in range(QUAD):
        for lane in range(0, state.shape[1], LANES):
            store(refined, (atom, lane), 0)  # The last update feeds the state alone.
