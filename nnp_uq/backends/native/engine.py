"""One potential on the kernels: its weights, its working arrays, and the order of the sweeps."""

import copy

import numpy as np
import torch

from nnp_uq.backends.hardware import check_bytes
from nnp_uq.backends.inference import LAW
from nnp_uq.backends.native import sweeps
from nnp_uq.backends.native.layout import QUAD, Links, Shared, Stage, Tape
from nnp_uq.backends.native.links import link
from nnp_uq.backends.native.threads import share_out, sweep
from nnp_uq.backends.native.weights import Weights, lay_out, spline_bytes, whole, zeros
from nnp_uq.data.graph import Pairs, check_neighbours
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.potential import Potential

_NOTHING = zeros(0, 0, 0)


class Engine:
    def __init__(self, potential: Potential) -> None:
        self._potential = copy.deepcopy(potential).to("cpu", torch.float64)
        self._elements: list[int] = []
        self._numbers = b""
        self._stages: list[Stage] = []

    def table(self, pairs: Pairs) -> np.ndarray:
        """The table of atoms, as `inference` gives it."""
        if pairs.numbers.tobytes() != self._numbers:
            self._prepare(pairs.numbers)
        starts, neighbours, vectors, most = link(*pairs[1:], len(self._kinds))
        check_neighbours(most)
        links = Links(starts, neighbours, vectors, np.empty_like(vectors), self._kinds, whole(most))
        weights, shared, stages, spans = self._weights, self._shared, self._stages, share_out(links)

        for stage, sent in zip(stages, [*(s.sent for s in stages[1:]), _NOTHING], strict=True):
            sweep(sweeps.forward, spans, links, shared, stage, sent, *weights[2:4])
        for index in reversed(range(len(stages))):
            sweep(sweeps.backward, spans, links, shared, stages[index], stages[max(index - 1, 0)])
        sweeps.sum_forces(links, shared.table)
        sweep(sweeps.find_laws, spans, links, shared, weights.elements)
        return shared.table[: len(pairs.numbers)].copy()

    def features(self, atoms: int) -> np.ndarray:
        """Of the last call."""
        return self._shared.features[:atoms, self._weights.real_features]

    def _prepare(self, numbers: np.ndarray) -> None:
        self._numbers, atoms = b"", whole(len(numbers), QUAD)
        # Splines grow with the square of the elements, so only those that turn up get any.
        if not np.isin(numbers, self._elements).all():
            elements = sorted({*self._elements, *numbers.tolist()})
            check_bytes(spline_bytes(self._potential.network.shape, len(elements)))
            self._weights, self._elements = lay_out(self._potential, elements), elements
            self._stages = []
        self._kinds = np.zeros(atoms, np.uint32)
        self._kinds[: len(numbers)] = np.searchsorted(self._elements, numbers)
        if not self._stages or len(self._shared.table) < atoms:
            self._stages = []  # Freed first.
            self._shared, self._stages = _arrays(self._weights, atoms)
        self._stages[0].sent[:atoms, 0] = self._weights.embedding[self._kinds]
        self._numbers = numbers.tobytes()


def bytes_per_atom(shape: Architecture) -> int:
    """About what `_arrays` takes."""
    sizes = [(degree + 1) ** 2 for degree in shape.degrees]
    blocks = 2 * sum(sizes) + 5 * sum(sizes[:-1])
    return 4 * (blocks * whole(shape.channels) + (len(sizes) + 2) * whole(shape.hidden))


def _arrays(weights: Weights, atoms: int) -> tuple[Shared, list[Stage]]:
    width, hidden = weights.embedding.shape[1], len(weights.readout.weights)
    stages = []
    for radial, dense in weights.layers:
        size, taped = (dense.degree + 1) ** 2, atoms if len(dense.send) else 0
        gates = zeros(taped, dense.send.shape[1])
        tape = Tape(zeros(taped, size, 5 * width), zeros(taped), zeros(taped, hidden), gates)
        sent = zeros(atoms, (radial.incoming + 1) ** 2, width)
        stages.append(Stage(radial, dense, tape, sent, zeros(atoms, size, width)))
    features, table = zeros(atoms, weights.readout.centres.shape[1]), np.zeros((atoms, LAW.stop))
    return Shared(zeros(atoms, hidden), zeros(atoms, width), features, zeros(atoms), table), stages
