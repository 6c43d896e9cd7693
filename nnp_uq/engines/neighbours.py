"""The edges of a rank's atoms, from LAMMPS's own neighbour list.

ML-IAP would hand them over, but it then asks for 4 bytes × atoms × edges, which no machine has
for some ten thousand atoms. So it gets no cutoff, and the list is that of `pair_style zero`.
"""

import ctypes
from typing import Any

import numpy as np

from nnp_uq.backends.native.links import select
from nnp_uq.data.pairs import COINCIDENT_DISTANCE, Pairs
from nnp_uq.errors import InputError

_INDEX_BITS = 0x1FFFFFFF  # The others mark bonded neighbours.


class Neighbours:
    def __init__(self, lmp: Any, cutoff: float) -> None:
        self._lmp, self._cutoff = lmp, cutoff
        self._candidates = np.empty((0, 5), np.int32)
        self._age: int | None = None  # of the list, in steps, at the last call

    def edges(self, numbers: np.ndarray, positions: np.ndarray, own: int) -> Pairs:
        # Whatever builds a list sets its age to 0. Counts of builds leave many of them out.
        if (age := self._lmp.extract_setting("neigh_ago")) - 1 != self._age:
            self._candidates = self._listed(own)
        self._age = age
        *edges, least = select(self._candidates, positions, np.zeros((3, 3)), self._cutoff)
        if not least >= COINCIDENT_DISTANCE**2:
            raise InputError("two atoms coincide")
        return Pairs(numbers, *edges)

    def _listed(self, own: int) -> np.ndarray:
        lmp, rows = self._lmp, []
        index = lmp.find_pair_neighlist("zero")
        atom, count, others = ctypes.c_int(), ctypes.c_int(), ctypes.POINTER(ctypes.c_int)()
        answers = [ctypes.byref(each) for each in (atom, count, others)]
        for expected in range(own):
            lmp.lib.lammps_neighlist_element_neighbors(lmp.lmp, index, expected, *answers)
            if atom.value != expected:
                raise InputError("the potential needs every atom in its neighbour list")
            rows.append(ctypes.string_at(others, 4 * count.value))
        seconds = np.frombuffer(b"".join(rows), np.int32)
        candidates = np.zeros((len(seconds), 5), np.int32)  # Ghosts need no shift by the cell.
        candidates[:, 0] = np.arange(own, dtype=np.int32).repeat([len(row) // 4 for row in rows])
        candidates[:, 1] = seconds & _INDEX_BITS
        return candidates
