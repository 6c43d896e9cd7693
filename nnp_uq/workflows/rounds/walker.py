"""One stretch of dynamics with a model alone, which ends before it leaves physical ground."""

from dataclasses import dataclass

import numpy as np
from ase import Atoms, units
from ase.data import covalent_radii

from nnp_uq.backends.programs import BackendName
from nnp_uq.calculators.network import NNPCalculator
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.pairs import find_pairs
from nnp_uq.errors import BlowUp, InputError
from nnp_uq.model.model import Model
from nnp_uq.workflows.dynamics import Dynamics, degrees_of_freedom, start_momenta
from nnp_uq.workflows.limits import Ground
from nnp_uq.workflows.rounds.bias import BiasedCalculator
from nnp_uq.workflows.run_settings import DynamicsSettings

_FRAMES = 100  # that a whole walk offers
_CLOSEST = 0.6  # in sums of covalent radii
# The bias grows to this share of the forces. Against springs, it makes them 1 / (1 - share) as hot.
_STRONGEST = 0.7
# A biased walk has gone far enough with the potential energy of this many times its temperature.
_HOTTEST = 5.0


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
        kind = BiasedCalculator if self.bias else NNPCalculator
        atoms.calc = calculator = kind(model, backend=backend, device=device)
        random, free = np.random.default_rng(self.seed), free_atoms(atoms)
        freedom, ground = degrees_of_freedom(atoms, settings), Ground(settings, atoms)
        start_momenta(atoms, settings, random)
        dynamics = Dynamics(atoms, settings, random, freedom)
        allowed_rise = _HOTTEST * freedom / 2 * units.kB * settings.temperature
        interval = max(settings.steps // _FRAMES, 1)

        frames, lowest = [_bare(atoms)], atoms.get_potential_energy()
        # Each stretch offers its most doubted step: a peak of uncertainty is brief.
        peak, most = None, 0.0
        for step in range(settings.steps + 1):
            try:
                if step:
                    if isinstance(calculator, BiasedCalculator):
                        calculator.strength = _STRONGEST * min(2 * step / settings.steps, 1)
                    earlier = atoms.get_positions()
                    dynamics.step(step)
                    ground.check_geometry(atoms, earlier)
                    ground.check_temperature(dynamics.temperature)
                doubt = calculator.results["epistemic"][free].max()
                if not doubt <= self.max_uncertainty:
                    raise BlowUp(f"an uncertainty passed {self.max_uncertainty:g} eV/Å")
                if step and doubt >= most:
                    peak, most = _bare(atoms), doubt
                if peak is not None and (step % interval == 0 or step == settings.steps):
                    _check_distances(peak)
                    frames, peak, most = [*frames, peak], None, 0.0
            except (BlowUp, InputError) as reason:
                last = [] if peak is None or _is_squeezed(peak) else [peak]
                return Walk([*frames, *last], step, str(reason), None)
            lowest = min(lowest, energy := calculator.results["energy"])
            if self.bias and energy - lowest > allowed_rise:
                break
        return Walk(frames, step, None, None if self.bias else atoms.copy())


def _bare(atoms: Atoms) -> Atoms:
    copy = atoms.copy()
    copy.arrays.pop("momenta", None)
    return copy


def _is_squeezed(atoms: Atoms) -> bool:
    radii = covalent_radii[atoms.numbers]
    _, first, second, vectors = find_pairs(atoms, 2 * _CLOSEST * radii.max())
    return bool(np.any(np.linalg.norm(vectors, axis=1) < _CLOSEST * (radii[first] + radii[second])))


def _check_distances(atoms: Atoms) -> None:
    if _is_squeezed(atoms):
        raise BlowUp(f"two atoms came within {_CLOSEST:.0%} of a bond length")
