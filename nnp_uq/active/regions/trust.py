"""When a box is trusted: at most one atom in a thousand is to miss the tolerance."""

import numpy as np

# An atom at this many times the threshold has about a one in five chance to miss it, and one at the
# threshold over this factor has one in a thousand. So few may be near the first, and most must be
# under the second.
STRAYING, _STRAYS = 2.0, 0.002


def uncertainty_of_box(free: np.ndarray, is_learned: np.ndarray | bool = False) -> float:
    """The least threshold under which atoms with these uncertainties are trusted.

    An atom whose own region has just been learned may stray too: no label would tell more of it.
    """
    place = -1 - int(_STRAYS * len(free))
    but_strays = np.partition(np.where(is_learned, 0, free), place)[place]
    return float(np.max([but_strays, free.max() / STRAYING, _uncertainty_of_bulk(free)]))


def _uncertainty_of_bulk(free: np.ndarray) -> float:
    return STRAYING * float(np.median(free))


def labelling_limit(free: np.ndarray, threshold: float) -> float:
    """The uncertainty above which an atom is worth a label."""
    return threshold / STRAYING if _uncertainty_of_bulk(free) > threshold else threshold
