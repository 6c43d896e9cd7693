"""Starting from nothing: the structures that are labelled until a model can judge itself."""

import math
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
from ase import Atoms, units

from nnp_uq.data.records import Query

if TYPE_CHECKING:
    from nnp_uq.active.regions.cutter import Cutter

# So many labels make a first model. The later ones test it, and so calibrate it.
FIRST_LABELS = 3
# In Å, in turn. The small ones teach the bonds; only the large ones reach far along soft modes.
_RATTLES = (0.03, 0.06, 0.1)
_STRAIN = 0.01
_MAX_RATTLES = 20
# In fs, for hydrogen and at most. Between them it grows as a vibration's period does.
_TIMESTEPS = (0.5, 4.0)
_WALK_STEPS, _WALK_INTERVAL, _DAMPING = 2400, 20, 0.01  # the last for each step


def rattled_copies(atoms: Atoms, seed: int) -> Iterator[Atoms]:
    return (_rattled(atoms, seed, attempt) for attempt in range(_MAX_RATTLES))


def rattled_queries(atoms: Atoms, seed: int, cutter: "Cutter | None") -> Iterator[Query]:
    """With a cutter they are of regions, which go round the elements."""
    if cutter is None:
        yield from (Query(copy, "rattled") for copy in rattled_copies(atoms, seed))
        return
    random, elements = np.random.default_rng(seed), np.unique(atoms.numbers)
    turns = (element for each in repeat(elements) for element in each)
    centres = (int(random.choice(np.flatnonzero(atoms.numbers == z))) for z in turns)
    cuts = cutter.around(atoms, centres, None)
    for attempt, (part, region) in zip(range(_MAX_RATTLES), cuts, strict=False):
        yield Query(_rattled(part, seed, attempt), "rattled", region=region)


def _rattled(atoms: Atoms, seed: int, attempt: int) -> Atoms:
    rattled, random = atoms.copy(), np.random.default_rng([seed, attempt])
    rattled.rattle(_RATTLES[attempt % len(_RATTLES)], rng=random)  # It obeys constraints.
    if atoms.pbc.all() and not atoms.constraints:
        strain = random.normal(0, _STRAIN / 2, (3, 3)) + random.normal(0, _STRAIN) * np.eye(3)
        rattled.set_cell(atoms.cell @ (np.eye(3) + (strain + strain.T) / 2), scale_atoms=True)
    return rattled


def fitting_timestep(atoms: Atoms) -> float:
    """In fs."""
    fitting = min(_TIMESTEPS[0] * math.sqrt(atoms.get_masses().min()), _TIMESTEPS[1])
    return round(fitting, 1) or fitting


def walk(
    start: Atoms, kelvin: float, seed: int, forces_on: Callable[[Atoms], np.ndarray]
) -> Iterator[Atoms]:
    """Frames of a short, heated run. They need only be plausible, so the steps are simple."""
    atoms, random = start.copy(), np.random.default_rng(seed)
    masses, timestep = atoms.get_masses()[:, None], fitting_timestep(atoms) * units.fs
    thermal = np.sqrt(masses * units.kB * kelvin)
    # At a minimum, half of this heat becomes potential energy.
    momenta = math.sqrt(2) * thermal * random.standard_normal((len(atoms), 3))
    for step in range(1, _WALK_STEPS + 1):
        noise = math.sqrt(2 * _DAMPING) * thermal * random.standard_normal(momenta.shape)
        atoms.set_momenta((1 - _DAMPING) * momenta + noise + timestep * forces_on(atoms))
        momenta = atoms.get_momenta()
        atoms.set_positions(atoms.positions + timestep * momenta / masses)
        if step % _WALK_INTERVAL == 0:
            frame = atoms.copy()
            del frame.arrays["momenta"]
            yield frame
