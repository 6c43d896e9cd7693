"""The magnetic state that a cell's initial moments select.

Most programs compute a cell without moments unpolarised, and keep the order of one with moments.
The network sees neither, so such labels would contradict each other.
"""

from collections.abc import Iterator

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from nnp_uq.data.compositions import formula_of

# In `atoms.info`, of a frame from a model that did not keep its moments.
MOMENTS_UNKNOWN = "moments_unknown"
# Those with open d or f shells. Oxygen, in contrast, has a moment in O₂ and none in water.
_MAGNETIC_ELEMENTS = {*range(21, 30), *range(39, 48), *range(57, 80), *range(89, 104)}
_INDUCED = 0.25  # of the largest moment: a smaller one says nothing of the order
_UNPOLARISED = "no initial moments"


def magnetic_states(atoms: Atoms) -> Iterator[tuple[str, str]]:
    """Each substance in the cell with its state. Labels must agree on those that they share."""
    is_lone_atom = len(atoms) == 1 and atoms.cell.volume > 200  # Å³, twice that of caesium
    if not atoms.pbc.any() or is_lone_atom or MOMENTS_UNKNOWN in atoms.info:
        return
    moments = atoms.get_initial_magnetic_moments().reshape(len(atoms), -1)
    elements, counts = np.unique(atoms.numbers, return_counts=True)
    magnetic = sorted(_MAGNETIC_ELEMENTS.intersection(elements.tolist()))
    if magnetic:  # A supercell is the same substance.
        counts //= np.gcd.reduce(counts)
    yield formula_of(np.repeat(elements, counts)), _order(moments)
    for number in magnetic:
        if not moments.any():
            yield f"{chemical_symbols[number]} atoms", _UNPOLARISED
        elif moments[atoms.numbers == number].any():
            yield f"{chemical_symbols[number]} atoms", "initial moments"


def _order(moments: np.ndarray) -> str:
    if not moments.any():
        return _UNPOLARISED
    along = moments @ moments[np.linalg.norm(moments, axis=1).argmax()]
    is_opposed = along.min() < -_INDUCED * along.max()
    return "opposed initial moments" if is_opposed else "parallel initial moments"
