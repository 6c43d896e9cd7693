"""Deciding which steps go to the reference."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnp_uq.backends.prediction import Prediction
from nnp_uq.errors import InputError
from nnp_uq.uncertainty.tolerance import Steering

DEFAULT_TOLERANCE = 0.25
DEFAULT_SPOT_CHECKS = 0.00025


def lot(digest: str) -> float:
    """A uniform number from the end of a hash: a step that is repeated draws the same."""
    return int(digest[-13:], 16) / 16**13


class Gate:
    """Holds a fixed threshold or, for a tolerance, one that follows the model's scores."""

    def __init__(
        self, threshold: float | None, tolerance: float | None, spot_checks: float | None
    ) -> None:
        if threshold is not None and tolerance is not None:
            raise InputError("give a threshold or a tolerance, not both")
        self.tolerance: float | None = None
        self._fixed = 0.0
        self._steering = Steering()
        self.wait = 0  # steps accepted since the last hand-off
        if threshold is None:
            self.aim_at(DEFAULT_TOLERANCE if tolerance is None else tolerance)
        else:
            self.fix(threshold)
        usual = DEFAULT_SPOT_CHECKS if threshold is None else 0.0
        self.spot_checks = usual if spot_checks is None else spot_checks
        if not 0 <= self.spot_checks <= 1:
            raise InputError(f"spot_checks is a share of the steps, from 0 to 1, not {spot_checks}")

    def aim_at(self, tolerance: float) -> None:
        if not 0 < tolerance < math.inf:
            raise InputError(f"the tolerance must be above 0, in eV/Å, not {tolerance}")
        self.tolerance = tolerance

    def fix(self, threshold: float) -> None:
        if math.isnan(threshold) or threshold < 0:
            raise InputError(f"the threshold must be 0 or more, in eV/Å, not {threshold}")
        self.tolerance, self._fixed = None, threshold

    @property
    def threshold(self) -> float:
        return self._fixed if self.tolerance is None else self._steering.threshold(self.tolerance)

    def observe(self, notes: Mapping[str, Any]) -> None:
        """Take a label's score. An audit's is of an older model, and a rattled copy's far out."""
        if notes.get("purpose") in ("handoff", "spot") and {"epistemic", "error"} <= notes.keys():
            self._steering.observe(notes["epistemic"], notes["error"], notes.get("wait"))
        if notes.get("purpose") == "handoff":
            self.wait = 0

    def purpose(self, prediction: Prediction | None, free: np.ndarray, geometry: str) -> str | None:
        """Why the step needs the reference, if it does."""
        if prediction is None:
            return "handoff"
        uncertainty = float(prediction.epistemic[free].max(initial=0))
        self._steering.start(uncertainty)
        # Written so that a NaN anywhere fails it.
        is_finite = math.isfinite(prediction.force_error_bound.sum() + prediction.forces.sum())
        if not (is_finite and uncertainty <= self.threshold):
            return "handoff"
        self.wait += 1
        return "spot" if lot(geometry) < self.spot_checks else None
