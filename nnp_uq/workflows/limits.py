"""The budgets of time and calls that end a run early."""

import time
from collections.abc import Sequence
from typing import Literal

import numpy as np

from nnp_uq import allocation
from nnp_uq.workflows.run_settings import RunSettings

# Of the longest recent call: an SCF can take more cycles than any before it.
_CALL_MARGIN = 1.5
_SECONDS_TO_LEAVE_SLURM = 30.0


class Stop(Exception):
    """A paused run goes on when its command is repeated; a stopped one needs another setting."""

    def __init__(self, reason: str, status: Literal["stopped", "paused"] = "stopped") -> None:
        super().__init__(reason)
        self.status = status


class Limits:
    def __init__(self, settings: RunSettings, started: float) -> None:
        self._max_calls = settings.max_calls
        self.deadline = min(
            started + 60 * (settings.minutes or np.inf),
            time.monotonic() + allocation.seconds_left() - _SECONDS_TO_LEAVE_SLURM,
        )

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def check_time(self) -> None:
        if self.seconds_left <= 0:
            raise Stop("the time is up", "paused")

    def check_budget(self, calls: int) -> None:
        """`calls` counts those that are about to be made too."""
        if self._max_calls is not None and calls > self._max_calls:
            raise Stop(f"the budget of {self._max_calls} reference calls is spent")

    def check_time_for_call(self, durations: Sequence[float], update_seconds: float) -> None:
        needed = _CALL_MARGIN * max(durations, default=0.0) + update_seconds
        if needed > self.seconds_left:
            raise Stop(f"the next reference call needs {needed:.0f} s, more than is left", "paused")
