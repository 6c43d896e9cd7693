"""What a structure's constraints do to it."""

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian, FixScaled


def free_atoms(atoms: Atoms) -> np.ndarray:
    """A mask. An atom that is held along some directions only counts as free."""
    free = np.ones(len(atoms), bool)
    for constraint in atoms.constraints:
        is_partial = isinstance(constraint, FixCartesian | FixScaled)
        if isinstance(constraint, FixAtoms) or (is_partial and np.all(constraint.mask)):
            free[constraint.index] = False
    return free


def worst_error(forces: np.ndarray, truth: np.ndarray, free: np.ndarray) -> float:
    """The longest force error of a free atom, which is what a tolerance is about."""
    return float(np.linalg.norm(forces - truth, axis=1)[free].max(initial=0))


def restraint_energy(atoms: Atoms) -> float:
    """Of springs and fields, whose forces ASE adds to the calculator's."""
    restraints = (each for each in atoms.constraints if hasattr(each, "adjust_potential_energy"))
    return sum(restraint.adjust_potential_energy(atoms) for restraint in restraints)
