"""The formal charges and unpaired electrons of a box, from which a region has its own."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from ase.formula import Formula
from ase.symbols import symbols2numbers

from nnp_uq.active.regions.matter import Matter
from nnp_uq.data.compositions import formula_of
from nnp_uq.data.elements import USUAL_CHARGES
from nnp_uq.data.state import own_state
from nnp_uq.errors import InputError

_ANIONIC = symbols2numbers("OS")


class FormalStates(NamedTuple):
    """By atom. The first of a molecule, or of a piece of one, holds all of its own."""

    charges: np.ndarray
    spins: np.ndarray  # Unpaired electrons are taken to be parallel.


def by_formula(values: Mapping[str, int]) -> dict[str, int]:
    """Spelled as `formula_of` does, so that OH and HO are the same."""
    try:
        return {
            formula_of(np.array(symbols2numbers(list(Formula(k))))): v for k, v in values.items()
        }
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{', '.join(values)}: give formulas, such as Na or OH ({error})"
        ) from None


def usual_states(matter: Matter) -> FormalStates | None:
    """Of a salt or an oxide, if its ions' usual charges add up to the box's."""
    numbers, state = matter.box.numbers, own_state(matter.box)
    is_lone = np.bincount(matter.molecules)[matter.molecules] == 1
    usual = USUAL_CHARGES[numbers]
    is_salt = is_lone.all() and usual.all() and usual.min() < 0 < usual.max()
    if not is_salt or usual.sum() != (state.charge or 0) or state.spin:
        return None
    return FormalStates(usual, 0 * usual)


def formal_states(
    matter: Matter, charges: Mapping[str, int], spins: Mapping[str, int]
) -> FormalStates:
    """From those that are given by formula. What is not given has none."""
    numbers, states = matter.box.numbers, FormalStates(*np.zeros((2, len(matter.box)), int))
    leaders, members = np.unique(matter.molecules, return_inverse=True)
    elements, kinds = np.unique(numbers, return_inverse=True)
    counts = np.zeros((len(leaders), len(elements)), int)
    np.add.at(counts, (members, kinds), 1)
    compositions, species = np.unique(counts, axis=0, return_inverse=True)
    for index, composition in enumerate(compositions):
        formula, own = formula_of(np.repeat(elements, composition)), leaders[species == index]
        charge, spin = charges.get(formula, 0), spins.get(formula, 0)
        if (composition @ elements - charge - spin) % 2:
            raise InputError(
                f"{formula} has an odd number of electrons left over: give it a charge, as in "
                f"--ion-charge {formula}=-1, or unpaired electrons under radical_spins"
            )
        states.charges[own], states.spins[own] = charge, spin
    for molecule in np.unique(matter.molecules[matter.cut_bonds.first]):
        _share_out(matter, molecule, states)
    return states


def _share_out(matter: Matter, molecule: int, states: FormalStates) -> None:
    """A capped piece with an odd number of electrons is an ion: an anion if it ends in O or S."""
    numbers, own = matter.box.numbers, np.flatnonzero(matter.molecules == molecule)
    is_end = np.isin(numbers[own], _ANIONIC) & (matter.degrees[own] == 1)
    _, firsts, pieces = np.unique(matter.units[own], return_index=True, return_inverse=True)
    caps = np.bincount(matter.cut_bonds.first, minlength=len(numbers))[own]
    is_ion = np.bincount(pieces, numbers[own] + caps) % 2 == 1
    found = is_ion * np.where(np.bincount(pieces, is_end), -1, 1)
    if found.sum() != (given := states.charges[molecule]) or states.spins[molecule]:
        formula = formula_of(numbers[own])
        raise InputError(
            f"{formula} has to be cut, and its groups' charges add up to {found.sum()}, where it "
            f"has {given} and {states.spins[molecule]} unpaired electrons. If it is an ion, "
            f"give --ion-charge {formula}={found.sum()}. A radical must fit in a region"
        )
    states.charges[molecule] = 0
    states.charges[own[firsts]] = found
