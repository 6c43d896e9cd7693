"""Choosing sets of items that are uncertain, and unlike those that were chosen before them."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_triangular

# The variance that a label leaves, where a usual training item has 1.
_LABEL_NOISE = 1.0
# Squared distances to the nearest chosen item, over the item's own leverage: at the first its
# variance is halved, and a set that lies wholly within the second is a copy.
_ALIKE, _COPY = 0.1, 1e-3


class _Group:
    """The items that share one Gram matrix, which their features are whitened by."""

    def __init__(self, features: np.ndarray) -> None:
        self.features = features
        self.covariance = np.eye(features.shape[1])
        self.taken = np.empty((0, features.shape[1]))

    def learn(self, rows: np.ndarray) -> np.ndarray:
        """Woodbury's update. Returns the leverage that each of the group's items loses."""
        new = self.features[rows].astype(float)
        self.taken = np.vstack([self.taken, new])
        # No more rows than features, and the same Gram matrix.
        new = np.asarray(np.linalg.qr(new, mode="r"))
        projected = new @ self.covariance
        factor = np.linalg.cholesky(projected @ new.T + _LABEL_NOISE * np.eye(len(new)))
        update = solve_triangular(factor, projected, lower=True)
        self.covariance -= update.T @ update
        return np.square(self.features @ update.T.astype(self.features.dtype)).sum(1, dtype=float)

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        own = self.features[rows].astype(float)
        squares = np.square(self.taken).sum(1) - 2 * own @ self.taken.T
        return np.maximum(squares.min(1, initial=np.inf) + np.square(own).sum(1), 0)


def choose(
    features: np.ndarray,
    groups: np.ndarray,
    variances: np.ndarray,
    sizes: np.ndarray,
    costs: np.ndarray | None = None,
) -> Iterator[tuple[int, float]]:
    """Sets, best first, each with the largest deviation that the earlier ones would leave it.

    The items of a set follow each other, `sizes` of them. `features` are whitened, so that their
    squared length is the leverage. Copies of an earlier set never come. With `costs`, a set is
    judged by what it teaches for its own.
    """
    costs = np.ones(len(sizes)) if costs is None else costs
    starts = np.cumsum(sizes) - sizes
    members = {group: np.flatnonzero(groups == group) for group in np.unique(groups)}
    states = {group: _Group(features[items]) for group, items in members.items()}
    first = np.einsum("ij,ij->i", features, features, dtype=float) + 1e-12
    leverage, novelty = first.copy(), np.ones(len(first))
    is_open = np.ones(len(sizes), bool)

    def parts(index: int) -> Iterator[tuple[int, np.ndarray]]:
        span = starts[index], starts[index] + sizes[index]
        for group, items in members.items():
            if len(rows := np.arange(*np.searchsorted(items, span))):
                yield group, rows

    while True:
        left = variances * np.maximum(leverage / first, 1e-9)
        # Between the largest, which is blind to the rest, and the sum, which favours large sets.
        scores = np.where(is_open, np.add.reduceat(np.square(left * novelty), starts) / costs, -1)
        # Once many items are in, one more lowers its own leverage little, and a near-copy of it
        # would come next. Distances catch that. They only shrink, so only leaders need them anew.
        measured = set()
        while (best := int(scores.argmax())) not in measured and is_open[best]:
            measured.add(best)
            farthest = 0.0
            for group, rows in parts(best):
                items = members[group][rows]
                distances = np.minimum(states[group].nearest(rows) / (first[items] + 1), 1e9)
                novelty[items] = distances / (distances + _ALIKE)
                farthest = max(farthest, distances.max())
            own = slice(starts[best], starts[best] + sizes[best])
            is_open[best] = farthest > _COPY
            gain = np.square(left[own] * novelty[own]).sum()
            scores[best] = gain / costs[best] if is_open[best] else -1
        if not is_open[best]:
            return
        own = slice(starts[best], starts[best] + sizes[best])
        yield best, float(np.sqrt(np.max(left[own] * novelty[own])))
        is_open[best] = False
        for group, rows in parts(best):
            leverage[members[group]] -= states[group].learn(rows)
