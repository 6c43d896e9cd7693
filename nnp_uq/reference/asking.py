"""Asking a reference calculator about a structure."""

import os
import platform
import time
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.data.frames import Frame
from nnp_uq.data.records import Answer
from nnp_uq.data.state import State
from nnp_uq.errors import NNPError, ReferenceFailed
from nnp_uq.reference.levels import state_of
from nnp_uq.reference.naming import Reference

_CAREFUL_XTB = {"mixer_damping": 0.1, "max_iterations": 2000}


def ask(calculator: BaseCalculator, atoms: Atoms) -> Answer:
    """A converged and finite result, or `ReferenceFailed`. It is always computed anew."""
    started, state = time.monotonic(), state_of(calculator, atoms)
    try:
        answer = _ask(calculator, atoms, state)
    except ReferenceFailed:
        # PySCFCalculator retries by itself, and other programs' means are unknown.
        if type(calculator).__name__ != "TBLite":
            raise
        answer = _ask(type(calculator)(**{**calculator.parameters, **_CAREFUL_XTB}), atoms, state)
    return replace(answer, seconds=time.monotonic() - started)


def ask_by_name(reference: str, atoms: Atoms) -> Answer:
    """For a worker, which keeps the calculator that this JSON of a `Reference` names."""
    calculator, folder = _built(reference)
    if folder is None:
        return ask(calculator, atoms)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return ask(calculator, atoms)
    finally:
        with suppress(OSError):  # It stays if the program has written to it.
            folder.rmdir()


@lru_cache(1)
def _built(named: str) -> tuple[BaseCalculator, Path | None]:
    """Programs that work through files would overwrite each other's in a shared folder."""
    reference = Reference.model_validate_json(named)
    calculator: Any = reference.build()
    if reference.is_built_in or not hasattr(calculator, "directory"):
        return calculator, None
    folder = Path(calculator.directory) / f"worker-{platform.node()}-{os.getpid()}"
    calculator.directory = folder
    return calculator, folder


def _ask(calculator: BaseCalculator, atoms: Atoms, state: State) -> Answer:
    work = atoms.copy()
    work.set_constraint()
    structure = work.copy()
    if type(calculator).__name__ == "TBLite":  # It reads its state from the atoms' initial values.
        work.set_initial_charges(np.eye(1, len(work))[0] * state.charge)
        work.set_initial_magnetic_moments(np.eye(1, len(work))[0] * state.spin)
    work.calc = calculator
    _forget(calculator)
    offered = getattr(calculator, "implemented_properties", ())
    try:
        forces = work.get_forces()
        energy = work.get_potential_energy()
        results = dict(calculator.results)
        stress = _stress(work) if "stress" in offered and work.pbc.any() else None
    except NNPError:
        raise
    except (Exception, SystemExit) as error:  # Calculators have no common way to report failure.
        raise ReferenceFailed(f"the reference failed: {error!r}") from error
    if getattr(calculator, "converged", None) is False:
        raise ReferenceFailed("the reference did not converge")
    frame = Frame(
        structure,
        _checked("an energy", results.get("free_energy", energy), ()).item(),
        _checked("forces", forces, (len(work), 3)),
        None if stress is None else _checked("a stress", stress, (6,)),
    )
    shapes = {"dipole": (3,), "charges": (len(work),), "gap": (), "s_squared": ()}
    return Answer(frame, state, **{k: _extra(results.get(k), shape) for k, shape in shapes.items()})


def _forget(calculator: BaseCalculator) -> None:
    """ASE's cache would answer a repeated question, whatever has changed besides the geometry."""
    calculator.results = {}


def _stress(atoms: Atoms) -> np.ndarray | None:
    try:
        return atoms.get_stress() if atoms.cell.rank == 3 else None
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
