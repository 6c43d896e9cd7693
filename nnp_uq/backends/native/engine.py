"""One potential on the kernels: its weights, its working arrays, and the order of the sweeps."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from nnp_uq.allocation import check_bytes
from nnp_uq.backends.inference import LAW
from nnp_uq.backends.native import sweeps
from nnp_uq.backends.native.lanes import LANES
from nnp_uq.backends.native.layout import (
    QUAD,
    Bonds,
    Core,
    Links,
    Shared,
    Span,
    Splines,
    Stage,
    Tape,
    Wanted,
)
from nnp_uq.backends.native.links import link
from nnp_uq.backends.native.threads import share_out, sweep
from nnp_uq.backends.native.weights import feature_places, lay_out_evidence, packing, whole, zeros
from nnp_uq.data.pairs import Pairs, check_neighbours
from nnp_uq.model.architecture import Architecture
from nnp_uq.model.core import ELEMENT_ROWS
from nnp_uq.model.estimators import CountedEvidence
from nnp_uq.model.network import CHARGE_GAIN, radial_basis, smooth_cut
from nnp_uq.model.potential import Potential

# Of the splines, for each radial basis function. A gradient needs less precision than a force.
_INTERVALS, _INTERVALS_TO_LEARN, _FEWEST_INTERVALS = 32, 12, 6
# Each step of learning makes the splines anew for every pair of elements. Past this many elements
# that would outweigh the edges' own work, and the splines get coarser: to an error of 2 meV/Å.
_FEW_ELEMENTS = 8
PREDICTION = Wanted(forces=True, evidence=True, weights_bar=False)


class Engine:
    """One that learns takes the weights as a row, in the order of `learned_names`."""

    def __init__(self, potential: Potential, learned_names: Sequence[str] = ()) -> None:
        network, self._learns = potential.network, bool(learned_names)
        self._names = tuple(learned_names or dict(network.named_parameters()))
        self._shape, self.packing = network.shape, packing(network.shape, self._names)
        self._buffer, self._weights = self.packing.buffer()
        self.buffer_bar, self._weights_bar = self.packing.buffer()
        self._intervals = _intervals(potential, self._learns)
        columns = self._weights.net.maps.shape[1]
        self._splines = _empty_splines(network.shape, columns, self._intervals)
        self._atoms, self._capacity = b"", 0
        self.phases = sweeps.phases_of(len(network.shape.degrees))
        self.use(potential)

    def use(self, potential: Potential) -> None:
        network, estimator = potential.network, potential.estimator
        assert isinstance(estimator, CountedEvidence)
        self._evidence = lay_out_evidence(estimator, self._shape)
        constants = torch.stack([network.core.radii, network.core.screening, network.binding], 1)
        self._core = Core(self._shape.cutoff, self._shape.wall, constants.double().cpu().numpy())
        self.energy_scale = network.energy_scale.item()
        reduced = _knots(self._intervals)
        self._splines.envelope[:] = smooth_cut(reduced).numpy() * network.message_scale.item()
        weights = dict(network.named_parameters())
        self.load(torch.cat([weights[name].detach().ravel() for name in self._names]).cpu().numpy())
        self._stages = None

    def load(self, weights: np.ndarray) -> None:
        self.packing.pack(weights, self._buffer)
        self._splines.bonds.rows[:], self._splines.bonds.known[0], self._atoms = -1, 0, b""

    def table(self, pairs: Pairs) -> np.ndarray:
        """The table of atoms, as `inference` gives it."""
        links = self.link(pairs)
        self.sweep(links, share_out(links), PREDICTION, self.phases)
        return self.shared.table[: len(pairs.numbers)].copy()

    def features(self, atoms: int) -> np.ndarray:
        """Of the last call, and valid until the next."""
        features, (places, width) = self.shared.features[:atoms], feature_places(self._shape)
        return features if len(places) == width else features[:, places]

    def link(self, pairs: Pairs, ways: int = 2) -> Links:
        """All is then ready for the sweeps."""
        excess = b"" if pairs.excess is None else pairs.excess.tobytes()
        if (atoms := pairs.numbers.tobytes() + b"+" + excess) != self._atoms:
            self._atoms = b""
            self._take_atoms(pairs.numbers, pairs.excess)
            self._atoms = atoms
        bonds = self._splines.bonds
        links, most = link(*pairs[1:4], self._padded, self._core.constants, bonds, ways)
        check_neighbours(most)
        if bonds.known[0] > len(self._splines.table):
            self._grow_splines()
        if self._stages is None:
            self._assemble()
        return links

    def sweep(self, links: Links, spans: list[Span], wanted: Wanted, phases: range) -> None:
        wants, stages = wanted[:3], self._stages  # Numba takes a plain tuple far faster.
        if len(spans) == 1:
            return sweeps.run(spans[0], links, stages, (phases.start, phases.stop), wants)
        for phase in phases:
            sweep(
                sweeps.run, spans if phase else spans[:1], links, stages, (phase, phase + 1), wants
            )

    def sweep_layers(
        self, links: Links, spans: list[Span], exchange: Callable[[np.ndarray], None]
    ) -> None:
        """`exchange` fills in the rows of atoms beyond the spans, before neighbours read them."""
        later = self._arrays[1:]
        self.sweep(links, spans, PREDICTION, self.phases[:2])
        needed = [sent for _, sent, _ in later] + [sums_bar for _, _, sums_bar in reversed(later)]
        for phase, rows in enumerate(needed, start=2):
            exchange(rows)
            self.sweep(links, spans, PREDICTION, range(phase, phase + 1))

    def find_laws(self, links: Links, spans: list[Span]) -> None:
        self.sweep(links, spans, PREDICTION, self.phases[-1:])

    def splines_backward(self) -> None:
        sweeps.tabulate_backward(self._stages)

    def _take_atoms(self, numbers: np.ndarray, excess: np.ndarray | None) -> None:
        atoms, ends = whole(len(numbers), QUAD), self._weights.ends
        if self._capacity < atoms:
            self._allocate(atoms + whole(atoms // 16, QUAD) * bool(self._capacity))
        self._padded = np.zeros(atoms, np.uint32)
        self._padded[: len(numbers)] = numbers
        embedding, self.shared.excess[:atoms] = ends.embedding[self._padded], 0
        if excess is not None:
            self.shared.excess[: len(numbers)] = CHARGE_GAIN * excess
            embedding += self.shared.excess[:atoms, None] * ends.charge_embedding[self._padded]
        self._arrays[0][1][:atoms, :, 0] = embedding.reshape(atoms, -1, LANES)
        self.shared.seeds[:atoms] = self.energy_scale

    def _allocate(self, atoms: int) -> None:
        groups, hidden = whole(self._shape.channels) // LANES, whole(self._shape.hidden)
        self.shared = Shared(
            seeds=zeros(atoms),
            excess=zeros(atoms),
            state=zeros(atoms, hidden),
            scalars_bar=zeros(atoms, groups * LANES),
            features=zeros(atoms, feature_places(self._shape)[1]),
            leverages=zeros(atoms),
            table=np.zeros((atoms, LAW.stop)),
        )
        self._arrays: list[tuple[Tape, np.ndarray, np.ndarray]] = []
        for edges, dense in zip(self.packing.edges, self._weights.layers, strict=True):
            size, taped = (dense.degree + 1) ** 2, atoms if len(dense.send) else 0
            tape = Tape(
                zeros(taped, size, 5 * groups * LANES),
                zeros(taped),
                zeros(taped, hidden),
                zeros(taped, dense.send.shape[1]),
                *(zeros(taped * self._learns, n) for n in (len(dense.mix), hidden, hidden)),
            )
            sent = zeros(atoms, groups, (edges.incoming + 1) ** 2, LANES)
            sums_bar = zeros(atoms if self._arrays else 0, groups, size, LANES)
            self._arrays.append((tape, sent, sums_bar))
        self._capacity, self._stages = atoms, None

    def _grow_splines(self) -> None:
        bonds, (_, knots, columns) = self._splines.bonds, self._splines.table.shape
        rows = int(bonds.known[0] + bonds.known[0] // 2)
        check_bytes(4 * bonds.known[0] * knots * columns * (1 + self._learns))
        # Pages that no knot is written to take no memory.
        table, bar = (
            torch.empty(n, knots, columns, dtype=torch.float32, device="cpu").numpy()
            for n in (rows, rows * self._learns)
        )
        bonds.filled[:] = knots, 0
        self._splines, self._stages = self._splines._replace(table=table, table_bar=bar), None

    def _assemble(self) -> None:
        weights, bar = self._weights, self._weights_bar
        common = (self.shared, self._splines, weights.net, bar.net, weights.ends, bar.ends)
        layers = zip(self.packing.edges, weights.layers, bar.layers, self._arrays, strict=True)
        first, *later = (
            Stage(
                edges, dense, dense_bar, tape, sent, sums_bar, *common, self._evidence, self._core
            )
            for edges, dense, dense_bar, (tape, sent, sums_bar) in layers
        )
        self._stages = sweeps.first_stage(first)
        for stage in later:
            sweeps.add_stage(self._stages, stage)


def bytes_per_atom(shape: Architecture) -> int:
    """About what an engine's arrays take."""
    sizes = [(degree + 1) ** 2 for degree in shape.degrees]
    blocks = 2 * sum(sizes[1:]) + 5 * sum(sizes[:-1]) + shape.degrees[0] + 7
    return 4 * (blocks * whole(shape.channels) + (len(sizes) + 2) * whole(shape.hidden))


