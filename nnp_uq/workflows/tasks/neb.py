"""A barrier: a band with a climbing image, whose ends and saddle are the reference's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.geometry import find_mic
from ase.mep import NEB
from ase.optimize import FIRE
from pydantic import Field

from nnp_uq.data.constraints import free_atoms, restraint_energy
from nnp_uq.data.records import Label
from nnp_uq.data.state import own_state
from nnp_uq.data.writing import to_extxyz
from nnp_uq.dynamics.descent import farthest
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, write_text
from nnp_uq.workflows.limits import Stop
from nnp_uq.workflows.tasks.curvature import downhill_curvatures
from nnp_uq.workflows.tasks.first_path import aligned, first_path
from nnp_uq.workflows.tasks.guide import Guide, with_results
from nnp_uq.workflows.tasks.interpolation import LIFT
from nnp_uq.workflows.tasks.motions import moved
from nnp_uq.workflows.tasks.relax import PATIENCE, check_movable, largest_force, minimum
from nnp_uq.workflows.tasks.task import Structure, Task, TaskSettings, TaskSummary

START, END, PATH = range(3)  # stages. Steps around a label have that of the path, plus its row.
_SAME = 0.05  # Å
_SURE = 0.02  # eV: an image that is less sure than this gets a label before the highest does
_SPRING, _MOST_STEPS, _LONGEST_STEP = 1.0, 250, 0.1
_PUSHES = (0.2, 0.4, 0.6)  # Å, in turn, off a stationary point that is no saddle of first order
_LIFT = 1.0  # eV; a minimum's would hold the images to the labels


class NEBSettings(TaskSettings):
    images: int = Field(7, ge=1, le=100, description="Between the ends.")
    fmax: float = Field(0.03, gt=0, description="At the ends and the saddle, in eV/Å.")


@dataclass(frozen=True)
class NEBSummary(TaskSummary):
    barrier: float | None = None
    reverse_barrier: float | None = None
    max_force: float | None = None  # at the saddle
    energies: list[float] = field(default_factory=list)  # of the images, from the start's
    sources: list[str] = field(default_factory=list)  # of each: "reference" or "nnp"


def neb(start: Structure, end: Structure, output: PathLike, **settings: Any) -> NEBSummary:
    """Relax both ends, and find the saddle between them. `NEBSettings` lists the keywords."""
    return Barrier([start, end], output, settings).execute()


class Barrier(Task[NEBSettings, NEBSummary]):
    name, settings_class, summary_class = "neb", NEBSettings, NEBSummary
    arguments = ("start", "end")

    def check(self) -> None:
        first, last = self.structures
        _check_ends(first, last)
        if first.pbc.any():  # Each atom takes the short way.
            moves, _ = find_mic(last.positions - first.positions, first.cell, first.pbc)
            last.positions = first.positions + moves
        _check_apart(first, last, "the ends are the same structure")

    def compute(self) -> dict[str, Any]:
        fmax, given = self.settings.fmax, self.structures
        first, last = (
            minimum(Guide(self, given, LIFT), end, fmax, stage=stage)
            for stage, end in zip((START, END), given, strict=True)
        )
        _check_apart(first, last, "both ends relax to the same minimum")
        images = first_path(first, last, self.settings.images, self.limits.check_time)
        highest_end = max(first.get_potential_energy(), last.get_potential_energy())
        band = _Band(Guide(self, images, _LIFT), images, fmax, self.folder.band)
        saddle = band.saddle(highest_end)
        self.folder.band.unlink(missing_ok=True)
        ends = {0: first, band.top: saddle, len(images) - 1: last}
        energies = [ends.get(i, image).get_potential_energy() for i, image in enumerate(images)]
        sources = ["reference" if index in ends else "nnp" for index in range(len(images))]
        for image, energy, source in zip(images, energies, sources, strict=True):
            image.info["source"] = source
            image.calc = SinglePointCalculator(image, energy=energy - restraint_energy(image))
        warnings = self.save_structures("path.xyz", images)
        warnings += self.save_structures("saddle.xyz", [saddle])
        return {
            "barrier": energies[band.top] - energies[0],
            "reverse_barrier": energies[band.top] - energies[-1],
            "max_force": largest_force(saddle),
            "energies": [energy - energies[0] for energy in energies],
            "sources": sources,
            "warnings": warnings,
        }

    @staticmethod
    def in_words(summary: Mapping[str, Any]) -> list[str]:
        return [
            f"The barrier is {summary['barrier']:.4f} eV, "
            f"and {summary['reverse_barrier']:.4f} eV back.",
            f"The ends and the saddle are the reference's, the saddle with a largest force of "
            f"{summary['max_force']:.2g} eV/Å. The other images are the model's.",
            "The reference's forces show one downhill curvature. See saddle.xyz and path.xyz.",
        ]


TASK = Barrier


def _check_ends(first: Atoms, last: Atoms) -> None:
    if not np.array_equal(first.numbers, last.numbers):
        raise InputError(
            f"the ends must have the same atoms in the same order, "
            f"not {first.symbols} and {last.symbols}"
        )
    if any(first.pbc != last.pbc) or (first.pbc.any() and not np.allclose(first.cell, last.cell)):
        raise InputError("the ends must have the same cell")
    if own_state(first) != own_state(last):
        raise InputError("the ends must have the same charge and spin")
    check_movable(first)
    fixed = ~free_atoms(first)
    gaps = find_mic(last.positions - first.positions, first.cell, first.pbc)[1]
    if any(fixed == free_atoms(last)) or gaps[fixed].max(initial=0) > 1e-3:
        raise InputError("the ends must have the same fixed atoms, at the same places")


def _check_apart(first: Atoms, last: Atoms, fault: str) -> None:
    if np.abs(aligned(first, last).positions - first.positions).max() < _SAME:
        raise InputError(f"{fault}: no barrier lies between them")


class _Band:
    def __init__(self, guide: Guide, images: list[Atoms], fmax: float, file: Path) -> None:
        self._guide, self._images, self._fmax, self._file = guide, images, fmax, file
        self._first = [image.get_positions() for image in images]
        self.top, self._is_sure = len(images) // 2, False

    def saddle(self, highest_end: float) -> Atoms:
        """With the reference's results: above both ends, and with one downhill curvature."""
        guide, images = self._guide, self._images
        for push in (*_PUSHES, None):
            label = self._stationary_top()
            found = with_results(images[0], label.frame)
            # Within the square of fmax, as in `minimum`, neither can be called the higher.
            if found.get_potential_energy() < highest_end + self._fmax**2:
                raise Stop(
                    "the band found no point above both ends, so there is no barrier to give: "
                    "either the path only goes uphill, or it needs more images"
                )
            images[self.top] = aligned(images[self.top], found)
            before, after = (aligned(found, images[self.top + side]) for side in (-1, 1))
            tangent = after.positions - before.positions
            downhill = downhill_curvatures(guide, found, tangent, PATH + label.row)
            if downhill.order == 1:
                for image in images:
                    image.calc = guide.calculator()
                return found
            if push is not None:
                self._push(found, tangent if downhill.across is None else downhill.across, push)
        if downhill.order:
            raise Stop(
                "the band keeps returning to a point with more than one downhill curvature, which "
                "is no transition state: move the ends off their symmetry, or lower fmax"
            )
        raise Stop(
            "the band's highest point has no downhill curvature: it is a minimum on the way, or on "
            "a plateau. Try more images, or a lower fmax"
        )

    def _stationary_top(self) -> Label:
        guide, images, forces = self._guide, self._images, []
        labels = [label for label in guide.labels if label.query.round == PATH]
        if not labels:
            self._label(images[self.top])
        while True:
            atoms = guide.proposed(self._next, self._fmax)
            # A run that is resumed finds what it has found before.
            twins = [e for e in labels if self._is_sure and _is_twin(e.frame.atoms, atoms)]
            done = [e for e in twins if largest_force(with_results(atoms, e.frame)) < self._fmax]
            labels.append(done[0] if done else self._label(atoms))
            found = with_results(atoms, labels[-1].frame)
            forces.append(largest_force(found) if self._is_sure else np.inf)
            if forces[-1] < self._fmax:
                return labels[-1]
            if len(forces) - np.argmin(forces) > 4 * PATIENCE:
                raise Stop(
                    "the band does not settle: try more images, or a minimum on the way as an end"
                )

    def _push(self, top: Atoms, direction: np.ndarray, length: float) -> None:
        """Move the band that way, its top the most, and let the guide see the energy there."""
        images = self._images
        images[self.top] = top.copy()
        for index in (*range(self.top + 1, len(images)), *range(self.top - 1, -1, -1)):
            images[index] = aligned(images[index + (1 if index < self.top else -1)], images[index])
        lengths = np.interp(range(len(images)), (0, self.top, len(images) - 1), (0, length, 0))
        for index, own in enumerate(lengths):
            images[index] = moved(images[index], own * direction / farthest(direction))
        self._first = [image.get_positions() for image in images]
        self._label(images[self.top])

    def _label(self, atoms: Atoms) -> Label:
        """The band is written first, since a run may end at any call and has no other path."""
        texts = []
        for image in self._images:
            (frame := image.copy()).info["source"] = "nnp"
            texts.append(to_extxyz(frame, {"energy": self._guide.at(image)[0]}))
        write_text(self._file, "".join(texts))
        return self._guide.label(atoms, "search", PATH)

    def _next(self) -> Atoms:
        """Settle the band on the guide. The least sure image comes back, or else the highest."""
        guide, images = self._guide, self._images
        for image, first in zip(images, self._first, strict=True):
            image.calc = guide.calculator()
            if not guide.trusts(image):  # It has strayed, on a guide that knew less.
                image.positions = first
        band = NEB(images, _SPRING, method="improvedtangent")
        is_trusted = self._settle(band, 4 * self._fmax)
        band.climb = True
        is_trusted = is_trusted and self._settle(band, self._fmax / 3)
        self.top = 1 + int(np.argmax([image.get_potential_energy() for image in images[1:-1]]))
        uncertainties = [guide.deviation(image) for image in images[1:-1]]
        self._is_sure = is_trusted and max(uncertainties) < _SURE
        return images[self.top if self._is_sure else 1 + int(np.argmax(uncertainties))].copy()

    def _settle(self, band: NEB, fmax: float) -> bool:
        optimiser = FIRE(band, maxstep=_LONGEST_STEP, logfile=None)
        steps = optimiser.irun(fmax, _MOST_STEPS)
        return all(all(map(self._guide.trusts, self._images[1:-1])) for _ in steps)


def _is_twin(one: Atoms, other: Atoms) -> bool:
    return bool(np.abs(aligned(one, other).positions - one.positions).max() < _SAME)
