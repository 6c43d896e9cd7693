"""Disordering a region whose label has left its centre too uncertain.

A region as it was cut has one or two strange atoms among a hundred, too few to learn their kind
from. The model would creep along the edge of what it knows, a label at each step. A disordered
copy has dozens, from beyond that edge.
"""

import numpy as np
from ase import Atoms

from nnp_uq.active.regions.matter import Matter
from nnp_uq.active.regions.seams import Spacing
from nnp_uq.data.constraints import free_atoms

# In distances between neighbours: from a hot crystal's to a melt's.
_SHAKES = (0.08, 0.24)
_RATTLE = 0.04  # Å, within molecules too


def shaken(region: Atoms, seed: list[int]) -> Atoms:
    """Whole molecules move, and all stay as far apart as they were."""
    atoms, matter, random = region.copy(), Matter(region), np.random.default_rng(seed)
    spacing = Spacing(matter.holding(0, len(atoms)))
    is_loose = np.bincount(matter.units, ~free_atoms(atoms))[matter.units] == 0
    moves = random.normal(0, random.uniform(*_SHAKES) * spacing.shortest, (len(atoms), 3))
    atoms.positions += moves[matter.units] * is_loose[:, None]
    spacing.push_apart(atoms, matter.units, is_loose)
    atoms.rattle(_RATTLE, rng=random)
    return atoms
