"""A neighbour list that is searched anew only when atoms have moved far enough to need it."""

from collections.abc import Callable

import numpy as np
from ase import Atoms

from nnp_uq.backends.native.links import farthest_move, select
from nnp_uq.data.pairs import COINCIDENT_DISTANCE, Pairs, find_candidates, find_pairs

SKIN = 0.6


class SkinList:
    """Its pairs are in a fixed order, so a resumed run gets the same bits as an unbroken one."""

    def __init__(self, cutoff: float, before_search: Callable[[Atoms], None]) -> None:
        self.cutoff, self._before_search = cutoff, before_search
        self._candidates = np.empty((0, 5), np.int32)
        self._positions, self._cell = np.empty((0, 3)), np.zeros((3, 3))
        self._pbc = b""

    def pairs(self, atoms: Atoms) -> Pairs:
        positions = np.ascontiguousarray(atoms.positions, float)
        cell = np.multiply(atoms.cell.array, atoms.pbc[:, None], order="C")
        if not self._is_complete(positions, cell, atoms.pbc):
            self._before_search(atoms)
            self._candidates = find_candidates(atoms, self.cutoff, SKIN)
            self._positions, self._cell, self._pbc = positions.copy(), cell, atoms.pbc.tobytes()
        first, second, vectors, least = select(self._candidates, positions, cell, self.cutoff)
        if least < COINCIDENT_DISTANCE**2:
            return find_pairs(atoms, self.cutoff)  # It names the atoms.
        return Pairs(atoms.numbers, first, second, vectors)

    def _is_complete(self, positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray) -> bool:
        if positions.shape != self._positions.shape or pbc.tobytes() != self._pbc:
            return False
        carried, reach = self._positions, self.cutoff + SKIN
        if cell.tobytes() != self._cell.tobytes():
            if not np.isfinite(cell).all():
                return False
            # An unlisted pair was beyond `reach`, and the strain shortens it only so much.
            strain = np.linalg.pinv(self._cell) @ (cell - self._cell)
            carried, reach = carried + carried @ strain, reach * (1 - np.linalg.norm(strain, 2))
        return bool(2 * farthest_move(positions, carried) < reach - self.cutoff)
