"""What one term of a model adds to one structure."""

from collections.abc import Sequence, Sized
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.data.pairs import Pairs
from nnp_uq.model.reported import Reported


class Batch(NamedTuple):
    """What a term is asked about."""

    pairs: Pairs  # of all the structures, joined
    structures: Sequence[Atoms]
    shares_virial: bool = False  # whether each atom's virial is wanted
    features: np.ndarray | None = None  # from the network that learns, for the later terms


class Contribution(NamedTuple):
    table: np.ndarray  # each atom's energy, force and virial
    epistemic: np.ndarray
    aleatoric: np.ndarray
    energy_deviation: float
    is_familiar: bool  # like the structures on which that deviation was calibrated
    law: Reported | None = None  # of a network
    drift: float = 0.0
    charges: np.ndarray | None = None
    is_taught: bool = True  # whether a teacher's label can lower its uncertainty
    shares_virial: bool = True  # If not, only the virials' sum has a meaning.


def rows_of(structures: Sequence[Sized]) -> list[slice]:
    """Of structures that are joined."""
    return [slice(*ends) for ends in pairwise([0, *accumulate(map(len, structures))])]
