"""The level of theory, and the state, in which a reference would treat a structure."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.data.level import Level, check_same_level
from nnp_uq.data.pairs import check_computable, check_orbitals
from nnp_uq.data.state import State, declared_state, implied_state
from nnp_uq.errors import InputError
from nnp_uq.reference.programs.assembly import Assembly
from nnp_uq.reference.programs.base import READS_SPIN_AS, SPIN_OFFSETS, Program
from nnp_uq.reference.programs.codes import espresso_keywords

Calculator = TypeVar("Calculator")

# They say how a program runs or what it prints, not what it computes.
_INCIDENTAL = {
    *("verbosity", "txt", "command", "directory", "label", "device", "parallel"),
    *("max_iterations", "mixer_damping", "mixer_memory", "maxiter", "cache_api"),
    *("ncore", "npar", "kpar", "nelm", "lwave", "lcharg"),
    *("tprnfor", "tstress", "outdir", "wfcdir", "prefix", "disk_io", "electron_maxstep"),
    *("max_scf", "print_level", "set_pos_file"),
}
# A record may lack these and be of the same level: format 1 had none, and a name is optional.
_OPTIONAL = {"parts", "weights", "states", "unread_settings", "named"}
_NAME = "nnp_uq_level"


def name_level(calculator: Calculator, name: str) -> Calculator:
    """Say which level of theory a calculator has, where its parameters do not. Returns it."""
    if not (isinstance(name, str) and name.strip()):
        raise InputError(f"a level's name must be text, not {name!r}")
    setattr(calculator, _NAME, name.strip())
    return calculator


def reads_spin_as(calculator: Calculator, convention: str) -> Calculator:
    """Say that a calculator takes `charge` and `spin` from `atoms.info`, and how. Returns it."""
    if convention not in SPIN_OFFSETS:
        raise InputError(f"spin is read as {' or '.join(SPIN_OFFSETS)}, not {convention!r}")
    setattr(calculator, READS_SPIN_AS, convention)
    return calculator


def level_of(calculator: BaseCalculator, atoms: Atoms) -> Level:
    """The calculator's level of theory for this structure, once it is known to apply to it."""
    checked_state(calculator, atoms)
    return _level(Assembly.of(calculator), atoms)


def needs_test(recorded: Level | None, level: Level, whose: str) -> bool:
    """Refuse a record of another level. True if only a label, computed again, can tell."""
    if recorded is None:
        return False
    recorded = _normal(recorded)
    if not _could_be_same(recorded, level):
        check_same_level(recorded, level, whose, "the reference")
    return recorded != level or _is_opaque(level)


def checked_state(calculator: BaseCalculator, atoms: Atoms) -> State:
    """`state_of`, for a structure that the calculator can take."""
    programs = Assembly.of(calculator).summands()
    check_computable(atoms)
    state = state_of(calculator, atoms)
    for program in programs:
        program.check(atoms, state)
    if any(program.holds_orbitals for program in programs):
        check_orbitals(atoms)
    return state


def state_of(calculator: BaseCalculator, atoms: Atoms) -> State:
    """The charge and spin of its label. A calculator may not contradict the structure."""
    programs = Assembly.of(calculator).bearers_of_state()
    declared, own = declared_state(atoms), _shared_state(programs) or State()
    if own.otherwise(declared) != declared.otherwise(own):
        raise InputError(f"the structure declares {declared}, but the reference is set to {own}")
    state = own.otherwise(declared)
    for program in programs:
        state = program.completed(state, atoms)
    if not any(program.hears_state for program in programs):
        moments = round(abs(atoms.get_initial_magnetic_moments().sum()))
        heard = own.otherwise(State(0, moments * any(each.hears_moments for each in programs)))
        meant = state.otherwise(State(implied_state(atoms).charge))
        if meant.charge not in (None, heard.charge) or meant.spin not in (None, 0, heard.spin):
            raise InputError(
                f"the structure declares {meant}, which {programs[0].name} would ignore: "
                "give that among its own arguments, or take it off the structure. If the "
                "calculator does read it from atoms.info, say how, with reads_spin_as"
            )
    if len({program.spin_offset for program in programs} - {None}) > 1:
        raise InputError("the reference's parts read the spin in different ways")
    return state.otherwise(State(charge=0))


def _shared_state(programs: list[Program]) -> State | None:
    """What they are set to; None if they differ, as the two ends of an electron transfer do."""
    shared = State()
    for own in (program.own_state() for program in programs):
        if shared.otherwise(own) != own.otherwise(shared):
            return None
        shared = shared.otherwise(own)
    return shared


def _level(assembly: Assembly, atoms: Atoms) -> Level:
    program, unread = assembly.program, list[Any]()
    defaults = getattr(program.calculator, "default_parameters", None) or {}
    level: Level = {"program": program.name.lower()}
    for name, value in program.settings(atoms).items():
        if name in _INCIDENTAL or value is None:
            continue
        plain = _plain(value, unread)
        if name not in defaults or plain != _plain(defaults[name], []):
            level[name] = plain
    parts = [_level(part, atoms) for part in assembly.parts]
    if _shared_state(programs := assembly.bearers_of_state()) is None:
        level["states"] = [list(each.own_state()) for each in programs]
    ours = {
        "parts": parts,
        "weights": assembly.weights,
        "unread_settings": bool(unread) or not assembly.is_readable,
        "named": getattr(program.calculator, _NAME, None),
    }
    return _normal(level | {name: value for name, value in ours.items() if value})


def _normal(level: Level) -> Level:
    """One spelling for each level, in which incidental settings have no part."""
    if level.get("program") == "espresso":
        level = espresso_keywords(level)
    return {name: value for name, value in level.items() if name not in _INCIDENTAL}


def _could_be_same(recorded: Any, current: Any) -> bool:
    if isinstance(recorded, dict) and isinstance(current, dict):
        optional = _OPTIONAL & (recorded.keys() ^ current.keys())
        if recorded.get("input_data") == "Namelist":  # All that format 1 kept of pw.x's keywords.
            optional |= {"input_data"} | (current.keys() - recorded.keys())
        names = (recorded.keys() | current.keys()) - optional
        return all(_could_be_same(recorded.get(name), current.get(name)) for name in names)
    if isinstance(recorded, list) and isinstance(current, list):
        return len(recorded) == len(current) and all(map(_could_be_same, recorded, current))
    if isinstance(recorded, str) and isinstance(current, dict):  # Format 1 kept an object's class.
        return recorded == current.get("class")
    return bool(recorded == current)


def _is_opaque(level: Level) -> bool:
    own = "unread_settings" in level or "named" in level
    return own or any(map(_is_opaque, level.get("parts", ())))


def _plain(value: Any, unread: list[Any]) -> Any:
    """As JSON would give it back, and the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _plain(each, unread) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each, unread) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    if hasattr(value, "todict") and not isinstance(value, BaseCalculator | type):
        return {**_plain(value.todict(), unread), "class": type(value).__name__}
    unread.append(value)
    return value.__name__ if inspect.isroutine(value) else type(value).__name__
