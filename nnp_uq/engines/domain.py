"""A model on one rank's share of a box. The kernels run for its own atoms alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnp_uq.allocation import check_bytes
from nnp_uq.backends.inference import ENERGY, FORCES, LAW, VIRIAL
from nnp_uq.backends.native.engine import Engine, bytes_per_atom
from nnp_uq.backends.native.links import scatter_forces
from nnp_uq.backends.native.threads import share_out
from nnp_uq.backends.terms import wall_table
from nnp_uq.data.pairs import Pairs
from nnp_uq.engines.charges import CoulombOnDomain, Place
from nnp_uq.engines.halo import Halo
from nnp_uq.model.coulomb import Coulomb
from nnp_uq.model.model import Model
from nnp_uq.model.network_term import NetworkTerm
from nnp_uq.model.offsets import CHARGE
from nnp_uq.model.reported import Reported
from nnp_uq.model.wall import Wall

_BYTES_PER_EDGE = 100
# The uncertainty is put together for this many atoms at a time, which bounds its temporaries.
_CHUNK = 16384


class Found(NamedTuple):
    """For a rank's own atoms, and valid until the next call."""

    energies: np.ndarray
    forces: np.ndarray
    virials: np.ndarray  # each one's share of stress × volume
    epistemic: np.ndarray
    aleatoric: np.ndarray
    beneath: np.ndarray  # the share of `epistemic` that a teacher's label can lower
    charges: np.ndarray | None = None

    @classmethod
    def of(cls, table: np.ndarray, epistemic: np.ndarray, aleatoric: np.ndarray) -> "Found":
        virials = table[:, VIRIAL].reshape(-1, 3, 3)
        return cls(table[:, ENERGY], table[:, FORCES], virials, epistemic, aleatoric, epistemic)


class Domain:
    def __init__(self, model: Model, halo: Halo) -> None:
        self._terms = [_ON_DOMAIN[type(term)](term, halo) for term in model.terms]
        self._bytes = sum(len(part.members) * bytes_per_atom(part.shape) for part in model.parts)

    def evaluate(self, edges: Pairs, place: Place) -> Found:
        """`edges` lead from each own atom in turn to all its neighbours. It is collective."""
        check_bytes(len(place.positions) * self._bytes + len(edges.first) * _BYTES_PER_EDGE)
        found, *others = filter(None, [term.evaluate(edges, place) for term in self._terms])
        found = found._replace(beneath=0 * found.epistemic)
        for other in others:
            sums, deviations = map(np.add, found[:3], other), map(np.hypot, found[3:6], other[3:])
            charges = found.charges if other.charges is None else other.charges
            found = Found(*sums, *deviations, charges)  # type: ignore[call-arg]
        return found


class _Wall:
    def __init__(self, term: Wall, halo: Halo) -> None:
        self._term = term

    def evaluate(self, edges: Pairs, place: Place) -> Found | None:
        if (contacts := self._term.contacts(edges)) is None:
            return None
        table, epistemic = wall_table(contacts, len(place.positions))
        return Found.of(table, epistemic, 0 * epistemic)


class _Coulomb:
    def __init__(self, term: Coulomb, halo: Halo) -> None:
        self._has_charges, self._own = term.is_determined, CoulombOnDomain(term, halo)

    def evaluate(self, edges: Pairs, place: Place) -> Found:
        table, epistemic, charges = self._own.evaluate(edges, place)
        found = Found.of(table, epistemic, none := 0 * epistemic)
        return found._replace(beneath=none, charges=charges if self._has_charges else None)


class _Networks:
    def __init__(self, term: NetworkTerm, halo: Halo) -> None:
        self._term, self._halo, self._engines = term, halo, list(map(Engine, term.members))

    def evaluate(self, edges: Pairs, place: Place) -> Found:
        own, offsets = len(place.positions), self._term.offsets.energies
        for engine in self._engines:
            self._sweep(engine, edges, own)
        tables = [engine.shared.table[:own] for engine in self._engines]
        mean = tables[0] if len(tables) == 1 else np.mean(tables, 0)
        energies = mean[:, ENERGY] + offsets[edges.numbers[:own]]
        energies += offsets[CHARGE] * edges.excess_charges[:own]
        starts = range(0, max(own, 1), _CHUNK)
        laws = [_law(self._term, tables, edges, at, min(at + _CHUNK, own)) for at in starts]
        law = Reported(*map(np.concatenate, zip(*laws, strict=True)))
        return Found.of(mean, law.epistemic, law.aleatoric)._replace(energies=energies)

    def _sweep(self, engine: Engine, edges: Pairs, own: int) -> None:
        links = engine.link(edges, ways=1)
        spans, table = share_out(links, own), engine.shared.table[: len(edges.numbers)]
        engine.sweep_layers(links, spans, self._halo.spread)
        scatter_forces(links, table)
        self._halo.collect(table[:, FORCES.start : VIRIAL.stop])
        # An atom's law rests on its neighbours' forces and leverages.
        self._halo.spread(table[:, FORCES])
        self._halo.spread(engine.shared.leverages)
        engine.find_laws(links, spans)


_ON_DOMAIN: dict[type, Any] = {NetworkTerm: _Networks, Coulomb: _Coulomb, Wall: _Wall}


def _law(
    term: NetworkTerm, tables: Sequence[np.ndarray], edges: Pairs, start: int, end: int
) -> Reported:
    """Of the atoms from `start` to `end`. One stand-in for each element is all other neighbours."""
    if not (count := end - start):
        return Reported(*np.empty((len(Reported._fields), 0)))
    elements = term.spacing.elements if term.spacing else edges.numbers[:1]
    low, high = edges.first.searchsorted([start, end]) if term.spacing else (0, 0)
    first, second = edges.first[low:high], edges.second[low:high]
    kept = np.flatnonzero((second > first) | (second < start))
    first, second = first[kept] - start, second[kept]
    stand_ins = count + elements.searchsorted(edges.numbers[second])
    second = np.where((start <= second) & (second < end), second - start, stand_ins)
    numbers = np.concatenate([edges.numbers[start:end], elements])
    pairs = Pairs(numbers, first, second, edges.vectors.take(low + kept, 0))
    padded = [np.pad(table[start:end], ((0, len(elements)), (0, 0)), "edge") for table in tables]
    law = term.reported(pairs, [t[:, LAW].T for t in padded], [t[:, FORCES] for t in padded])
    return Reported(*(values[:count] for values in law))
