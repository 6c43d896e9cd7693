"""The charges that neighbours transfer, and the forces that come from their changing."""

from collections.abc import Callable

import numpy as np
from ase.data import covalent_radii

from nnp_uq.backends.coulomb import transfer_kernels as kernels
from nnp_uq.data.pairs import Pairs
from nnp_uq.model.coulomb import BASIS, Coulomb

Total = Callable[[np.ndarray], None]


class Transfers:
    """Where ranks share a box, `total` adds up the rows of each atom and its ghosts, in all."""

    def __init__(self, term: Coulomb, pairs: Pairs, total: Total = lambda rows: None) -> None:
        self._term, self._total, self._pairs = term, total, pairs[1:4]
        self.kinds = kinds = term.kinds[pairs.numbers]
        self.densities = np.zeros((len(kinds), len(term.by_bond), BASIS, 4))
        self.bonded, self.bonds = kernels.survey(
            *self._pairs, kinds, covalent_radii[pairs.numbers], term.cutoff, self.densities
        )
        total(self.densities)
        self._offers = kernels.offer(kinds, pairs.excess_charges, self.densities, term.by_bond)

    def charges(self) -> np.ndarray:
        ends, by_distance = self._pairs[:2], self._term.by_distance[self.kinds]
        charges = kernels.transfer(*ends, self.kinds, self.bonded, self.bonds, self._offers)
        self._total(charges)
        return charges + np.einsum("ikn,ikn->i", by_distance, self.densities[..., 0])

    def read_out(self, features: np.ndarray) -> np.ndarray:
        """What the network's features add to the charges."""
        assert self._term.readout is not None
        offers = kernels.read_out(self.kinds, features, self._term.readout)
        return kernels.transfer(*self._pairs[:2], self.kinds, self.bonded, self.bonds, offers)

    def pull(self, potentials: np.ndarray, table: np.ndarray) -> None:
        """Add their forces and virials to the table. It uses up the densities."""
        term, kinds, bar = self._term, self.kinds, self.densities
        offers_bar = kernels.transfer_backward(
            *self._pairs, kinds, self.bonded, self.bonds, self._offers, potentials, table
        )
        self._total(offers_bar)
        kernels.offer_backward(kinds, offers_bar, potentials, term.by_distance, term.by_bond, bar)
        kernels.survey_backward(*self._pairs, kinds, term.cutoff, bar, table)


def ionic_charges(term: Coulomb, numbers: np.ndarray, excess: float) -> np.ndarray:
    """Of one whole structure, whose total charge is `excess` for each atom."""
    ions = term.ions[numbers]
    return ions + (excess - ions.sum() / len(ions))
