"""Asking a reference calculator for a label."""

import time
from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from nnp_uq.data.frames import Frame
from nnp_uq.errors import NNPError, ReferenceFailed

_CAREFUL_XTB = {"mixer_damping": 0.1, "max_iterations": 2000}
_DIAGNOSTICS = ("s_squared", "gap")


def timed_label(calculator: BaseCalculator, atoms: Atoms) -> Frame:
    started = time.monotonic()
    frame = compute_label(calculator, atoms)
    return replace(frame, notes={**frame.notes, "seconds": time.monotonic() - started})


def compute_label(calculator: BaseCalculator, atoms: Atoms) -> Frame:
    """A result that can be trusted, or `ReferenceFailed`."""
    try:
        return _ask(calculator, atoms)
    except ReferenceFailed:
        # PySCFCalculator retries by itself, and other programs' means are unknown.
        if type(calculator).__name__ != "TBLite":
            raise
        return _ask(type(calculator)(**{**calculator.parameters, **_CAREFUL_XTB}), atoms)


def _ask(calculator: BaseCalculator, atoms: Atoms) -> Frame:
    work = atoms.copy()
    work.set_constraint()
    work.calc = calculator
    offered = getattr(calculator, "implemented_properties", ())
    try:
        forces = work.get_forces()
        energy = work.get_potential_energy()
        energy = calculator.results.get("free_energy", energy)
        stress = _stress(work) if "stress" in offered and work.pbc.any() else None
    except NNPError:
        raise
    except Exception as error:  # Calculators have no common way to report a failed run.
        raise ReferenceFailed(f"the reference failed: {error!r}") from error
    if getattr(calculator, "converged", None) is False:
        raise ReferenceFailed("the reference did not converge")
    if not all(np.isfinite(x).all() for x in (energy, forces, stress) if x is not None):
        raise ReferenceFailed("the reference gave a value that is not finite")
    notes = {k: calculator.results[k] for k in _DIAGNOSTICS if k in calculator.results}
    return Frame(work.copy(), float(energy), np.array(forces), stress, notes=notes)


def _stress(atoms: Atoms) -> np.ndarray | None:
    try:
        return np.array(atoms.get_stress()) if atoms.cell.rank == 3 else None
    except NotImplementedError:  # Offered by the class, but not with these settings.
        return None
