"""A level of theory with its charge and spin, as format 1 records it."""

from collections.abc import Callable

from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level
from nnp_uq.errors import InputError
from nnp_uq.reference import levels


def level_of(calculator: BaseCalculator, atoms: Atoms) -> Level:
    level, (charge, spin) = levels.level_of(calculator, atoms), levels.state_of(calculator, atoms)
    if level["program"] == "tblite":
        return level | {"charge": charge, "multiplicity": (spin or 0) + 1}
    return level | {"charge": charge, "spin": spin} if level["program"] == "pyscf" else level


def relabeller(
    calculator: BaseCalculator, like: Atoms, level: Level, label: Callable[[Atoms], Frame]
) -> Callable[[Atoms], Frame | None]:
    """Labels an imported structure in the charge and spin of `like`, if the level applies to it."""

    def relabel(imported: Atoms) -> Frame | None:
        work = imported.copy()
        work.info = {k: like.info[k] for k in ("charge", "spin") if k in like.info}
        try:
            if level_of(calculator, work) != level:
                return None
        except InputError:
            return None
        return label(work)

    return relabel
