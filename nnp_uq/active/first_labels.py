"""Starting from nothing: the structures that are labelled until a model can judge itself."""

from collections.abc import Iterator

import numpy as np
from ase import Atoms

# So many labels make a first model. The later ones test it, and so calibrate it.
FIRST_LABELS = 3
# In Å, in turn. The small ones teach the bonds; only the large ones reach far along soft modes.
_RATTLES = (0.03, 0.06, 0.1)
_STRAIN = 0.01
MAX_RATTLES = 20


def rattled_copies(atoms: Atoms, seed: int) -> Iterator[Atoms]:
    return (rattled(atoms, seed, attempt) for attempt in range(MAX_RATTLES))


def rattled(atoms: Atoms, seed: int, attempt: int) -> Atoms:
    copy, random = atoms.copy(), np.random.default_rng([seed, attempt])
    copy.rattle(_RATTLES[attempt % len(_RATTLES)], rng=random)  # It obeys constraints.
    if atoms.pbc.all() and not atoms.constraints:
        strain = random.normal(0, _STRAIN / 2, (3, 3)) + random.normal(0, _STRAIN) * np.eye(3)
        copy.set_cell(atoms.cell @ (np.eye(3) + (strain + strain.T) / 2), scale_atoms=True)
    return copy
