"""Stopping an exported model in a structure that it does not know. Rejected trials do not count."""

import math
from typing import Any, NamedTuple

import numpy as np

from nnp_uq.engines.styles import Styles
from nnp_uq.errors import InputError
from nnp_uq.model.model import Model

_WAY_ON = (
    "Run the script with a reference, by `nnp-uq lammps SCRIPT --model MODEL --reference NAME`, "
    "or export the model with --allow-extrapolation to go on regardless"
)


class _State(NamedTuple):
    step: int
    energy: float
    epistemic: float  # the largest
    atom: int  # the ID of the atom that has it


class ExtrapolationGuard:
    def __init__(
        self, lmp: Any, ranks: Any, styles: Styles, model: Model, threshold: float | None
    ) -> None:
        """A threshold overrules the model's limit, and an infinite one allows anything."""
        self._lmp, self._ranks, self._styles = lmp, ranks, styles
        self._limit = model.uncertainty_limit if threshold is None else threshold
        if math.isfinite(self._limit) and not model.calibration.is_established:
            raise InputError(
                "the model had too few frames to calibrate its uncertainty, so it cannot tell "
                f"when it is wrong. {_WAY_ON}"
            )
        self._trial: _State | None = None  # a line search's latest
        self._accepted_energy = math.inf

    def check(self, tags: np.ndarray, energy: float, epistemic: np.ndarray) -> None:
        """It is collective, and takes what a force call found for this rank's atoms."""
        if math.isinf(self._limit) or self._styles.is_trial_move:
            return
        lmp, step = self._lmp, self._lmp.extract_global("ntimestep")
        worst = (0.0, 0)
        if len(tags):
            worst = float(epistemic[row := epistemic.argmax()]), int(tags[row])
        energies, worsts = zip(*self._ranks.allgather((float(energy), worst)), strict=True)
        state = _State(step, sum(energies), *worsts[np.argmax([each[0] for each in worsts])])
        trial, self._trial = self._trial, None
        if not self._styles.is_minimising or not lmp.get_thermo("elapsed"):
            self._accept(state)
            return
        if trial is not None and trial.step != step:  # A search ends on the point that it takes.
            self._accept(trial)
        self._trial = state
        if state.energy <= self._accepted_energy:  # It may be taken, and be the last of all.
            self._stop_if_uncertain(state)

    def _accept(self, state: _State) -> None:
        self._stop_if_uncertain(state)
        self._accepted_energy = state.energy

    def _stop_if_uncertain(self, state: _State) -> None:
        if not state.epistemic <= self._limit and self._ranks.rank == 0:  # It ends the others.
            raise InputError(
                f"the model is extrapolating: at step {state.step}, atom {state.atom} has an "
                f"uncertainty of {state.epistemic:.3g} eV/Å, and the limit is {self._limit:.3g}. "
                f"{_WAY_ON}"
            )
