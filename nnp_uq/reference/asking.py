"""Asking a reference calculator about a structure."""

import importlib
import logging
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator, compare_atoms

from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Answer
from nnp_uq.data.state import STATE_KEYS, State
from nnp_uq.errors import NNPError, ReferenceFailed
from nnp_uq.reference.launching import clean_directory, shared_threads
from nnp_uq.reference.levels import checked_state
from nnp_uq.reference.naming import Reference
from nnp_uq.reference.programs.assembly import Assembly

log = logging.getLogger(__name__)

# In Å: a program may report the geometry back with fewer digits.
_SAME_PLACE = 1e-5


def ask(calculator: BaseCalculator, atoms: Atoms) -> Answer:
    """A converged and finite result, or `ReferenceFailed`. It is always computed anew."""
    started, state = time.monotonic(), checked_state(calculator, atoms)
    assembly = Assembly.of(calculator)
    try:
        answer = _attempt(assembly, atoms, state, careful=False)
    except ReferenceFailed as first:
        # PySCFCalculator retries by itself, and most programs' means are unknown.
        if not any(member.program.is_retried for member in assembly.members()):
            raise
        log.warning("Trying again with stronger damping, since %s", first)
        try:
            answer = _attempt(assembly, atoms, state, careful=True)
        except ReferenceFailed as second:
            raise ReferenceFailed(f"{second}, on a second try with stronger damping") from second
    return replace(answer, seconds=time.monotonic() - started)


def ask_by_name(reference: str, atoms: Atoms) -> Answer:
    """For a worker, which keeps the calculator that this JSON of a `Reference` names."""
    return _worker(reference).ask(atoms)


class _Worker:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._last: tuple[BaseCalculator, Atoms] | None = None

    def ask(self, atoms: Atoms) -> Answer:
        """A failure or a repeated question gets a new calculator, which can remember nothing."""
        last, self._last = self._last, None
        calculator = last[0] if last and compare_atoms(last[1], atoms) else self._reference.build()
        _load_neighbour_search()
        answer = ask(calculator, atoms)
        self._last = calculator, atoms.copy()
        return answer


def _load_neighbour_search() -> None:
    """vesin would import torch only to accept its tensors, which takes each worker seconds."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("vesin")
        finally:
            del sys.modules["torch"]


@lru_cache(2)  # a reference and its teacher
def _worker(named: str) -> _Worker:
    return _Worker(Reference.model_validate_json(named))


def _attempt(assembly: Assembly, atoms: Atoms, state: State, careful: bool) -> Answer:
    members = assembly.members()
    bearers = {id(program.calculator) for program in assembly.bearers_of_state()}
    with ExitStack() as stack:
        try:
            stack.enter_context(shared_threads(max(each.program.ranks for each in members)))
            for member in members:
                program = member.program
                program.forget()
                own = state if id(program.calculator) in bearers else State()
                stack.enter_context(program.prepared(atoms, own, careful))
                if member.writes_files:
                    stack.enter_context(clean_directory(program.calculator))
            return _answer(assembly, atoms, state)
        except NNPError:
            raise
        except (Exception, SystemExit) as error:  # Calculators have no common way to fail.
            raise ReferenceFailed(f"the reference failed: {error!r}") from error


def _answer(assembly: Assembly, atoms: Atoms, state: State) -> Answer:
    calculator, structure = assembly.program.calculator, atoms.copy()
    structure.set_constraint()
    work = _as_read_by(assembly, structure, state)
    work.calc = calculator
    forces = work.get_forces()
    energy, results = _free_energy(assembly, work), dict(calculator.results)
    has_stress = all(program.gives_stress for program in assembly.summands())
    stress = _stress(work) if has_stress and work.pbc.any() and work.cell.rank == 3 else None
    if not all(member.program.has_converged for member in assembly.members()):
        raise ReferenceFailed("the reference did not converge")
    if {"positions", "cell"} & set(compare_atoms(structure, work, _SAME_PLACE)):
        raise ReferenceFailed("the reference moved the atoms: it must be a single point")
    frame = Frame(
        structure,
        _checked("an energy", energy, ()).item(),
        _checked("forces", forces, (len(work), 3)),
        None if stress is None else _checked("a stress", stress, (6,)),
        dipole=None if work.pbc.any() else _extra(results.get("dipole"), (3,)),
        charges=_extra(results.get("charges"), (len(work),)),
    )
    return Answer(frame, state, **{k: _extra(results.get(k), ()) for k in ("gap", "s_squared")})


def _as_read_by(assembly: Assembly, atoms: Atoms, state: State) -> Atoms:
    """A copy whose `info` has the state in the reference's own terms, or not at all."""
    work = atoms.copy()
    work.info = {key: value for key, value in work.info.items() if key not in STATE_KEYS}
    for program in assembly.bearers_of_state():
        if program.spin_offset is not None:
            spin = None if state.spin is None else state.spin + program.spin_offset
            work.info |= {
                k: v for k, v in (("charge", state.charge), ("spin", spin)) if v is not None
            }
    return work


def _free_energy(assembly: Assembly, atoms: Atoms) -> Any:
    """The one that the forces belong to. ASE's sum has none if one of its parts lacks it."""
    calculator = assembly.program.calculator
    if assembly.weights and "free_energy" not in calculator.results:
        energies = [_free_energy(part, atoms) for part in assembly.parts]
        return sum(w * energy for w, energy in zip(assembly.weights, energies, strict=True))
    energy = calculator.get_potential_energy(atoms)
    return calculator.results.get("free_energy", energy)


def _stress(atoms: Atoms) -> np.ndarray | None:
    if atoms.calc.results.get("stress", "not asked for yet") is None:
        return None
    try:
        return atoms.get_stress()
    except NotImplementedError:  # Offered by the class, but not with these settings.
        return None


def _checked(what: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        numbers = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise ReferenceFailed(f"the reference gave {what} of no numbers: {value!r:.60}") from None
    if numbers.squeeze().shape != np.empty(shape).squeeze().shape:
        raise ReferenceFailed(f"the reference gave {what} of shape {numbers.shape}, not {shape}")
    if not np.isfinite(numbers).all():
        raise ReferenceFailed("the reference gave a value that is not finite")
    return numbers.reshape(shape)


def _extra(value: Any, shape: tuple[int, ...]) -> Any:
    """A by-product that is missing or malformed costs no label."""
    try:
        numbers = _checked("a by-product", value, shape)
    except ReferenceFailed:
        return None
    return numbers if shape else numbers.item()
