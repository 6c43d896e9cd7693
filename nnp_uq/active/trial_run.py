"""Dynamics that no run keeps, to find structures that are worth a label."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ase import Atoms
from ase.calculators.calculator import Calculator

from nnp_uq.backends.prediction import Prediction
from nnp_uq.data.frames import Frame
from nnp_uq.dynamics.integrators import Dynamics
from nnp_uq.dynamics.settings import DynamicsSettings, fitting_timestep
from nnp_uq.errors import BlowUp, InputError

_FRICTION = 0.01  # for each step

Forces = Callable[[Atoms], Frame | Prediction]


def trial_run(
    start: Atoms, kelvin: float, seed: int | Sequence[int], forces: Forces
) -> Iterator[Atoms]:
    """One copy of the atoms, again after each step, until they blow up."""
    atoms, timestep = start.copy(), fitting_timestep(start)
    atoms.calc = _Calculator(forces)
    settings = DynamicsSettings(
        steps=sys.maxsize, temperature=kelvin, timestep=timestep, friction=_FRICTION / timestep
    )
    with suppress(BlowUp, InputError):
        for _ in Dynamics(atoms, settings, seed).steps():
            yield atoms


class _Calculator(Calculator):
    implemented_properties = ["energy", "forces"]  # noqa: RUF012

    def __init__(self, forces: Forces) -> None:
        super().__init__()
        self._forces = forces

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        is_same = self.atoms is not None and (self.atoms.positions == atoms.positions).all()
        return [] if is_same else ["positions"]

    def calculate(self, atoms: Any = None, *arguments: Any) -> None:
        super().calculate(atoms)
        self.results = self._forces(self.atoms).results()
