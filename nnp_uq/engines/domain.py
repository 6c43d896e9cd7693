"""A model on one rank's share of a box. The kernels run for its own atoms alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnp_uq.allocation import check_bytes
from nnp_uq.backends.inference import ENERGY, FORCES, LAW, VIRIAL
from nnp_uq.backends.native.engine import PREDICTION, Engine, bytes_per_atom
from nnp_uq.backends.native.links import sum_forces
from nnp_uq.backends.native.threads import share_out
from nnp_uq.data.pairs import Pairs
from nnp_uq.engines.halo import Halo
from nnp_uq.model.model import Model
from nnp_uq.model.reported import Reported, reported, with_base

_BYTES_PER_EDGE = 100
# The uncertainty is put together for this many atoms at a time, which bounds its temporaries.
_CHUNK = 16384


class Found(NamedTuple):
    """For a rank's own atoms, and valid until the next call."""

    energies: np.ndarray
    forces: np.ndarray
    virials: np.ndarray  # each one's share of stress × volume
    pushes: np.ndarray  # the forces of their edges alone, on ghosts too
    law: Reported
    base: Reported | None = None  # of a taught model


class Domain:
    def __init__(self, model: Model, halo: Halo) -> None:
        self._halo = halo
        self._parts = [(part, list(map(Engine, part.members))) for part in model.parts]
        self._bytes = sum(len(part.members) * bytes_per_atom(part.shape) for part in model.parts)

    def evaluate(self, edges: Pairs, own: int) -> Found:
        """`edges` lead from each own atom in turn to all its neighbours. It is collective."""
        check_bytes(own * self._bytes + len(edges.first) * _BYTES_PER_EDGE)
        found, *others = (self._part(*part, edges, own) for part in self._parts)
        for base in others:
            sums = [ours + theirs for ours, theirs in zip(found[:4], base[:4], strict=True)]
            found = Found._make([*sums, with_base(found.law, base.law), base.law])
        return found

    def _part(self, model: Model, engines: Sequence[Engine], edges: Pairs, own: int) -> Found:
        pushes = np.mean([self._sweep(engine, edges, own) for engine in engines], 0)
        tables = [engine.shared.table[:own] for engine in engines]
        mean = tables[0] if len(tables) == 1 else np.mean(tables, 0)
        energies = mean[:, ENERGY] + model.offsets.energies[edges.numbers[:own]]
        starts = range(0, max(own, 1), _CHUNK)
        laws = [_law(model, tables, edges, start, min(start + _CHUNK, own)) for start in starts]
        law = Reported(*map(np.concatenate, zip(*laws, strict=True)))
        return Found(energies, mean[:, FORCES], mean[:, VIRIAL].reshape(-1, 3, 3), pushes, law)

    def _sweep(self, engine: Engine, edges: Pairs, own: int) -> np.ndarray:
        links, slots = engine.link(edges, ways=1)
        # An edge's way back is another edge, perhaps another rank's. A row of zeros stands for it.
        slots[:, 1] = count = len(edges.first)
        links = links._replace(vectors_bar=np.zeros((count + 1, 4), np.float32))
        spans, table = share_out(links, own), engine.shared.table[: len(edges.numbers)]
        engine.sweep(links, spans, PREDICTION, self._halo.spread)
        sum_forces(*edges[1:], slots, links.vectors_bar, table)
        pushes = table[:, FORCES].copy()
        self._halo.collect(table[:, FORCES.start : VIRIAL.stop])
        # An atom's law rests on its neighbours' forces and leverages.
        self._halo.spread(table[:, FORCES])
        self._halo.spread(engine.shared.leverages)
        engine.find_laws(links, spans)
        return pushes


def _law(
    model: Model, tables: Sequence[np.ndarray], edges: Pairs, start: int, end: int
) -> Reported:
    """Of the atoms from `start` to `end`. One stand-in for each element is all other neighbours."""
    if not (count := end - start):
        return Reported(*np.empty((len(Reported._fields), 0)))
    elements = np.array(sorted(model.elements))
    low, high = edges.first.searchsorted([start, end]) if model.spacing else (0, 0)
    first, second = edges.first[low:high], edges.second[low:high]
    kept = np.flatnonzero((second > first) | (second < start))
    first, second = first[kept] - start, second[kept]
    stand_ins = count + elements.searchsorted(edges.numbers[second])
    second = np.where((start <= second) & (second < end), second - start, stand_ins)
    numbers = np.concatenate([edges.numbers[start:end], elements])
    pairs = Pairs(numbers, first, second, edges.vectors.take(low + kept, 0))
    padded = [np.pad(table[start:end], ((0, len(elements)), (0, 0)), "edge") for table in tables]
    law = reported(model, pairs, [t[:, LAW].T for t in padded], [t[:, FORCES] for t in padded])
    return Reported(*(values[:count] for values in law))
