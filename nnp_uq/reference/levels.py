"""The level of theory, and the state, in which a reference would treat a structure."""

import inspect
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from ase.calculators.emt import EMT

from nnp_uq.data.level import Level, check_same_level
from nnp_uq.data.state import State, declared_state
from nnp_uq.errors import InputError
from nnp_uq.reference.dft.calculator import PySCFCalculator

# They say how a program runs, not what it computes.
_INCIDENTAL = {"verbosity", "txt", "command", "directory", "label", "ncore", "npar", "kpar"}
_INCIDENTAL |= {"max_iterations", "mixer_damping", "maxiter", "nelm"}


def level_of(calculator: BaseCalculator, atoms: Atoms) -> Level:
    """The calculator's level of theory for this structure, once it is known to apply to it."""
    if isinstance(calculator, PySCFCalculator):
        level = calculator.level(atoms)
        return {name: value for name, value in level.items() if name not in State._fields}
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
        chosen = {k: v for k, v in chosen.items() if k not in ("charge", "multiplicity")}
    return {**chosen, "program": type(calculator).__name__.lower()}


def needs_test(recorded: Level | None, level: Level, whose: str) -> bool:
    """Refuse a record of another level. True if only a label, computed again, can tell."""
    check_same_level(recorded, level, whose, "the reference")
    return False


def state_of(calculator: BaseCalculator, atoms: Atoms) -> State:
    """The charge and spin of its label. A calculator may not contradict the structure."""
    declared, own = declared_state(atoms), _own_state(calculator)
    if own.otherwise(declared) != declared.otherwise(own):
        raise InputError(f"the structure declares {declared}, but the reference is set to {own}")
    state = own.otherwise(declared)
    if isinstance(calculator, PySCFCalculator):
        return state.otherwise(State(0, 0))
    if type(calculator).__name__ == "TBLite":
        return _xtb_state(state, atoms)
    if isinstance(calculator, EMT) and any(state):
        raise InputError(f"EMT has no electrons, and cannot take {state}")
    return state.otherwise(State(charge=0))


def _own_state(calculator: BaseCalculator) -> State:
    given = getattr(calculator, "parameters", None) or {}
    charge, multiplicity = given.get("charge"), given.get("multiplicity") or given.get("mult")
    spin = given.get("spin") if isinstance(calculator, PySCFCalculator) else None
    return State(
        round(charge) if isinstance(charge, int | float) else None,
        multiplicity - 1 if isinstance(multiplicity, int) else spin,
    )


def _check_emt(atoms: Atoms) -> None:
    from ase.calculators.emt import parameters

    if missing := set(atoms.get_chemical_symbols()) - set(parameters):
        raise InputError(f"EMT has no parameters for {', '.join(sorted(missing))}")


def _xtb_state(given: State, atoms: Atoms) -> State:
    totals = atoms.get_initial_charges().sum(), abs(atoms.get_initial_magnetic_moments().sum())
    charge, spin = state = given.otherwise(State(*map(round, totals)))
    if not atoms.pbc.any() and (atoms.numbers.sum() - charge - spin) % 2:
        raise InputError(
            f"charge {charge} and spin {spin} do not fit {atoms.get_chemical_formula()}"
            ". Spin is the number of unpaired electrons, not the multiplicity"
        )
    return state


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
