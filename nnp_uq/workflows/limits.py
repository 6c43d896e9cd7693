"""The rules that end a run before its last step."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Literal

import numpy as np
from ase import Atoms

from nnp_uq import allocation
from nnp_uq.errors import BlowUp
from nnp_uq.workflows.run_settings import DynamicsSettings, HandOffSettings

# Of the longest recent call: an SCF can take more cycles than any before it.
_CALL_MARGIN = 1.5
_SECONDS_TO_LEAVE_SLURM = 30.0
_HANDOFF_WINDOW = 50
_LONGEST_MOVE = 1.0  # Å in a step
_LARGEST_SWELLING = 50.0


class Stop(Exception):
    """A paused run goes on when its command is repeated; a stopped one needs another setting."""

    def __init__(self, reason: str, status: Literal["stopped", "paused"] = "stopped") -> None:
        super().__init__(reason)
        self.status = status


def deadline(started: float, minutes: float | None) -> float:
    return min(
        started + 60 * (minutes or np.inf),
        time.monotonic() + allocation.seconds_left() - _SECONDS_TO_LEAVE_SLURM,
    )


def check_moves(atoms: Atoms, earlier_positions: np.ndarray) -> None:
    moves = np.linalg.norm(atoms.positions - earlier_positions, axis=1)
    if not moves.max() < _LONGEST_MOVE:
        atom = int(moves.argmax())
        raise _blown_up(f"atom {atom} ({atoms.symbols[atom]}) moved {moves[atom]:.3g} Å at once")


class Ground:
    """Raises `BlowUp` for dynamics that has left it."""

    def __init__(self, settings: DynamicsSettings, start: Atoms) -> None:
        self._dynamics, self._start_volume = settings, start.cell.volume

    def check_geometry(self, atoms: Atoms, earlier_positions: np.ndarray) -> None:
        check_moves(atoms, earlier_positions)
        if self._dynamics.is_npt and atoms.cell.volume > _LARGEST_SWELLING * self._start_volume:
            raise _blown_up(f"the cell has grown {_LARGEST_SWELLING:.0f}-fold")

    def check_temperature(self, kelvin: float) -> None:
        if not kelvin <= (limit := self._dynamics.temperature_limit):
            raise _blown_up(f"it reached {kelvin:.0f} K, past the max_temperature of {limit:.0f} K")


class Limits:
    def __init__(self, settings: HandOffSettings, started: float) -> None:
        self._settings, self.deadline = settings, deadline(started, settings.minutes)
        self._handoffs: deque[bool] = deque(maxlen=_HANDOFF_WINDOW)

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise Stop("the time is up", "paused")

    def check_call(self, calls: int, durations: Sequence[float], update_seconds: float) -> None:
        if self._settings.max_calls is not None and calls >= self._settings.max_calls:
            raise Stop(f"the budget of {self._settings.max_calls} reference calls is spent")
        needed = _CALL_MARGIN * max(durations, default=0.0) + update_seconds
        if time.monotonic() + needed > self.deadline:
            raise Stop(f"the next reference call needs {needed:.0f} s, more than is left", "paused")

    def check_handoffs(self, is_handoff: bool) -> None:
        settings = self._settings
        self._handoffs.append(is_handoff)
        count = sum(self._handoffs) if is_handoff else 0
        # A threshold of zero asks for the reference's own dynamics.
        if count > settings.max_handoff_share * _HANDOFF_WINDOW and settings.threshold != 0:
            name = "threshold" if settings.tolerance is None else "tolerance"
            cause = "the model cannot learn the labels that closely" if settings.learn else None
            raise Stop(
                f"{count} of the last {len(self._handoffs)} steps were handed off: "
                f"{cause or 'the model does not know this region, and learning is off'}. "
                f"Raise the {name}, or max_handoff_share"
            )


def _blown_up(symptom: str) -> BlowUp:
    return BlowUp(
        f"the system blew up: {symptom}. Is the time step too long, or the structure strained?"
    )
