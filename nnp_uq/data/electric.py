"""Whether a file's partial charges and dipoles are what their names say."""

from collections.abc import Callable, Sequence

import numpy as np
from ase import Atoms

from nnp_uq.data.frames import Frame
from nnp_uq.data.source import Source
from nnp_uq.data.state import own_state
from nnp_uq.errors import InputError

_ROUNDING = 0.1  # e, of the charges' sum
# A debye is a fifth of an e Å. No scheme of charges is that far off.
_MOST_RATIO, _ALIGNED = 3.2, 0.8

Note = Callable[[str], None]


def checked_charges(atoms: Atoms, charges: np.ndarray | None, note: Note) -> np.ndarray | None:
    if charges is None or abs(charges.sum() - (own_state(atoms).charge or 0)) < _ROUNDING:
        return charges
    note(
        "partial charges are left out where they do not add up to the structure's charge: "
        "if it is an ion, declare that, as in charge=-1"
    )
    return None


def check_dipole_unit(frames: Sequence[Frame], source: Source) -> None:
    """Against the dipoles of the partial charges, where a neutral frame has both."""
    if source.fixes_units or "dipole" in source.known_units:
        return
    both = [
        (frame.dipole, frame.charges @ frame.atoms.positions)
        for frame in frames
        if frame.dipole is not None and frame.charges is not None and not frame.charge
    ]
    if not both:
        return
    given, summed = np.swapaxes(both, 0, 1).reshape(2, -1)
    sizes = np.linalg.norm(given), np.linalg.norm(summed)
    if given @ summed > _ALIGNED * sizes[0] * sizes[1] and sizes[0] > _MOST_RATIO * sizes[1]:
        raise InputError(
            f"{source.path}: its dipoles are {sizes[0] / sizes[1]:.1f} times those of its partial "
            "charges, as if they were in debye: give --dipole-unit debye, or e*angstrom"
        )
