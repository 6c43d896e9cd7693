"""One potential on the kernels: its weights, its working arrays, and the order of the sweeps."""

import copy

import numpy as np
import torch

from nnp_uq.allocation import check_bytes
from nnp_uq.backends.inference import LAW
from nnp_uq.backends.native import sweeps
from nnp_uq.backends.native.lanes import LANES
from nnp_uq.backends.native.layout import QUAD, Links, Shared, Stage, Tape
from nnp_uq.backends.native.links import link
from nnp_uq.backends.native.threads import share_out, sweep
from nnp_uq.backends.native.weights import Weights, lay_out, spline_bytes, whole, zeros
from nnp_uq.data.pairs import Pairs, check_neighbours
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.potential import Potential


class Engine:
    def __init__(self, potential: Potential) -> None:
        self._potential = copy.deepcopy(potential).to("cpu", torch.float64)
        self._elements: list[int] = []
        self._numbers = b""
        self._capacity = 0

    def __reduce__(self) -> tuple[type, tuple[Potential]]:
        """Copied one by one, the working arrays would no longer be those that the kernels write."""
        return Engine, (self._potential,)

    def table(self, pairs: Pairs) -> np.ndarray:
        """The table of atoms, as `inference` gives it."""
        if pairs.numbers.tobytes() != self._numbers:
            self._prepare(pairs.numbers)
        starts, neighbours, vectors, most = link(*pairs[1:], len(self._kinds))
        check_neighbours(most)
        tiles = whole(most) // LANES
        links = Links(starts, neighbours, vectors, np.empty_like(vectors), self._kinds, tiles)
        spans, stages, layers = share_out(links), self._stages, range(len(self._weights.layers))
        for layer in layers:
            sweep(sweeps.forward, spans, links, stages, layer)
        for layer in reversed(layers):
            sweep(sweeps.backward, spans, links, stages, layer)
        sweeps.sum_forces(links, self._first.shared.table)
        sweep(sweeps.laws, spans, links, stages)
        return self._first.shared.table[: len(pairs.numbers)].copy()

    def features(self, atoms: int) -> np.ndarray:
        """Of the last call."""
        return self._first.shared.features[:atoms, self._weights.real_features]

    def _prepare(self, numbers: np.ndarray) -> None:
        self._numbers, atoms = b"", whole(len(numbers), QUAD)
        # Splines grow with the square of the elements, so only those that turn up get any.
        if not np.isin(numbers, self._elements).all():
            elements = sorted({*self._elements, *numbers.tolist()})
            check_bytes(spline_bytes(self._potential.network.shape, len(elements)))
            self._weights, self._elements = lay_out(self._potential, elements), elements
            self._capacity = 0
        self._kinds = np.zeros(atoms, np.uint32)
        self._kinds[: len(numbers)] = np.searchsorted(self._elements, numbers)
        if self._capacity < atoms:
            self._first, *later = _arrays(self._weights, atoms)
            self._stages, self._capacity = sweeps.first_stage(self._first), atoms
            for stage in later:
                sweeps.add_stage(self._stages, stage)
        self._first.sent[:atoms, :, 0] = self._weights.embedding[self._kinds]
        self._numbers = numbers.tobytes()


def bytes_per_atom(shape: Architecture) -> int:
    """About what `_arrays` takes."""
    sizes = [(degree + 1) ** 2 for degree in shape.degrees]
    blocks = 2 * sum(sizes) + 5 * sum(sizes[:-1])
    return 4 * (blocks * whole(shape.channels) + (len(sizes) + 2) * whole(shape.hidden))


def _arrays(weights: Weights, atoms: int) -> list[Stage]:
    groups, hidden = weights.embedding.shape[1], len(weights.readout.weights)
    shared = Shared(
        state=zeros(atoms, hidden),
        scalars_bar=zeros(atoms, groups * LANES),
        features=zeros(atoms, weights.readout.centres.shape[1]),
        leverages=zeros(atoms),
        table=np.zeros((atoms, LAW.stop)),
    )
    stages = []
    for radial, dense in weights.layers:
        size, taped = (dense.degree + 1) ** 2, atoms if len(dense.send) else 0
        blocks, gates = zeros(taped, size, 5 * groups * LANES), zeros(taped, dense.send.shape[1])
        tape = Tape(blocks, zeros(taped), zeros(taped, hidden), gates)
        sent = zeros(atoms, groups, (radial.incoming + 1) ** 2, LANES)
        own = (radial, dense, tape, sent, zeros(atoms, groups, size, LANES))
        stages.append(Stage(*own, shared, weights.readout, weights.elements))
    return stages
