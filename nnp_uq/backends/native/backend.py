"""The native back end: a neighbour list with a skin, and an engine for each member of a model."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms

from nnp_uq.allocation import check_bytes
from nnp_uq.backends.native.engine import Engine, bytes_per_atom
from nnp_uq.backends.native.skin import SKIN, SkinList
from nnp_uq.data.pairs import Pairs, estimate_slots, joined
from nnp_uq.model.potential import Potential

# While the list is searched and sorted, for each neighbour within the cutoff and the skin.
_BYTES_PER_SLOT = 100
_SURELY_SMALL = 1000  # atoms


class Native:
    name = "native"

    def __init__(self, members: Sequence[Potential]) -> None:
        self._shape = members[0].network.shape
        self._list = SkinList(self._shape.cutoff, self._check_structure)
        self._engines: list[Engine] = []
        self.use(members)

    def __reduce__(self) -> tuple[type, tuple[Sequence[Potential]]]:
        """Copied one by one, the working arrays would no longer be those that the kernels write."""
        return Native, (self._members,)

    def use(self, members: Sequence[Potential]) -> None:
        self._members = members
        if len(members) != len(self._engines):
            self._engines = [Engine(member) for member in members]
            return
        for engine, member in zip(self._engines, members, strict=True):
            engine.use(member)

    def pairs(self, atoms: Atoms) -> Pairs:
        return self._list.pairs(atoms)

    def observe(self, structures: Sequence[Pairs]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each member's table of atoms, and its features until the next call."""
        pairs = joined(structures)
        if (atoms := len(pairs.numbers)) > _SURELY_SMALL:
            self._check_size(atoms, 2 * len(pairs.first))
        return [(engine.table(pairs), engine.features(atoms)) for engine in self._engines]

    def _check_structure(self, atoms: Atoms) -> None:
        widening = (1 + SKIN / self._shape.cutoff) ** 3
        self._check_size(len(atoms), widening * estimate_slots(atoms, self._shape.cutoff))

    def _check_size(self, atoms: int, slots: float) -> None:
        per_atom = len(self._engines) * bytes_per_atom(self._shape)
        check_bytes(atoms * per_atom + slots * _BYTES_PER_SLOT)
