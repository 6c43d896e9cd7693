"""Uncertainty about distances that training never showed, from features that no training can bend.

A network fitted to a few dozen frames may learn features that pass over two hydrogen atoms coming
close. Its own leverage then misses what these plain sums over neighbours see.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ase.data import covalent_radii

from nnp_uq.data.pairs import Pairs

_POWERS = 4  # of (bond length / distance)², from the zeroth
_RIDGE, _RESOLUTION = 1e-6, 1e-9
# An atom with this many times the usual leverage has nearly twice the epistemic variance.
_DOUBLING = 2.0
# It is a second opinion, and may triple an uncertainty at most.
MOST_NOVELTY = 9.0


@dataclass(frozen=True, eq=False)
class Spacing:
    """Per element, the leverage of an atom's sums over each element's neighbours."""

    elements: np.ndarray  # (E,) sorted
    centres: np.ndarray  # (E, F)
    whitening: np.ndarray  # (E, F, F); zero for an element without atoms, left to the network

    @classmethod
    def fit(cls, structures: Sequence[Pairs], elements: Sequence[int], cutoff: float) -> "Spacing":
        known, width = np.array(sorted(elements)), _POWERS * len(elements)
        sums = np.concatenate([_sums(pairs, known, cutoff) for pairs in structures])
        numbers = np.concatenate([pairs.numbers for pairs in structures])
        centres, whitening = np.zeros((len(known), width)), np.zeros((len(known), width, width))
        for kind, element in enumerate(known):
            if len(own := sums[numbers == element]):
                centres[kind], whitening[kind] = own.mean(0), _whitening(own)
        return cls(known, centres, whitening)

    def novelty(self, pairs: Pairs, cutoff: float) -> Any:
        """The factor on each atom's epistemic variance, from 1 to `MOST_NOVELTY`.

        With a tensor for the pairs' vectors it is a tensor, and has their gradient.
        """
        sums, kinds = _sums(pairs, self.elements, cutoff), self.elements.searchsorted(pairs.numbers)
        centred = sums - like(sums, self.centres[kinds])
        excess = 0 * sums[:, 0]
        for kind in np.flatnonzero(np.bincount(kinds)):
            own = kinds == kind
            excess[own] = ((centred[own] @ like(sums, self.whitening[kind])) ** 2).sum(
                1
            ) / _DOUBLING
        return 1 + excess / (1 + excess / (MOST_NOVELTY - 1))


def like(other: Any, values: np.ndarray) -> Any:
    """A constant that can be reckoned with an array or with a tensor."""
    return values if isinstance(other, np.ndarray) else torch.from_numpy(values)


def _sums(pairs: Pairs, elements: np.ndarray, cutoff: float) -> Any:
    numbers, first, second, vectors, _ = pairs
    squared, radii = (vectors * vectors) @ like(vectors, np.ones(3)), covalent_radii[numbers]
    closeness = like(vectors, np.square(radii[first] + radii[second])) / squared
    kinds, width = elements.searchsorted(numbers), _POWERS * len(elements)
    ends = first * width + _POWERS * kinds[second], second * width + _POWERS * kinds[first]
    terms = [(1 - squared / cutoff**2) ** 2]
    for _ in range(1, _POWERS):
        terms.append(terms[-1] * closeness)
    slots = (np.array(ends)[:, None] + np.arange(_POWERS)[:, None]).ravel()
    if isinstance(vectors, np.ndarray):
        sums: Any = np.bincount(slots, np.concatenate(2 * terms), len(numbers) * width)
    else:
        sums = vectors.new_zeros(len(numbers) * width)
        sums = sums.index_add(0, torch.from_numpy(slots), torch.cat(2 * terms))
    return sums.reshape(-1, width) + 0.0  # Without a pair, it counts in whole numbers.


def _whitening(sums: np.ndarray) -> np.ndarray:
    """Scaled so that three in four of these atoms, each left out, have a leverage under 1."""
    (count, width), centred = sums.shape, sums - sums.mean(0)
    gram = centred.T @ centred
    ridge = (_RIDGE * gram.trace() + _RESOLUTION * np.square(sums).sum()) / width + 1e-12
    whitening = np.linalg.inv(np.linalg.cholesky(gram + ridge * np.eye(width))).T
    hats = np.square(centred @ whitening).sum(1)
    left_out = hats / np.maximum(1 - hats - 1 / count, 1e-12)
    return whitening / np.sqrt(max(np.quantile(left_out, 0.75), 1 / count))
