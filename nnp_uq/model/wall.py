"""A repulsion between atoms that come closer than in any label.

A network can do anything there, and often attracts. The wall is zero on every label, so training
need not know of it. It is a guess, so all of its force counts as uncertainty.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii

from nnp_uq.data.frames import Frame
from nnp_uq.data.pairs import Pairs
from nnp_uq.model.core import ELEMENT_ROWS

# It starts at this share of the shortest labelled distance: hotter dynamics goes a little below it.
_ONSET = 0.95
_HEIGHT = 100.0  # eV; it has to outweigh a network that was fitted to a few dozen frames
_RADII = np.maximum(covalent_radii, 0.4)
_BONDS = _RADII[:, None] + _RADII
_CONTACTS = 2 * _BONDS  # Atoms further apart than this do not touch, whatever the labels lack.


class Contacts(NamedTuple):
    """The pairs that are within the wall."""

    first: np.ndarray
    second: np.ndarray
    vectors: np.ndarray
    energies: np.ndarray
    slopes: np.ndarray  # of each energy, by its vector


@dataclass(frozen=True, eq=False)
class Wall:
    elements: np.ndarray  # (E,) sorted
    shortest: np.ndarray  # (E, E) Å; the cutoff for a pair that no label holds

    @classmethod
    def of(cls, frames: Iterable[Frame], cutoff: float, *earlier: "Wall | None") -> "Wall":
        """For these labels, and for those that the earlier walls were made of."""
        shortest, is_present = np.full(_BONDS.shape, cutoff), np.zeros(ELEMENT_ROWS, bool)
        for wall in filter(None, earlier):
            block = np.ix_(wall.elements, wall.elements)
            shortest[block] = np.minimum(shortest[block], wall.shortest)
            is_present[wall.elements] = True
        for frame in frames:
            numbers, first, second, vectors, _ = frame.pairs(cutoff)
            lengths = np.linalg.norm(vectors, axis=1)
            np.minimum.at(shortest, (numbers[first], numbers[second]), lengths)
            is_present[numbers] = True
        elements = np.flatnonzero(is_present)
        return cls(elements, np.minimum(shortest, shortest.T)[np.ix_(elements, elements)])

    @cached_property
    def _squared_onsets(self) -> np.ndarray:
        onsets, block = np.zeros(_BONDS.shape), np.ix_(self.elements, self.elements)
        onsets[block] = np.minimum(_ONSET * self.shortest, _CONTACTS[block])
        return onsets**2

    @cached_property
    def _squared_reach(self) -> float:
        return float(self._squared_onsets.max())

    def contacts(self, pairs: Pairs) -> Contacts | None:
        """With b the bond length and u = b²/r² − b²/onset², the energy is height × u³/(1 + u)^1.5.

        It starts softly for a contact and steeply for a bond. It ends as 1/r³, since a network
        can attract by hundreds of eV/Å at half a bond length.
        """
        numbers, first, second, vectors, _ = pairs
        squared = np.einsum("pi,pi->p", vectors, vectors)
        near = (squared < self._squared_reach).nonzero()[0]
        onsets = self._squared_onsets[numbers[first[near]], numbers[second[near]]]
        if not (is_within := squared[near] < onsets).any():
            return None
        within = near[is_within]
        first, second, squared = first[within], second[within], squared[within]
        bonds = _BONDS[numbers[first], numbers[second]] ** 2
        depths = bonds / squared - bonds / onsets[is_within]
        energies = _HEIGHT * depths**3 / (1 + depths) ** 1.5
        by_depth = _HEIGHT * depths**2 * (3 + 1.5 * depths) / (1 + depths) ** 2.5
        slopes = (-2 * by_depth * bonds / squared**2)[:, None] * vectors[within]
        return Contacts(first, second, vectors[within], energies, slopes)
