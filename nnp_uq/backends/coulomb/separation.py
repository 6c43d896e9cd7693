"""Finding the fragments of a structure that lie out of each other's sight."""

import numpy as np

from nnp_uq.backends.coulomb.transfer_kernels import connect
from nnp_uq.data.frames import Frame
from nnp_uq.data.pairs import Pairs
from nnp_uq.model.coulomb import Coulomb
from nnp_uq.model.fragments import Fragment

# Over this many Å short of the cutoff, a neighbour fades from the network's sight.
FADING = 1.0


def roots_of(pairs: Pairs, reach: float) -> np.ndarray:
    """Each atom's fragment, named by its first atom."""
    return connect(*pairs[1:4], len(pairs.numbers), reach)


def members_of(roots: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(roots, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(roots[order])) + 1)


def fragments_of(frame: Frame, cutoff: float) -> list[np.ndarray]:
    """The atoms of each part that has no neighbour in another."""
    return members_of(roots_of(frame.pairs(cutoff), cutoff))


def hiddenness(pairs: Pairs, roots: np.ndarray, cutoff: float, count: int) -> np.ndarray:
    """By root: from 0 for a fragment that touches another, to 1 for one that sees none."""
    ends = roots[pairs.first], roots[pairs.second]
    between = np.flatnonzero(ends[0] != ends[1])
    gaps = np.linalg.norm(pairs.vectors[between], axis=1) - (cutoff - FADING)
    hidden = np.ones(count)
    for end in ends:
        np.multiply.at(hidden, end[between], np.sin(np.pi / 2 * gaps / FADING) ** 2)
    return hidden


def charge_errors(
    term: Coulomb, numbers: np.ndarray, charges: np.ndarray, roots: np.ndarray, hidden: np.ndarray
) -> np.ndarray:
    """For each atom of one structure, how far its fragment's charge may be off, times its
    hiddenness."""
    errors, total, found = np.zeros(len(numbers)), round(charges.sum()), {}
    for own in members_of(roots):
        if 2 * len(own) <= len(numbers):  # The main one has what the others leave.
            charge, is_apart = round(float(charges[own].sum()), 9), bool(hidden[own[0]] == 1)
            if (key := (numbers[own].tobytes(), charge, is_apart)) not in found:  # as in a gas
                fragment = Fragment(numbers[own], total, charge, is_apart)
                found[key] = term.fragments.error(fragment, term.largest)
            errors[own] = found[key]
    return errors * hidden
