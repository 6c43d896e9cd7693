"""The level of theory at which a reference calculator would treat a structure."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from ase.calculators.emt import EMT

from nnp_uq.calculators.dft.calculator import PySCFCalculator
from nnp_uq.data.frames import Frame
from nnp_uq.data.level import Level
from nnp_uq.errors import InputError

# They say how a program runs, not what it computes.
_INCIDENTAL = {"verbosity", "txt", "command", "directory", "label", "ncore", "npar", "kpar"}
_INCIDENTAL |= {"max_iterations", "mixer_damping", "maxiter", "nelm"}


def level_of(calculator: BaseCalculator, atoms: Atoms) -> Level:
    """The calculator's level of theory for this structure, once it is known to apply to it."""
    if isinstance(calculator, PySCFCalculator):
        return calculator.level(atoms)
    if isinstance(calculator, EMT):
        _check_emt(atoms)
    parameters = dict(getattr(calculator, "parameters", None) or {})
    defaults = getattr(calculator, "default_parameters", None) or {}
    chosen = {
        name: _plain(value)
        for name, value in parameters.items()
        if name not in _INCIDENTAL
        and value is not None
        and (name not in defaults or _plain(value) != _plain(defaults[name]))
    }
    if type(calculator).__name__ == "TBLite":
        chosen |= _xtb_state(parameters, atoms)
    return {**chosen, "program": type(calculator).__name__.lower()}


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


def _check_emt(atoms: Atoms) -> None:
    from ase.calculators.emt import parameters

    if missing := set(atoms.get_chemical_symbols()) - set(parameters):
        raise InputError(f"EMT has no parameters for {', '.join(sorted(missing))}")


def _xtb_state(parameters: dict[str, Any], atoms: Atoms) -> Level:
    charge, multiplicity = parameters.get("charge"), parameters.get("multiplicity")
    charge = round(atoms.get_initial_charges().sum() if charge is None else charge)
    if multiplicity is None:
        multiplicity = round(abs(atoms.get_initial_magnetic_moments().sum())) + 1
    for name, key, value in (
        ("charge", "charge", charge),
        ("spin", "multiplicity", multiplicity - 1),
    ):
        if parameters.get(key) is None and atoms.info.get(name, value) != value:
            raise InputError(
                f"the structure says {name}={atoms.info[name]}, which xtb does not read: "
                f"give --{name}"
            )
    if not atoms.pbc.any() and (atoms.numbers.sum() - charge - multiplicity) % 2 == 0:
        raise InputError(
            f"charge {charge} and spin {multiplicity - 1} do not fit {atoms.get_chemical_formula()}"
            ". Spin is the number of unpaired electrons, not the multiplicity"
        )
    return {"charge": charge, "multiplicity": multiplicity}


def _plain(value: Any) -> Any:
    """As JSON would give it back, and the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    return value.__name__ if inspect.isroutine(value) else type(value).__name__
