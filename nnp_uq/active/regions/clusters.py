"""A region as a cluster of whole molecules."""

from collections.abc import Mapping

import numpy as np
from ase import Atoms

from nnp_uq.active.regions.matter import Matter
from nnp_uq.data.compositions import formula_of
from nnp_uq.data.records import Region
from nnp_uq.data.state import State
from nnp_uq.errors import InputError

# The core is this share of a cluster's atoms, from its centre.
_CORE = 0.2


def cut_cluster(matter: Matter, centre: int, most: int) -> tuple[Atoms, Region]:
    """The nearest molecules, up to the first that does not fit."""
    near = matter.holding(centre, most + 1)
    _, firsts, sizes = np.unique(near.units, return_index=True, return_counts=True)
    order = np.argsort(firsts)
    fitting = near.units[firsts[order][np.cumsum(sizes[order]) <= most]]
    kept = np.flatnonzero(np.isin(near.units, fitting))
    core = np.arange(len(kept)) < max(_CORE * len(kept), 1)
    return Atoms(near.numbers[kept], near.positions[kept]), Region(near.indices[kept], core)


def state_of_units(
    numbers: np.ndarray, units: np.ndarray, charges: Mapping[str, int], spins: Mapping[str, int]
) -> State:
    """The sum of the molecules' own. Unpaired electrons are taken to be parallel."""
    charge = spin = 0
    order = np.argsort(units, kind="stable")
    for own in np.split(numbers[order], np.flatnonzero(np.diff(units[order])) + 1):
        formula = formula_of(own)
        own_charge, own_spin = charges.get(formula, 0), spins.get(formula, 0)
        if (own.sum() - own_charge - own_spin) % 2:
            raise InputError(
                f"{formula} has an odd number of electrons left over: give it a charge, as in "
                f"--ion-charge {formula}=-1, or unpaired electrons under radical_spins"
            )
        charge, spin = charge + own_charge, spin + own_spin
    return State(charge, spin)
