"""What the elements and compositions alone say of the Coulomb term's shape."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.linalg import null_space

from nnp_uq.data.elements import ELECTRONEGATIVITIES
from nnp_uq.data.frames import Frame
from nnp_uq.model.offsets import composition, span_of

# The weights grow as the cube of the kinds.
_MOST_KINDS = 6


def kinds_of(elements: Sequence[int]) -> np.ndarray:
    """For every atomic number. Where elements are many, those of like electronegativity share."""
    places = ELECTRONEGATIVITIES.copy()
    places[1] = -10  # Hydrogen is like no other.
    own = np.arange(len(elements))
    if len(elements) > _MOST_KINDS:
        own = fcluster(linkage(places[elements, None], "ward"), _MOST_KINDS, "maxclust") - 1
    kinds = own[np.abs(places[:, None] - places[elements]).argmin(1)].astype(np.int64)
    kinds[elements] = own
    return kinds


def neutral_ions(patterns: np.ndarray, frames: Sequence[Frame]) -> np.ndarray:
    """The sums of these rows of charges by element that keep each neutral molecule neutral."""
    molecules = [f for f in frames if not (f.atoms.pbc.any() or f.charge)]
    shares = {(composition(f.atoms.numbers) / len(f)).tobytes() for f in molecules}
    # A charge that all atoms have alike changes nothing, so one structure may fix it.
    rows = [np.frombuffer(each) for each in sorted(shares)]
    span = span_of(rows or [composition(frames[0].atoms.numbers)])
    return null_space(span @ patterns.T, 1e-9).T @ patterns
