"""The Coulomb term: each atom's charge, and how well the labels have fixed it.

An atom has its element's charge as an ion, an equal share of what those leave of the total, and
what its neighbours transfer to it. A transfer is equal and opposite for the two atoms, so that
molecules stay neutral by themselves. All of that is linear in the term's arrays.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from nnp_uq.model.fragments import KnownFragments

LongRange = Literal["auto", "on", "off"]
BASIS = 5  # radial functions


@dataclass(frozen=True, eq=False)
class Coulomb:
    """Elements are sorted into K kinds. An atom's densities are sums over each kind's neighbours,
    of each radial function times 1 and times the direction."""

    cutoff: float
    kinds: np.ndarray  # (Z,)
    ions: np.ndarray  # (Z,) e
    by_distance: np.ndarray  # (K, K, BASIS), antisymmetric in the kinds
    # What an atom of the first kind gives a bonded one of the second: for each of its densities,
    # plain and along that bond; for 1; and for the structure's charge per atom.
    by_bond: np.ndarray  # (K, K, 2 K BASIS + 2)
    # Of the forces, as a share of them. It counts in structures that are larger than any label.
    relative_error: float = 0.0
    # If not, the charges are the largest that the labels allow, and serve the uncertainty alone.
    is_determined: bool = False
    # (K, K, F + 1), where labels had dipoles: what an atom gives along a bond for each of the
    # network's features, and for 1. That is in a molecule's reported charges, not in its energy.
    readout: np.ndarray | None = None
    # Of a component, in e Å over the root of the atoms. None if no label had a dipole.
    dipole_error: float | None = None
    frames: int = 0  # that it was fitted to
    largest: int = 0  # atoms of a label
    fragments: KnownFragments = field(default_factory=KnownFragments)

    @classmethod
    def uncharged(cls, cutoff: float, kinds: np.ndarray) -> "Coulomb":
        count = int(kinds.max()) + 1
        shapes = (len(kinds),), (count, count, BASIS), (count, count, 2 * count * BASIS + 2)
        ions, by_distance, by_bond = (np.zeros(shape) for shape in shapes)
        return cls(cutoff, kinds, ions, by_distance, by_bond)

    @property
    def weights(self) -> np.ndarray:
        return np.concatenate([self.ions, self.by_distance.ravel(), self.by_bond.ravel()])

    def with_weights(self, weights: np.ndarray) -> "Coulomb":
        ends = np.cumsum([self.ions.size, self.by_distance.size])
        ions, by_distance, by_bond = np.split(weights, ends)
        return replace(
            self,
            ions=ions,
            by_distance=by_distance.reshape(self.by_distance.shape),
            by_bond=by_bond.reshape(self.by_bond.shape),
        )

    @cached_property
    def has_transfers(self) -> bool:
        return bool(self.by_distance.any() or self.by_bond.any())

    def acts_on(self, atoms: int) -> bool:
        """Whether it adds forces, or an uncertainty of them, to a structure of that size."""
        return self.is_determined or (self.relative_error > 0 and atoms > self.largest)
