"""Telling dynamics that has blown up."""

import numpy as np
from ase import Atoms

from nnp_uq.errors import BlowUp

_LONGEST_MOVE = 1.0  # Å in a step
_LARGEST_SWELLING = 50.0


def check_moves(atoms: Atoms, earlier_positions: np.ndarray) -> None:
    moves = np.linalg.norm(atoms.positions - earlier_positions, axis=1)
    if not moves.max() < _LONGEST_MOVE:
        atom = int(moves.argmax())
        raise _blown_up(f"atom {atom} ({atoms.symbols[atom]}) moved {moves[atom]:.3g} Å at once")


def check_volume(atoms: Atoms, start_volume: float) -> None:
    if atoms.cell.volume > _LARGEST_SWELLING * start_volume:
        raise _blown_up(f"the cell has grown {_LARGEST_SWELLING:.0f}-fold")


def check_temperature(kelvin: float, limit: float) -> None:
    if not kelvin <= limit:
        raise _blown_up(f"it reached {kelvin:.0f} K, past the max_temperature of {limit:.0f} K")


def check_forces(forces: np.ndarray) -> None:
    if not np.isfinite(forces).all():
        raise BlowUp("the system blew up: the forces are not finite")


def _blown_up(symptom: str) -> BlowUp:
    return BlowUp(
        f"the system blew up: {symptom}. Is the time step too long, or the structure strained?"
    )
