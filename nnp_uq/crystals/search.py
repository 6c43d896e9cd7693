"""Finding the geometries of a crystal's structures, on a calculator that is cheap."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixSymmetry
from ase.filters import FrechetCellFilter
from ase.mep import NEB, DimerControl, MinModeAtoms, MinModeTranslate
from ase.optimize import FIRE

from nnp_uq.crystals.symmetry import bare
from nnp_uq.dynamics.descent import descend, farthest

Builder = Callable[["Search"], Atoms]
_FMAX, _FMAX_OF_CELLS, _FMAX_OF_BANDS = 2e-3, 2e-4, 0.01  # eV/Å
_SETTLED = 0.03  # eV/Å: with more, a search has failed
_LEAST_BARRIER = 1e-3  # eV, which the ends' own convergence could account for
_NUDGE = 0.03  # Å, which takes a defect off its symmetry
_IMAGES, _BAND_STEPS = 5, 250
_LOST = "is_lost"


def is_lost(atoms: Atoms) -> bool:
    """Whether its search ended short of the minimum or saddle that it sought."""
    return bool(atoms.info.get(_LOST))


def with_results(atoms: Atoms, results: Mapping[str, Any]) -> Atoms:
    copy = atoms.copy()
    copy.calc = SinglePointCalculator(
        copy, **{k: results[k] for k in ("energy", "forces", "stress")}
    )
    return copy


class Search:
    """It builds each structure once. A search ends where the calculator is not `trusted`."""

    def __init__(
        self,
        calculator: Any,
        builders: Mapping[str, Builder],
        trusted: Callable[[], bool] = lambda: True,
    ) -> None:
        self.calculator, self._builders, self._trusted = calculator, builders, trusted
        self._built: dict[str, Atoms] = {}

    def __getitem__(self, name: str) -> Atoms:
        if name not in self._built:
            self._built[name] = self._builders[name](self)
        return self._built[name]

    def evaluated(self, atoms: Atoms) -> Atoms:
        names = ("energy", "forces", "stress")
        return with_results(atoms, {k: self.calculator.get_property(k, atoms) for k in names})

    def energy(self, atoms: Atoms) -> float:
        return self.calculator.get_potential_energy(atoms)

    def symmetric_minimum(self, start: Atoms, cell: bool = False, volume: bool = True) -> Atoms:
        """A `cell` moves too, with its `volume` or without."""
        atoms = bare(start)
        if not cell and len(atoms) == 1:
            return atoms
        atoms.set_constraint(FixSymmetry(atoms, symprec=1e-4))
        moving = FrechetCellFilter(atoms, constant_volume=not volume) if cell else atoms
        return self._descended(atoms, moving, _FMAX_OF_CELLS)

    def minimum(self, start: Atoms) -> Atoms:
        (atoms := bare(start)).rattle(_NUDGE, seed=0)
        return self._descended(atoms, atoms, _FMAX)

    def _descended(self, atoms: Atoms, moving: Any, fmax: float) -> Atoms:
        atoms.calc = self.calculator
        for _ in descend(moving, fmax):
            if not self._trusted():
                break
        return _marked(atoms, farthest(moving.get_forces()) > _SETTLED)

    def saddle(self, start: Atoms, end: Atoms) -> Atoms:
        """The top of a climbing band."""
        images = [bare(start) for _ in range(_IMAGES + 1)] + [bare(end)]
        band = NEB(
            images, k=1.0, climb=True, method="improvedtangent", allow_shared_calculator=True
        )
        band.interpolate()
        for index, image in enumerate(images):
            image.rattle(_NUDGE * (0 < index <= _IMAGES), seed=0)
            image.calc = self.calculator
        for _ in FIRE(band, logfile=None).irun(_FMAX_OF_BANDS, _BAND_STEPS):
            if not self._trusted():
                break
        place = 1 + int(np.argmax([each.get_potential_energy() for each in images[1:-1]]))
        if farthest((top := images[place]).get_forces()) > _SETTLED and self._trusted():
            self._climb(top, images[place + 1].positions - images[place - 1].positions)
        # Where the path dips below its ends, the highest image slides into one of them.
        rise = self.energy(top) - max(self.energy(images[0]), self.energy(images[-1]))
        return _marked(top, farthest(top.get_forces()) > _SETTLED or rise < _LEAST_BARRIER)

    def _climb(self, atoms: Atoms, direction: np.ndarray) -> None:
        """By the dimer method. Where the path bends at its top, the band's tangent misleads."""
        control = DimerControl(logfile=None, eigenmode_logfile=None)
        dimer = MinModeAtoms(atoms, control, [direction / np.linalg.norm(direction)], 0)
        for _ in MinModeTranslate(dimer, logfile=None).irun(_FMAX_OF_BANDS, _BAND_STEPS):
            if not self._trusted():
                break


def _marked(atoms: Atoms, has_failed: bool) -> Atoms:
    atoms = bare(atoms)
    atoms.info = {_LOST: True} if has_failed else {}
    return atoms
