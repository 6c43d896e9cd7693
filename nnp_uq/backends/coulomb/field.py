"""The potential and the forces of fixed Gaussian charges, in any periodicity.

Each charge's energy in its own field is included. The sum is then the energy of a smooth density,
which is next to nothing for a neutral molecule, and leaves the network little to undo.
"""

import numpy as np

from nnp_uq.backends.coulomb.field_kernels import sum_pairs
from nnp_uq.backends.coulomb.mesh import Box, Mesh

SPACINGS = {"float32": 0.8, "float64": 0.25}  # Å
_FEW_ATOMS = 300
_PAIRS_PER_POINT = 8  # that take as long


class Field:
    """It keeps its mesh while the cell stays."""

    def __init__(self, dtype: str = "float32") -> None:
        self._spacing, self._box = SPACINGS[dtype], b""

    def potentials(
        self,
        positions: np.ndarray,
        charges: np.ndarray,
        periodic: np.ndarray,
        table: np.ndarray,
        start: int = 0,
        shares_virial: bool = False,
    ) -> np.ndarray:
        """Of the atoms from `start` on that the table has rows for. It gets forces and virials.

        `periodic` has the cell's periodic vectors as rows.
        """
        positions = np.ascontiguousarray(positions, float)
        if not len(periodic) and len(charges) < _FEW_ATOMS:
            return sum_pairs(positions, charges, start, table)
        box = Box.around(positions, periodic)
        points = box.points(self._spacing).prod()
        if not len(periodic) and len(charges) ** 2 < _PAIRS_PER_POINT * points:
            return sum_pairs(positions, charges, start, table)
        if (name := np.append(box.cell, [box.reach, len(periodic)]).tobytes()) != self._box:
            self._mesh, self._box = Mesh(box, self._spacing), name
        rows = slice(start, start + len(table))
        return self._mesh.potentials(positions, charges, rows, table, shares_virial)