def _intervals(potential: Potential, learns: bool) -> int:
    assert isinstance(potential.estimator, CountedEvidence)
    elements = max(len(potential.estimator.leverage.floors), _FEW_ELEMENTS)
    to_learn = max(_INTERVALS_TO_LEARN * _FEW_ELEMENTS // elements, _FEWEST_INTERVALS)
    functions = max(potential.network.shape.radial_basis, 8)
    return whole((to_learn if learns else _INTERVALS) * functions, QUAD)


def _knots(intervals: int) -> torch.Tensor:
    """In cutoffs."""
    return torch.arange(-3, intervals + 5, dtype=torch.float64) / intervals


def _empty_splines(shape: Architecture, columns: int, intervals: int) -> Splines:
    reduced, most = _knots(intervals), ELEMENT_ROWS**2
    bonds = Bonds(
        np.empty((ELEMENT_ROWS, ELEMENT_ROWS), np.int32),
        np.zeros(1, np.int32),
        np.empty((most, 2), np.int32),
        np.empty((most, 2)),
        np.empty((most, 2), np.int32),
    )
    frequencies = torch.arange(1, shape.radial_basis + 1, dtype=torch.float64) * torch.pi
    basis, table = (
        radial_basis(reduced, frequencies).float().numpy(),
        zeros(0, len(reduced) - 4, columns),
    )
    return Splines(shape.cutoff / intervals, bonds, table, table, basis, zeros(len(reduced)))
