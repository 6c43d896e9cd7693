"""`model.estimators.CountedEvidence`: a quad's leverages, and an atom's NIG law."""

import math

import numpy as np

from nnp_uq.backends.inference import FORCES, LAW
from nnp_uq.backends.native.algebra import multiply
from nnp_uq.backends.native.jit import inlined, kernel
from nnp_uq.backends.native.lanes import LANES, load, store, total
from nnp_uq.backends.native.layout import QUAD, RADIUS, Elements, Links, Readout
from nnp_uq.model.estimators import FORCE_UNIT, NEIGHBOURHOOD
from nnp_uq.uncertainty.misfit import ALPHA_RANGE, VARIANCE_RANGE

_FORCES, _LAW = FORCES.start, LAW.start


@kernel
def find_leverages(
    readout: Readout, kinds: np.ndarray, features: np.ndarray, spare: np.ndarray, out: np.ndarray
) -> None:
    width = features.shape[1]
    centred, whitened = spare[:, LANES:], spare[:, :LANES]
    for atom in range(QUAD):
        out[atom] = readout.floors[kinds[atom]]
        for lane in range(0, width, LANES):
            centre = load(readout.centres, (kinds[atom], lane))
            store(centred, (atom, lane), load(features, (atom, lane)) - centre)
    for leader in range(QUAD):
        kind, is_done = kinds[leader], False
        for earlier in range(leader):
            is_done |= kinds[earlier] == kind
        if is_done:
            continue
        for lane in range(0, width, LANES):
            triangle = readout.whitening[kind, : lane + LANES, lane : lane + LANES]
            multiply(whitened, centred, triangle, False)
            for atom in range(leader, QUAD):
                if kinds[atom] == kind:
                    out[atom] += total(load(whitened, (atom, 0)) * load(whitened, (atom, 0)))


@kernel
def find_law(
    links: Links, atom: int, elements: Elements, leverages: np.ndarray, table: np.ndarray
) -> None:
    kind = links.kinds[atom]
    weights = radius = elements.constants[kind, RADIUS]
    leverage, strain = radius * leverages[atom], radius * _squared(table, atom, _FORCES)
    for slot in range(links.starts[atom], links.starts[atom + 1]):
        other, squared = links.neighbours[slot], _squared(links.vectors, slot, 0)
        size = elements.constants[links.kinds[other], RADIUS]
        nearness = math.exp(-squared / (NEIGHBOURHOOD * (radius + size)) ** 2)
        weight = size * nearness * max(1 - squared / elements.cutoff**2, 0.0)
        weights += weight
        leverage += weight * leverages[other]
        strain += weight * _squared(table, other, _FORCES)
    leverage /= weights
    cues = (math.log(leverage), math.log(strain / weights + 1e-4))

    tails, size = elements.shifts[kind, 0], elements.shifts[kind, 1]
    for unit in range(len(elements.output)):
        drive = cues[0] * elements.hidden[0, unit] + cues[1] * elements.hidden[1, unit]
        activation = _tanh(drive + elements.biases[kind, unit])
        tails += activation * elements.output[unit, 0]
        size += activation * elements.output[unit, 1]
    (low, high), limit = ALPHA_RANGE, math.log(VARIANCE_RANGE)
    alpha = low + (high - low) / (1 + math.exp(-tails))
    ignorance = 1 + leverage + leverage / (10 / leverage + 0.5)
    table[atom, _LAW] = elements.level / (FORCE_UNIT**2 * ignorance)
    table[atom, _LAW + 1] = alpha
    table[atom, _LAW + 2] = elements.level * math.exp(limit * _tanh(size / limit)) * (alpha - 1)


@inlined
def _squared(rows: np.ndarray, row: int, x: int) -> float:
    return rows[row, x] ** 2 + rows[row, x + 1] ** 2 + rows[row, x + 2] ** 2


@inlined
def _tanh(x: float) -> float:
    """Quicker than the C library's."""
    return 1 - 2 / (math.exp(2 * x) + 1)
