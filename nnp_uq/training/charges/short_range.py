"""A linear stand-in for what the network will learn: pair and three-body forces within its cutoff.

Charges are fitted beside it, so that they answer only for the forces from further away.
"""

import numpy as np
from scipy.interpolate import BSpline
from scipy.sparse import coo_array

from nnp_uq.data.pairs import Pairs

_SPLINES, _NEAREST = 16, 0.7  # of a pair's force, and the Å from which they run
_POWERS = np.array([2, 4, 8])  # of the three-body terms' radial functions
_MOST_KINDS = 3  # that those tell apart among the neighbours


def short_range_forces(pairs: Pairs, kinds: np.ndarray, count: int, cutoff: float) -> np.ndarray:
    """(3N, terms). `kinds` has each atom's, of `count`."""
    centres, others = np.r_[pairs.first, pairs.second], np.r_[pairs.second, pairs.first]
    lengths = np.tile(np.linalg.norm(pairs.vectors, axis=1), 2)
    units, size = np.r_[pairs.vectors, -pairs.vectors] / lengths[:, None], len(kinds)

    def summed(slopes: np.ndarray, blocks: np.ndarray, block_count: int) -> np.ndarray:
        """From each edge's (3, terms) gradient, with the terms in the edge's block."""
        places = np.r_[centres, others] * block_count + np.tile(blocks, 2)
        entries = np.repeat([1.0, -1.0], len(blocks)), (places, np.tile(np.arange(len(blocks)), 2))
        flat = slopes.reshape(len(blocks), 3 * slopes.shape[2])
        forces = coo_array(entries, (size * block_count, len(blocks))) @ flat
        return forces.reshape(size, block_count, 3, -1).swapaxes(1, 2).reshape(3 * size, -1)

    knots = _NEAREST + (cutoff - _NEAREST) / (_SPLINES - 3) * np.arange(-3, _SPLINES + 1)
    splines = BSpline(knots, np.eye(_SPLINES), 3)(lengths.clip(_NEAREST, cutoff))
    low, high = np.sort([kinds[centres], kinds[others]], 0)
    blocks = high * (high + 1) // 2 + low
    by_pairs = summed(units[:, :, None] * splines[:, None], blocks, count * (count + 1) // 2)

    seen = count if count <= _MOST_KINDS else 1
    sorts = kinds[others] % seen
    slopes = _three_body(centres, sorts, (size, seen), lengths / cutoff, units) / cutoff
    # An edge may be either of a term's two, so both orders add up.
    halves = summed(slopes, kinds[centres] * seen + sorts, count * seen)
    halves = halves.reshape(3 * size, count, channels := seen * len(_POWERS), channels, 3)
    by_triples = (halves + halves.swapaxes(2, 3))[:, :, *np.triu_indices(channels)]
    return np.hstack([by_pairs, by_triples.reshape(3 * size, -1)])


def _three_body(
    centres: np.ndarray,
    sorts: np.ndarray,
    shape: tuple[int, int],
    lengths: np.ndarray,
    units: np.ndarray,
) -> np.ndarray:
    """The gradient of Σ R(r) R′(r′) cosˡ θ by each edge as r: for each R, R′ and l up to 2."""
    room = 1 - lengths[:, None] ** 2
    values, rates = room**_POWERS, -2 * _POWERS * lengths[:, None] * room ** (_POWERS - 1)
    outer = (units[:, :, None] * units[:, None]).reshape(-1, 9)
    moments = np.column_stack([np.ones(len(units)), units, outer])
    sums = np.zeros((*shape, len(_POWERS), 13))
    np.add.at(sums, (centres, sorts), values[:, :, None] * moments[:, None])
    theirs = sums.reshape(shape[0], -1, 13)[centres]
    turned = np.einsum("ecab,eb->eca", theirs[..., 4:].reshape(*theirs.shape[:2], 3, 3), units)
    by_unit = np.stack([0 * turned, theirs[..., 1:4], 2 * turned], 2)
    along = np.einsum("ecla,ea->ecl", by_unit, units)
    across = (by_unit - along[..., None] * units[:, None, None]).transpose(0, 3, 1, 2)
    angular = np.stack([theirs[..., 0], along[..., 1], along[..., 2] / 2], 2)
    slopes = (units[:, :, None] * rates[:, None])[..., None, None] * angular[:, None, None]
    slopes += (values / lengths[:, None])[:, None, :, None, None] * across[:, :, None]
    return slopes.reshape(len(units), 3, 3 * len(_POWERS) * theirs.shape[1])
