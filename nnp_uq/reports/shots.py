"""The frames of the player. In a column, NaN stands for a value that is not known."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from ase import Atoms
from ase.geometry import find_mic, wrap_positions

from nnp_uq.data.constraints import free_atoms
from nnp_uq.reports.thinning import MOST_ATOMS

NUMBERS = ("epistemic", "aleatoric", "error", "class_uncertainty", "charge")
CORE, BUFFER, OUTSIDE = range(3)  # as the page's PARTS lists them


class Parts(NamedTuple):
    """Of a frame that shows a region."""

    of_atoms: np.ndarray
    centre: int


@dataclass(frozen=True, eq=False)
class Shot:
    name: str  # by which a chart's point asks for it; no user's text
    at: float  # on the timeline
    remark: str
    atoms: Atoms  # whose arrays hold what it can be coloured by
    parts: Parts | None = None
    mode: np.ndarray | None = None  # each atom's largest move in a vibration, in Å

    @classmethod
    def of(cls, name: str, at: float, remark: str, atoms: Atoms, **columns: Any) -> Self:
        """With these numbers alone: a file's own `error` or `epistemic` is not the model's."""
        own = atoms.copy()
        for column in ("epistemic", "aleatoric", "error", "charge"):
            own.arrays.pop(column, None)
        own.arrays.update({k: np.asarray(v, float) for k, v in columns.items() if v is not None})
        return cls(name, at, remark, own)

    def worst(self, column: str) -> tuple[int, float] | None:
        """The free atom with the largest known value, and that value."""
        if (values := self.atoms.arrays.get(column)) is None:
            return None
        if not len(judged := np.flatnonzero(free_atoms(self.atoms) & ~np.isnan(values))):
            return None
        atom = int(judged[values[judged].argmax()])
        return atom, float(values[atom])

    def for_page(self, classes: list[str]) -> dict[str, Any]:
        atoms, arrays, parts = self.atoms, self.atoms.arrays, self.parts
        worst = {name: found[0] for name in NUMBERS[:-1] if (found := self.worst(name))}
        positions = wrap_positions(atoms.positions, atoms.cell, atoms.pbc)
        ranks = np.nan_to_num(arrays.get("epistemic", np.zeros(len(atoms))))
        if parts is not None and OUTSIDE in parts.of_atoms:  # No face of the cell splits a region.
            ways, lengths = find_mic(positions - positions[parts.centre], atoms.cell, atoms.pbc)
            is_inside = parts.of_atoms != OUTSIDE
            positions[is_inside] = positions[parts.centre] + ways[is_inside]
            ranks = np.where(is_inside, np.inf, -lengths)
        ranks[list(worst.values())] = np.inf
        kept = np.sort(np.argsort(-ranks)[:MOST_ATOMS])
        columns = {name: _rounded(arrays[name][kept]) for name in NUMBERS if name in arrays}
        if "class" in arrays:
            columns["class"] = np.searchsorted(classes, arrays["class"][kept].astype(str)).tolist()
        if parts is not None:
            columns["part"] = parts.of_atoms[kept].tolist()
        return {
            "name": self.name,
            "at": self.at,
            "caption": self.name + (f", {self.remark}" if self.remark else ""),
            "symbols": " ".join(atoms.symbols[kept]),
            "positions": positions[kept].round(3).ravel(),
            "indices": kept if len(kept) < len(atoms) else None,
            "fixed": np.flatnonzero(~free_atoms(atoms)[kept]),
            "cell": atoms.cell.array if atoms.pbc.any() else None,
            "columns": columns,
            "worst": {name: np.searchsorted(kept, atom) for name, atom in worst.items()},
            "centre": None if parts is None else np.searchsorted(kept, parts.centre),
            "mode": None if self.mode is None else self.mode[kept].round(3).ravel(),
        }


def force_errors(forces: np.ndarray | None, truth: np.ndarray | None) -> np.ndarray | None:
    return None if forces is None or truth is None else np.linalg.norm(forces - truth, axis=1)


def _rounded(values: np.ndarray) -> list[float | str]:
    """JSON has no infinity, and its null is taken by what is not known."""
    return ["Infinity" if v == math.inf else float(f"{v:.3g}") for v in values.tolist()]
