"""Finding a minimum: the guide searches, and the reference says when it is found."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.filters import FrechetCellFilter
from ase.optimize import LBFGS
from pydantic import Field

from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.writing import to_extxyz
from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, write_text
from nnp_uq.workflows.limits import Stop
from nnp_uq.workflows.tasks.guide import Guide, with_results
from nnp_uq.workflows.tasks.interpolation import LIFT
from nnp_uq.workflows.tasks.task import Structure, Task, TaskSettings, TaskSummary

_LONGEST_MOVE, _LONGEST_STEP, _MOST_STEPS = 0.5, 0.1, 200  # the first two in Å
# The guide's own minimum is found to this share of the force that is left.
_PRECISION = 0.1
PATIENCE = 25  # labels in a row that bring a search no further


class RelaxSettings(TaskSettings):
    fmax: float = Field(0.02, gt=0)  # eV/Å
    cell: bool = False


@dataclass(frozen=True)
class RelaxSummary(TaskSummary):
    energy: float | None = None
    max_force: float | None = None
    max_stress: float | None = None  # eV/Å³, if the cell was relaxed


def relax(structure: Structure, output: PathLike, **settings: Any) -> RelaxSummary:
    """Relax, or go on relaxing, in the folder `output`. `RelaxSettings` lists the keywords."""
    task = Task("relax", RelaxSettings, [structure], output, settings)
    check_movable(task.structures[0])
    if task.settings.cell and not task.structures[0].pbc.all():
        raise InputError("only a cell that is periodic in all three directions can be relaxed")
    return task.run(_work, RelaxSummary, ["cell"], needs_stress=task.settings.cell)


def check_movable(atoms: Atoms) -> None:
    if not free_atoms(atoms).any():
        raise InputError("the constraints leave nothing free to move")
    if len(atoms) == 1 and not atoms.pbc.any():
        raise InputError("a lone atom has no geometry")


def _work(task: Task[RelaxSettings]) -> dict[str, Any]:
    (start,), cell = task.structures, task.settings.cell
    atoms = minimum(Guide(task.loop, [start], LIFT, cell), start, task.settings.fmax, cell)
    write_text(task.folder.path / "relaxed.xyz", to_extxyz(atoms))
    stress = float(np.abs(atoms.get_stress()).max()) if cell else None
    return {
        "energy": atoms.get_potential_energy(apply_constraint=False),
        "max_force": largest_force(atoms),
        "max_stress": stress,
    }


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
        for atoms in (found[lowest], found[-1]):  # So near, noise can decide which is lower.
            is_low = atoms.get_potential_energy() - found[lowest].get_potential_energy() < fmax**2
            if is_low and largest_force(atoms, cell) < fmax:
                return atoms
        search = _Descent(guide, found[lowest], cell)
        atoms = guide.proposed(search.onward, max(fmax, _PRECISION * search.force) / 2)
        label = guide.label(atoms, "search", stage)
        if len(found) - lowest > PATIENCE:
            raise Stop(
                f"the energy no longer falls, and a force of {search.force:.3g} eV/Å is left: "
                "the reference's forces may be noisier than fmax"
            )
        found.append(with_results(start, label.frame))


class _Descent:
    def __init__(self, guide: Guide, start: Atoms, cell: bool) -> None:
        self._guide, self._atoms, self._cell = guide, start.copy(), cell
        self.force = largest_force(start, cell)

    def onward(self) -> Atoms:
        """Downhill from where it last ended, as far as the guide can be trusted."""
        atoms, earlier = self._atoms, self._atoms.get_positions()
        atoms.calc = self._guide.calculator()
        moved: Any = FrechetCellFilter(atoms) if self._cell else atoms
        optimiser = LBFGS(moved, maxstep=_LONGEST_STEP, logfile=None)
        for _ in optimiser.irun(min(_PRECISION * self.force, 0.01) / 4, _MOST_STEPS):
            is_far = np.linalg.norm(atoms.positions - earlier, axis=1).max() > _LONGEST_MOVE
            if optimiser.nsteps and (is_far or not self._guide.trusts(atoms)):
                break
        return atoms.copy()
