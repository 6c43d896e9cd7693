"""A barrier: a band with a climbing image, whose ends and saddle are the reference's."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import minimize_rotation_and_translation
from ase.geometry import find_mic
from ase.mep import NEB, idpp_interpolate
from ase.optimize import FIRE
from pydantic import Field

from nnp_uq.data.compositions import own_state
from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, write_text
from nnp_uq.workflows.limits import Stop
from nnp_uq.workflows.tasks.guide import Guide, with_results
from nnp_uq.workflows.tasks.interpolation import LIFT
from nnp_uq.workflows.tasks.relax import PATIENCE, check_movable, largest_force, minimum
from nnp_uq.workflows.tasks.task import Structure, Task, TaskSettings, TaskSummary

_START, _END, _PATH = range(3)  # stages
_SAME = 0.05  # Å
_SURE = 0.02  # eV: an image that is less sure than this gets a label before the highest does
_SPRING, _MOST_STEPS, _LONGEST_STEP = 1.0, 250, 0.1
_LIFT = 1.0  # eV; a minimum's would hold the images to the labels


class NEBSettings(TaskSettings):
    images: int = Field(7, ge=1, le=100)  # between the ends
    fmax: float = Field(0.03, gt=0)  # eV/Å, of the ends and the saddle


@dataclass(frozen=True)
class NEBSummary(TaskSummary):
    barrier: float | None = None
    reverse_barrier: float | None = None
    max_force: float | None = None  # at the saddle
    energies: list[float] = field(default_factory=list)  # of the images, from the start's
    sources: list[str] = field(default_factory=list)  # of each: "reference" or "nnp"


def neb(start: Structure, end: Structure, output: PathLike, **settings: Any) -> NEBSummary:
    """Relax both ends, and find the saddle between them. `NEBSettings` lists the keywords."""
    task = Task("neb", NEBSettings, [start, end], output, settings)
    first, last = task.structures
    _check_ends(first, last)
    if first.pbc.any():  # Each atom takes the short way.
        last.positions = (
            first.positions + find_mic(last.positions - first.positions, first.cell, first.pbc)[0]
        )
    _check_apart(first, last, "the ends are the same structure")
    return task.run(_work, NEBSummary)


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


def _aligned(first: Atoms, last: Atoms) -> Atoms:
    last = last.copy()
    if not (first.pbc.any() or first.constraints):
        minimize_rotation_and_translation(first, last)
    return last


def _check_apart(first: Atoms, last: Atoms, fault: str) -> None:
    if np.abs(_aligned(first, last).positions - first.positions).max() < _SAME:
        raise InputError(f"{fault}: no barrier lies between them")


def _interpolated(first: Atoms, last: Atoms, count: int) -> list[Atoms]:
    images = [*(first.copy() for _ in range(count + 1)), _aligned(first, last)]
    random = np.random.default_rng(0)
    NEB(images, method="improvedtangent").interpolate(apply_constraint=False)
    for image in images[1:-1]:  # A symmetry could hold the band on a ridge.
        image.rattle(0.01, rng=random)
    idpp_interpolate(
        NEB(images, method="improvedtangent"), traj=None, log=None, mic=first.pbc.any()
    )
    return images


def _work(task: Task[NEBSettings]) -> dict[str, Any]:
    fmax, given = task.settings.fmax, task.structures
    first, last = (
        minimum(Guide(task.loop, given, LIFT), end, fmax, stage=stage)
        for stage, end in zip((_START, _END), given, strict=True)
    )
    _check_apart(first, last, "both ends relax to the same minimum")
    images = _interpolated(first, last, task.settings.images)
    band = _Band(Guide(task.loop, images, _LIFT), images, fmax)
    saddle = band.saddle()
    ends = {0: first, band.top: saddle, len(images) - 1: last}
    energies = [ends.get(i, image).get_potential_energy() for i, image in enumerate(images)]
    sources = ["reference" if index in ends else "nnp" for index in range(len(images))]
    texts = []
    for image, energy, source in zip(images, energies, sources, strict=True):
        image.info["source"] = source
        texts.append(to_extxyz(image, {"energy": energy}))
    write_text(task.folder.path / "path.xyz", "".join(texts))
    write_text(task.folder.path / "saddle.xyz", to_extxyz(saddle))
    return {
        "barrier": energies[band.top] - energies[0],
        "reverse_barrier": energies[band.top] - energies[-1],
        "max_force": largest_force(saddle),
        "energies": [energy - energies[0] for energy in energies],
        "sources": sources,
    }


class _Band:
    def __init__(self, guide: Guide, images: list[Atoms], fmax: float) -> None:
        self._guide, self._images, self._fmax = guide, images, fmax
        self._first = [image.get_positions() for image in images]
        self.top, self._is_sure = len(images) // 2, False

    def saddle(self) -> Atoms:
        """With the reference's results."""
        guide, images, forces = self._guide, self._images, []
        labels = [label for label in guide.labels if label.query.round == _PATH]
        if not labels:
            guide.label(images[self.top], "search", _PATH)
        while True:
            atoms = guide.proposed(self._next, self._fmax)
            # A run that is resumed finds what it has found before.
            twins = [e for e in labels if self._is_sure and _is_twin(e.frame.atoms, atoms)]
            done = [e for e in twins if largest_force(with_results(atoms, e.frame)) < self._fmax]
            labels.append(done[0] if done else guide.label(atoms, "search", _PATH))
            found = with_results(images[0], labels[-1].frame)
            forces.append(largest_force(found) if self._is_sure else np.inf)
            if forces[-1] < self._fmax:
                break
            if len(forces) - np.argmin(forces) > 4 * PATIENCE:
                raise Stop(
                    "the band does not settle: try more images, or a minimum on the way as an end"
                )
        if found.get_potential_energy() <= max(images[i].get_potential_energy() for i in (0, -1)):
            raise Stop(
                "no image lies above both ends: there is no barrier, or more images are needed"
            )
        if not done:
            images[self.top].positions = found.positions
        for image in images:
            image.calc = guide.calculator()
        return found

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
        doubts = [guide.deviation(image) for image in images[1:-1]]
        self._is_sure = is_trusted and max(doubts) < _SURE
        return images[self.top if self._is_sure else 1 + int(np.argmax(doubts))].copy()

    def _settle(self, band: NEB, fmax: float) -> bool:
        optimiser = FIRE(band, maxstep=_LONGEST_STEP, logfile=None)
        steps = optimiser.irun(fmax, _MOST_STEPS)
        return all(all(map(self._guide.trusts, self._images)) for _ in steps)


def _is_twin(one: Atoms, other: Atoms) -> bool:
    return bool(np.abs(_aligned(one, other).positions - one.positions).max() < _SAME)
