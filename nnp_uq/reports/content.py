"""What a report shows, whatever it is a report of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from ase import Atoms

from nnp_uq.data.frames import Frame

MOST_POINTS = 4000
MOST_ATOMS = 20_000  # of one frame
_MOST_FRAMES, _MOST_ATOMS_IN_ALL = 1000, 120_000

Chart = dict[str, Any]


@dataclass(frozen=True)
class Shot:
    """A frame of the player. The atoms' arrays hold what it can be coloured by."""

    x: float  # on the timeline
    caption: str
    atoms: Atoms

    @classmethod
    def of_label(cls, x: float, caption: str, label: Frame) -> "Shot":
        """With the uncertainties from before the label was learned, if there was a model."""
        atoms = label.atoms.copy()
        for name in ("epistemic", "aleatoric"):
            if (values := atoms.info.get(f"atom_{name}")) is not None:
                atoms.arrays[name] = np.asarray(values)
        if "error" in label.notes:
            caption += f", largest force error {label.notes['error']:.3f} eV/Å"
        return cls(x, caption, atoms)


@dataclass(frozen=True)
class Timeline:
    axis: str
    x: Sequence[float]
    uncertainty: Sequence[float]
    threshold: Sequence[float] = ()
    marks: Mapping[str, tuple[Sequence[float], Sequence[float]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Content:
    title: str
    tone: Literal["good", "bad", "open"]
    headline: str
    details: list[str]
    timeline: Timeline
    shots: list[Shot]
    charts: list[Chart]
    dropped: list[str]


def room_for_frames(atoms: int) -> int:
    return max(min(_MOST_FRAMES, _MOST_ATOMS_IN_ALL // min(atoms, MOST_ATOMS)), 1)


def peaks(values: Sequence[float] | np.ndarray, count: int) -> list[int]:
    """The index of the largest value in each of `count` even stretches. NaN counts as least."""
    if len(values) <= count:
        return list(range(len(values)))
    ranks = np.nan_to_num(np.asarray(values, float), nan=-np.inf)
    return [int(own[ranks[own].argmax()]) for own in np.array_split(np.arange(len(ranks)), count)]


def thinning(what: str, kept: int, total: int) -> list[str]:
    if kept >= total:
        return []
    return [
        f"{kept:,} of {total:,} {what} are shown, the most uncertain of each stretch; "
        f"{total - kept:,} were dropped."
    ]
