"""Finding a minimum: the guide searches, and the reference says when it is found."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.filters import FrechetCellFilter
from pydantic import Field

from nnp_uq.data.constraints import free_atoms
from nnp_uq.dynamics.descent import descend, farthest
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike
from nnp_uq.workflows.limits import Stop
from nnp_uq.workflows.tasks.guide import Guide, with_results
from nnp_uq.workflows.tasks.interpolation import LIFT
from nnp_uq.workflows.tasks.motions import Motions, moved
from nnp_uq.workflows.tasks.task import Structure, Task, TaskSettings, TaskSummary

_LONGEST_MOVE = 0.5  # Å
# The guide's own minimum is found to this share of the force that is left.
_PRECISION = 0.1
# Forces keep a symmetry, so a search would end on a symmetric saddle. The first step leaves it by
# the one length, in Å. At the end, a search on the guide alone leaves it by the other.
_NUDGE, _SHOVE = 0.005, 0.1
PATIENCE = 25  # labels in a row that bring a search no further


class RelaxSettings(TaskSettings):
    fmax: float = Field(0.02, gt=0, description="The reference's largest force, in eV/Å.")
    cell: bool = Field(False, description="Relax the cell too.")


@dataclass(frozen=True)
class RelaxSummary(TaskSummary):
    energy: float | None = None
    max_force: float | None = None
    max_stress: float | None = None  # eV/Å³, if the cell was relaxed


def relax(structure: Structure, output: PathLike, **settings: Any) -> RelaxSummary:
    """Relax, or go on relaxing, in the folder `output`. `RelaxSettings` lists the keywords."""
    return Relax([structure], output, settings).execute()


class Relax(Task[RelaxSettings, RelaxSummary]):
    name, settings_class, summary_class = "relax", RelaxSettings, RelaxSummary
    fixed = ("cell",)

    def check(self) -> None:
        check_movable(self.structures[0])
        if self.settings.cell and not self.structures[0].pbc.all():
            raise InputError("only a cell that is periodic in all three directions can be relaxed")

    def _prepare(self) -> None:
        super()._prepare()
        if self.settings.cell:
            self.loop.reference.source.caller.check_stress("a cell's relaxation needs")

    def compute(self) -> dict[str, Any]:
        (start,), cell = self.structures, self.settings.cell
        atoms = minimum(Guide(self, [start], LIFT, cell), start, self.settings.fmax, cell)
        warnings = self.save_structures("relaxed.xyz", [atoms])
        stress = float(np.abs(atoms.get_stress()).max()) if cell else None
        return {
            "energy": atoms.get_potential_energy(apply_constraint=False),
            "max_force": largest_force(atoms),
            "max_stress": stress,
            "warnings": warnings,
        }

    @staticmethod
    def in_words(summary: Mapping[str, Any]) -> list[str]:
        return [
            f"Relaxed to {summary['energy']:.5f} eV, with a largest force of "
            f"{summary['max_force']:.2g} eV/Å, both by the reference.",
            "The structure is in relaxed.xyz.",
        ]


TASK = Relax


def check_movable(atoms: Atoms) -> None:
    if not free_atoms(atoms).any():
        raise InputError("the constraints leave nothing free to move")
    if len(atoms) == 1 and not atoms.pbc.any():
        raise InputError("a lone atom has no geometry")


def largest_force(atoms: Atoms, cell: bool = False) -> float:
    """Within the constraints. A cell's counts as ASE's filter has it."""
    forces = (FrechetCellFilter(atoms) if cell else atoms).get_forces()
    return float(np.linalg.norm(forces, axis=1).max())


def minimum(guide: Guide, start: Atoms, fmax: float, cell: bool = False, stage: int = 0) -> Atoms:
    """With the reference's results. Labels of other stages are of other searches."""
    labels = [label for label in guide.labels if label.query.round == stage]
    labels = labels or [guide.label(start, "start", stage)]
    found = [with_results(start, label.frame) for label in labels]
    while True:
        lowest = int(np.argmin([atoms.get_potential_energy() for atoms in found]))
        level = found[lowest].get_potential_energy() + fmax**2  # So near, noise can decide.
        settled = [
            atoms
            for atoms in found
            if atoms.get_potential_energy() < level and largest_force(atoms, cell) < fmax
        ]
        force = largest_force(found[lowest], cell)
        if not settled:
            search = _Descent(guide, found[lowest], force, cell)
            atoms = guide.proposed(search.onward, max(fmax, _PRECISION * force) / 2)
            atoms = _off_symmetry(atoms, _NUDGE) if len(found) == 1 else atoms
        else:
            # One label shows no curvature, and a later one that is no lower has settled it.
            is_open = settled[0] is found[-1] and (len(found) > 1 or guide.has_model)
            if not (is_open and (lower := _beyond_ridge(guide, settled[0], fmax))):
                return settled[0]
            atoms = lower
        label = guide.label(atoms, "search", stage)
        if len(found) - lowest > PATIENCE:
            raise Stop(
                f"the energy no longer falls, and a force of {force:.3g} eV/Å is left: "
                "the reference's forces may be noisier than fmax"
            )
        found.append(with_results(start, label.frame))


def _off_symmetry(atoms: Atoms, length: float) -> Atoms:
    """Moved at random along its soft motions, where that raises the forces least."""
    motions = Motions(atoms)
    motion = motions.random_force(seed=0)
    for _ in range(3):
        motion = motions.motion_under(motion)
    return moved(atoms, length * motion / (farthest(motion) or 1))


def _beyond_ridge(guide: Guide, settled: Atoms, fmax: float) -> Atoms | None:
    """A lower structure, if the guide shows that the energy curves downward from here."""
    here, there = settled.copy(), _Descent(guide, _off_symmetry(settled, _SHOVE), fmax).onward()
    here.calc, there.calc = guide.calculator(), guide.calculator()
    fall = here.get_potential_energy() - there.get_potential_energy()
    # Around a minimum it falls by no more than the forces that are left would say.
    by_forces = np.vdot(settled.get_forces(), there.positions - here.positions)
    return there.copy() if fall > max(by_forces, 0) + fmax**2 else None


class _Descent:
    def __init__(self, guide: Guide, start: Atoms, force: float, cell: bool = False) -> None:
        self._guide, self._atoms, self._force, self._cell = guide, start.copy(), force, cell

    def onward(self) -> Atoms:
        """Downhill from where it last ended, as far as the guide can be trusted."""
        atoms, earlier = self._atoms, self._atoms.get_positions()
        atoms.calc = self._guide.calculator()
        moving = FrechetCellFilter(atoms) if self._cell else atoms
        for _ in descend(moving, min(_PRECISION * self._force, 0.01) / 4):
            is_far = np.linalg.norm(atoms.positions - earlier, axis=1).max() > _LONGEST_MOVE
            if is_far or not self._guide.trusts(atoms):
                break
        return atoms.copy()
