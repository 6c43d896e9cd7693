"""The frames of the player."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from ase import Atoms
from ase.geometry import wrap_positions

from nnp_uq.data.constraints import free_atoms
from nnp_uq.reports.thinning import MOST_ATOMS

REST_OF_BOX = "rest of the box"  # the class of what is in no region
NUMBERS = ("epistemic", "aleatoric", "error", "class_uncertainty", "charge")


@dataclass(frozen=True, eq=False)
class Shot:
    name: str  # by which a chart's point asks for it; no user's text
    at: float  # on the timeline
    remark: str
    atoms: Atoms  # whose arrays hold what it can be coloured by
    focus: int | None = None  # the atom to mark, if not the most uncertain

    @classmethod
    def of(cls, name: str, at: float, remark: str, atoms: Atoms, **columns: Any) -> Self:
        """With these numbers alone: a file's own `error` or `epistemic` is not the model's."""
        own = atoms.copy()
        for column in ("epistemic", "aleatoric", "error", "charge"):
            own.arrays.pop(column, None)
        own.arrays.update({k: np.asarray(v, float) for k, v in columns.items() if v is not None})
        return cls(name, at, remark, own)

    def worst(self, column: str) -> tuple[int, float] | None:
        """The free atom with the largest value, and that value."""
        free = np.flatnonzero(free_atoms(self.atoms))
        if column not in self.atoms.arrays or not len(free):
            return None
        values = self.atoms.arrays[column]
        atom = int(free[values[free].argmax()]) if self.focus is None else self.focus
        return atom, float(values[atom])

    def for_page(self, classes: list[str]) -> dict[str, Any]:
        atoms, arrays = self.atoms, self.atoms.arrays
        worst = {name: found[0] for name in NUMBERS[:-1] if (found := self.worst(name))}
        ranks = arrays.get("epistemic", np.zeros(len(atoms))).copy()
        if self.focus is not None:
            ranks[arrays["class"] != REST_OF_BOX] = np.inf
        ranks[list(worst.values())] = np.inf
        kept = np.sort(np.argsort(-ranks)[:MOST_ATOMS])
        columns = {name: _rounded(arrays[name][kept]) for name in NUMBERS if name in arrays}
        if "class" in arrays:
            columns["class"] = np.searchsorted(classes, arrays["class"][kept].astype(str)).tolist()
        return {
            "name": self.name,
            "at": self.at,
            "caption": self.name + (f", {self.remark}" if self.remark else ""),
            "symbols": " ".join(atoms.symbols[kept]),
            "positions": wrap_positions(atoms.positions, atoms.cell, atoms.pbc)[kept]
            .round(3)
            .ravel(),
            "indices": kept if len(kept) < len(atoms) else None,
            "fixed": np.flatnonzero(~free_atoms(atoms)[kept]),
            "cell": atoms.cell.array if atoms.pbc.any() else None,
            "columns": columns,
            "worst": {name: np.searchsorted(kept, atom) for name, atom in worst.items()},
        }


def force_errors(forces: np.ndarray | None, truth: np.ndarray | None) -> np.ndarray | None:
    return None if forces is None or truth is None else np.linalg.norm(forces - truth, axis=1)


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.3g}") for value in values.tolist()]
