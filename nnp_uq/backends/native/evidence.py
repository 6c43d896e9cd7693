"""`model.estimators.CountedEvidence`: a quad's leverages, and the atoms' NIG laws."""

import math

import numpy as np

from nnp_uq.backends.inference import FORCES, LAW
from nnp_uq.backends.jit import inlined, kernel
from nnp_uq.backends.native.algebra import exp, multiply, sigmoid
from nnp_uq.backends.native.geometry import squared_lengths
from nnp_uq.backends.native.lanes import LANES, clip, load, store, total
from nnp_uq.backends.native.layout import BOND, QUAD, RADIUS, Core, Evidence, Links, Shared, Span
from nnp_uq.model.estimators import FORCE_UNIT, NEIGHBOURHOOD
from nnp_uq.uncertainty.misfit import ALPHA_RANGE, VARIANCE_RANGE

_FORCES, _LAW = FORCES.start, LAW.start


@kernel
def find_leverages(
    evidence: Evidence,
    numbers: np.ndarray,
    features: np.ndarray,
    spare: np.ndarray,
    out: np.ndarray,
) -> None:
    width, groups = features.shape[1], evidence.groups
    centred, whitened = spare[:, LANES:], spare[:, :LANES]
    for atom in range(QUAD):
        out[atom] = evidence.floors[groups[numbers[atom]]]
        for lane in range(0, width, LANES):
            centre = load(evidence.centres, (groups[numbers[atom]], lane))
            store(centred, (atom, lane), load(features, (atom, lane)) - centre)
    for leader in range(QUAD):
        number, is_done = numbers[leader], numbers[leader] == 0
        for earlier in range(leader):
            is_done |= numbers[earlier] == number
        if is_done:
            continue
        for lane in range(0, width, LANES):
            triangle = evidence.whitening[groups[number], : lane + LANES, lane : lane + LANES]
            multiply(whitened, centred, triangle, False)
            for atom in range(leader, QUAD):
                if numbers[atom] == number:
                    out[atom] += total(load(whitened, (atom, 0)) * load(whitened, (atom, 0)))


@kernel
def find_laws(
    span: Span, links: Links, evidence: Evidence, core: Core, shared: Shared, spare: np.ndarray
) -> None:
    table, leverages = shared.table, shared.leverages
    for atom in range(*span):
        end, weights = links.starts[atom + 1], core.constants[links.numbers[atom], RADIUS]
        leverage, strain = weights * leverages[atom], weights * _squared_force(table, atom)
        radius = weights
        for first in range(links.starts[atom], end, LANES):
            squared, bond = squared_lengths(links, first), load(links.vectors, (BOND, first))
            nearness = exp(squared / (bond * bond * -(NEIGHBOURHOOD**2)))
            store(
                spare, (0,), (bond - radius) * nearness * clip(1 - squared / core.cutoff**2, 0, 1)
            )
            for lane in range(min(LANES, end - first)):
                other = links.neighbours[first + lane]
                weights += spare[lane]
                leverage += spare[lane] * leverages[other]
                strain += spare[lane] * _squared_force(table, other)
        _law(
            evidence, links.numbers[atom], leverage / weights, strain / weights, table[atom, _LAW:]
        )


@inlined
def _law(evidence: Evidence, number: int, leverage: float, strain: float, out: np.ndarray) -> None:
    head = evidence.head
    drive = math.log(leverage) * load(head, (0, 0)) + math.log(strain + 1e-4) * load(head, (1, 0))
    activations = 2 * sigmoid(2 * (drive + load(evidence.biases, (number, 0)))) - 1
    tails = evidence.shifts[number, 0] + total(activations * load(head, (2, 0)))
    size = evidence.shifts[number, 1] + total(activations * load(head, (3, 0)))
    (low, high), limit = ALPHA_RANGE, math.log(VARIANCE_RANGE)
    alpha = low + (high - low) / (1 + math.exp(-tails))
    ignorance = 1 + leverage + leverage / (10 / leverage + 0.5)
    out[0], out[1] = evidence.level / (FORCE_UNIT**2 * ignorance), alpha
    tanh = 1 - 2 / (math.exp(2 * size / limit) + 1)  # quicker than the C library's
    out[2] = evidence.level * math.exp(limit * tanh) * (alpha - 1)


@inlined
def _squared_force(table: np.ndarray, atom: int) -> float:
    return table[atom, _FORCES] ** 2 + table[atom, _FORCES + 1] ** 2 + table[atom, _FORCES + 2] ** 2
