"""How much of a long run fits in a page, and which part of it is kept."""

from collections.abc import Sequence

import numpy as np

MOST_POINTS = 4000  # of one series
MOST_ATOMS = 20_000  # of one frame
MOST_FRAMES, _MOST_ATOMS_IN_ALL = 1000, 120_000


def room_for_frames(atoms: int) -> int:
    return max(min(MOST_FRAMES, _MOST_ATOMS_IN_ALL // min(atoms, MOST_ATOMS)), 1)


def peaks(values: Sequence[float] | np.ndarray, count: int) -> list[int]:
    """The index of the largest value in each of `count` even stretches. NaN counts as least."""
    if len(values) <= count:
        return list(range(len(values)))
    ranks = np.nan_to_num(np.asarray(values, float), nan=-np.inf)
    stretches = np.array_split(np.arange(len(ranks)), count) if count else []
    return [int(own[ranks[own].argmax()]) for own in stretches]


def what_was_dropped(what: str, kept: int, total: int) -> list[str]:
    if kept >= total:
        return []
    return [
        f"{kept:,} of {total:,} {what} are shown, the worst of each stretch, "
        f"which leaves out {total - kept:,}."
    ]
