"""One stretch of dynamics with a model alone, which ends before it becomes unphysical."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from nnp_uq.backends.programs import BackendName
from nnp_uq.calculators.network import ModelCalculator
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.pairs import find_pairs
from nnp_uq.data.structures import without_momenta
from nnp_uq.dynamics.integrators import Dynamics
from nnp_uq.dynamics.settings import DynamicsSettings
from nnp_uq.errors import BlowUp, InputError
from nnp_uq.model.model import Model
from nnp_uq.workflows.rounds.bias import BiasedCalculator

_FRAMES = 100  # that a whole walk offers
_CLOSEST = 0.6  # in sums of covalent radii
# A biased walk is plain for this share of its steps, and aims under this share of the limit.
_PLAIN_SHARE, _HIGHEST_SHARE = 0.15, 0.4


@dataclass(frozen=True)
class Walk:
    frames: list[Atoms]
    steps: int
    stop: str | None  # why the model could go no further
    end: Atoms | None  # where the next walk goes on from, if not from this one's start


@dataclass(frozen=True)
class Walker:
    start: Atoms
    dynamics: DynamicsSettings
    seed: tuple[int, ...]
    bias: bool
    max_uncertainty: float

    def walk(self, model: Model, backend: BackendName, device: str) -> Walk:
        atoms, settings = self.start.copy(), self.dynamics
        atoms.calc = calculator = self._calculator(model, backend=backend, device=device)
        dynamics, free = Dynamics(atoms, settings, self.seed), free_atoms(atoms)
        frames, interval = [without_momenta(atoms)], max(settings.steps // _FRAMES, 1)
        # Each stretch offers its most uncertain step: a peak of uncertainty is brief.
        peak, most, step = None, 0.0, 0
        try:
            for step in dynamics.steps():
                uncertainty = calculator.results["epistemic"][free].max()
                if not uncertainty <= self.max_uncertainty:
                    raise BlowUp(f"an uncertainty passed {self.max_uncertainty:g} eV/Å")
                if step and uncertainty >= most:
                    peak, most = without_momenta(atoms), uncertainty
                if peak is not None and (step % interval == 0 or step == settings.steps):
                    _check_distances(peak)
                    frames, peak, most = [*frames, peak], None, 0.0
        except (BlowUp, InputError) as reason:
            last = [] if peak is None or _is_squeezed(peak) else [peak]
            return Walk([*frames, *last], step, str(reason), None)
        return Walk(frames, step, None, None if self.bias else atoms.copy())

    def _calculator(self, model: Model, **options: Any) -> ModelCalculator:
        if not self.bias:
            return ModelCalculator(model, **options)
        plain, highest = _PLAIN_SHARE * self.dynamics.steps, _HIGHEST_SHARE * self.max_uncertainty
        return BiasedCalculator(model, self.dynamics.temperature, round(plain), highest, **options)


def _is_squeezed(atoms: Atoms) -> bool:
    radii = covalent_radii[atoms.numbers]
    _, first, second, vectors, _ = find_pairs(atoms, 2 * _CLOSEST * radii.max())
    return bool(np.any(np.linalg.norm(vectors, axis=1) < _CLOSEST * (radii[first] + radii[second])))


def _check_distances(atoms: Atoms) -> None:
    if _is_squeezed(atoms):
        raise BlowUp(f"two atoms came within {_CLOSEST:.0%} of a bond length")
