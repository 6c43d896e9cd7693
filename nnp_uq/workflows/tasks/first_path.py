"""A first path between two structures, along which their near distances change evenly.

It is the image-dependent pair potential (Smidstrup et al., 2014). ASE's takes all pairs of atoms,
so its cost grows as their square.
"""

from collections.abc import Callable, Sequence

import numpy as np
from ase import Atoms
from ase.build import minimize_rotation_and_translation
from ase.calculators.calculator import Calculator, all_changes
from ase.constraints import FixBondLengths, FixInternals
from ase.mep import NEB
from ase.optimize import FIRE

from nnp_uq.workflows.tasks.features import near_pairs, pair_vectors
from nnp_uq.workflows.tasks.motions import moved

_BOW = 0.1  # of each atom's way
_SPRING, _FMAX, _MOST_STEPS, _LONGEST_STEP = 0.1, 0.01, 200, 0.1


def aligned(first: Atoms, last: Atoms) -> Atoms:
    """A copy of the last, turned and shifted onto the first if nothing holds it."""
    last = last.copy()
    is_held = any(not isinstance(each, FixBondLengths | FixInternals) for each in first.constraints)
    if not (first.pbc.any() or is_held):
        minimize_rotation_and_translation(first, last)
    return last


def first_path(
    first: Atoms, last: Atoms, count: int, check_time: Callable[[], None]
) -> list[Atoms]:
    """The ends, with `count` images between them."""
    last, shares = aligned(first, last), np.linspace(0, 1, count + 2)[1:-1]
    way = last.positions - first.positions
    # On a straight path, a line of atoms would pass through each other. All images leave it to
    # the same side, or the band would be kinked.
    bow = np.random.default_rng(0).normal(0, _BOW, way.shape) * np.linalg.norm(way, axis=1)[:, None]
    between = [moved(first, share * way + np.sin(np.pi * share) * bow) for share in shares]
    images = [first.copy(), *between, last]
    pairs = near_pairs(images)
    start, end = (np.linalg.norm(pair_vectors(each, pairs), axis=1) for each in (first, last))
    for image, share in zip(images, (0, *shares, 1), strict=True):
        image.calc = _PairPotential(pairs, start + share * (end - start))
    band = NEB(images, _SPRING, method="improvedtangent")
    for _ in FIRE(band, maxstep=_LONGEST_STEP, logfile=None).irun(_FMAX, _MOST_STEPS):
        check_time()
    for index in range(1, len(images)):
        images[index] = aligned(images[index - 1], images[index])
    return images


class _PairPotential(Calculator):
    implemented_properties = ["energy", "forces"]  # noqa: RUF012

    def __init__(self, pairs: np.ndarray, targets: np.ndarray) -> None:
        super().__init__()
        self._pairs, self._targets = pairs, targets

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        vectors = pair_vectors(self.atoms, self._pairs)
        lengths = np.linalg.norm(vectors, axis=1)
        gaps = lengths - self._targets
        pulls = vectors * (2 * gaps * (1 - 2 * gaps / lengths) / lengths**5)[:, None]
        first, second, size = self._pairs[:, 0], self._pairs[:, 1], len(self.atoms)
        forces = [np.bincount(first, p, size) - np.bincount(second, p, size) for p in pulls.T]
        self.results = {"energy": (gaps**2 / lengths**4).sum(), "forces": np.transpose(forces)}
