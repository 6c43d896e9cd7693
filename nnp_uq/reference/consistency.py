"""Holding a reference's forces against its energies, on labels that are there anyway.

Between two structures close by, the forces at the ends foretell the change in energy. Gradients in
place of forces foretell its opposite, and forces in another unit a multiple of it.
"""

from collections import Counter, deque
from typing import NamedTuple

import numpy as np

from nnp_uq.data.frames import Frame
from nnp_uq.reference.sanity import Step

_NEIGHBOURS_KEPT = 16
_NOISE = 0.005  # eV: a smaller change in energy may be an SCF's own error
# A bond's stiffness changes by its own size within about this many Å. That limits the trapezoid
# rule, which is exact for springs.
_HARMONIC_LENGTH = 0.5
_STIFFNESS = 10.0  # eV/Å², between that of an angle and that of a bond
_PULAY_STRESS = 0.05  # eV/Å³: what a stress may lack at a low cutoff of plane waves
# No two units in use are closer: eV/bohr and eV/Å differ by 1.9.
_FACTOR = 1.5
_TO_ACCUSE, _TO_CLEAR = 3, 12  # pairs of labels
_MAJORITY = 0.75


class _Pair(NamedTuple):
    rows: tuple[int, int]
    ratio: float  # of the foretold change in energy to the true one
    verdict: str  # "right", "reversed", "large" or "small"


class ForceCheck:
    """It is shown a store's labels in turn, until they have cleared the reference."""

    def __init__(self, has_plane_waves: bool = False) -> None:
        self._pulay_stress = _PULAY_STRESS if has_plane_waves else 0.0
        self._recent: deque[tuple[int, Frame]] = deque(maxlen=_NEIGHBOURS_KEPT)
        self._pairs: list[_Pair] = []

    @property
    def is_cleared(self) -> bool:
        return sum(pair.verdict == "right" for pair in self._pairs) >= _TO_CLEAR

    def objection(self, row: int, frame: Frame) -> str | None:
        """What is wrong with the reference, going by this label and those before it."""
        if self.is_cleared:
            return None
        pairs = (
            _compared((other, row), known, frame, self._pulay_stress)
            for other, known in self._recent
        )
        new = [pair for pair in pairs if pair is not None]
        self._pairs += new
        self._recent.append((row, frame))
        for verdict in {pair.verdict for pair in new} - {"right"}:
            against = [pair for pair in self._pairs if pair.verdict == verdict]
            # One label may be wrong by itself, and then spoils every pair that it is in.
            most_of_one = max(Counter(row for pair in against for row in pair.rows).values())
            is_general = len(against) - most_of_one >= _TO_ACCUSE
            if is_general and len(against) >= _MAJORITY * len(self._pairs):
                return _cause(float(np.median([pair.ratio for pair in against])))
        return None


def _compared(rows: tuple[int, int], one: Frame, other: Frame, pulay_stress: float) -> _Pair | None:
    """None if the two can tell nothing."""
    if (step := Step.between(one, other)) is None:
        return None
    assert one.energy is not None and other.energy is not None
    change, foretold = other.energy - one.energy - step.by_stress, step.by_forces
    moves = np.linalg.norm(step.moves, axis=1)
    curvatures = np.linalg.norm(np.asarray(other.forces) - one.forces, axis=1) * moves
    error = float(np.linalg.norm(curvatures * moves)) / _HARMONIC_LENGTH
    # Across a barrier the forces at the ends can be alike, and say nothing of the way between.
    hidden = _STIFFNESS * float(np.linalg.norm(moves**3)) / _HARMONIC_LENGTH
    if max(abs(change), abs(foretold)) <= hidden:
        return None
    # A stress is the less exact, as plane waves change with the cell.
    if abs(change) < _NOISE + abs(step.by_stress) or abs(foretold) <= error:
        return None
    ratio = foretold / change
    if 1 / _FACTOR < ratio < _FACTOR:
        return _Pair(rows, ratio, "right")
    swelling = abs(other.atoms.cell.volume - one.atoms.cell.volume)
    if abs(foretold - change) <= error + pulay_stress * swelling:
        return None
    return _Pair(rows, ratio, "reversed" if ratio < 0 else "large" if ratio > 1 else "small")


def _cause(ratio: float) -> str:
    cause = "It seems to return gradients, whose sign is the opposite of the forces'"
    return (
        f"the reference's forces do not belong to its energies: they foretell {ratio:.2g} times "
        "the changes in energy between its labels. "
        + (cause if ratio < 0 else "Forces must be in eV/Å, and energies in eV")
    )
