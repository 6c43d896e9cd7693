"""The Coulomb term on one rank's share of a box.

Every rank hears of every charge, and lays the whole mesh. It then takes its own atoms' forces.
"""

from typing import NamedTuple

import numpy as np

from nnp_uq.backends.coulomb.charges import Transfers, ionic_charges
from nnp_uq.backends.coulomb.evaluator import uncertainty
from nnp_uq.backends.coulomb.field import Field
from nnp_uq.backends.coulomb.separation import FADING, charge_errors, hiddenness, roots_of
from nnp_uq.backends.inference import ENERGY, VIRIAL
from nnp_uq.data.pairs import Pairs
from nnp_uq.engines.halo import Halo
from nnp_uq.model.coulomb import Coulomb


class Place(NamedTuple):
    """What a rank's edges do not say."""

    positions: np.ndarray  # of its own atoms, from the box's corner
    periodic: np.ndarray  # the box's periodic vectors
    shares_virial: bool  # whether each atom's virial is asked for


class CoulombOnDomain:
    def __init__(self, term: Coulomb, halo: Halo) -> None:
        self._term, self._halo, self._field = term, halo, Field()

    def evaluate(self, edges: Pairs, place: Place) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The own atoms' table, uncertainties and charges. It is collective."""
        term, halo, own = self._term, self._halo, len(place.positions)
        numbers, start = halo.gathered(edges.numbers[:own])
        halo.spread(names := np.arange(start, start + len(edges.numbers)))
        pairs, excess = _each_once(edges, names), edges.excess_charges[0]
        table, charges = np.zeros((len(names), VIRIAL.stop)), np.full(len(numbers), excess)
        if term.acts_on(len(numbers)):
            found = self._add_forces(pairs, numbers, place, table)
            charges = found if term.is_determined else charges
        errors = self._charge_errors(pairs, names, numbers, charges)[start : start + own]
        epistemic = uncertainty(term, table[:own], errors, len(numbers))
        return table[:own] * term.is_determined, epistemic, charges[start : start + own]

    def _add_forces(
        self, pairs: Pairs, numbers: np.ndarray, place: Place, table: np.ndarray
    ) -> np.ndarray:
        """It gives all ranks' charges."""
        term, halo, own = self._term, self._halo, len(place.positions)
        transfers = Transfers(term, pairs, halo.total) if term.has_transfers else None
        moved = transfers.charges()[:own] if transfers else np.zeros(own)
        everything, start = halo.gathered(np.column_stack([place.positions, moved]))
        charges = everything[:, 3] + ionic_charges(term, numbers, pairs.excess_charges[0])
        potentials = np.zeros(len(table))
        potentials[:own] = self._field.potentials(
            everything[:, :3], charges, place.periodic, table[:own], start, place.shares_virial
        )
        if transfers:
            halo.spread(potentials)
            transfers.pull(potentials, table)
            halo.collect(table)
        table[:own, ENERGY] = charges[start : start + own] * potentials[:own] / 2
        return charges

    def _charge_errors(
        self, pairs: Pairs, names: np.ndarray, numbers: np.ndarray, charges: np.ndarray
    ) -> np.ndarray:
        """Of all ranks' atoms. Each rank links the atoms that it sees, and then all join those."""
        term, local = self._term, roots_of(pairs, self._term.cutoff - FADING)
        is_linked = local != np.arange(len(local))
        links = self._halo.gathered(np.column_stack([names, names[local]])[is_linked])[0].T.copy()
        roots = roots_of(Pairs(numbers, links[0], links[1], np.zeros((len(links[0]), 3))), 1.0)
        if not roots.any():
            return np.zeros(len(numbers))
        named = pairs._replace(first=names[pairs.first], second=names[pairs.second])
        hidden = self._halo.gathered(hiddenness(named, roots, term.cutoff, len(roots))[None])[0]
        return charge_errors(term, numbers, charges, roots, hidden.prod(0)[roots])


def _each_once(edges: Pairs, names: np.ndarray) -> Pairs:
    """An edge's way back is on the rank of its other atom, which may be its own image."""
    _, first, second, vectors, _ = edges
    order = names[second] - names[first]
    is_kept = order > 0
    if len(images := np.flatnonzero(order == 0)):
        is_kept[images] = np.sign(vectors[images].round(6)) @ (4, 2, 1) > 0
    kept = np.flatnonzero(is_kept)
    return edges._replace(first=first[kept], second=second[kept], vectors=vectors.take(kept, 0))
