"""What ended a run of steps early: the structure, and the hand-offs that led up to it."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms

from nnp_uq.backends.evaluator import Evaluator
from nnp_uq.data.fields import results_of
from nnp_uq.data.frames import Frame
from nnp_uq.data.xyz import parse_xyz_frame
from nnp_uq.errors import NNPError
from nnp_uq.reports.content import Row, Table
from nnp_uq.reports.labels import Placed
from nnp_uq.reports.shots import Shot
from nnp_uq.runs.folder import RunFolder

_MOST_HANDOFFS = 8


class Ending(NamedTuple):
    step: int | None  # that was not taken
    reason: str  # without that step

    @classmethod
    def parse(cls, reason: str) -> "Ending":
        found = re.match(r"step (\d+): ", reason)
        return cls(int(found[1]), reason[found.end() :]) if found else cls(None, reason)


def stopped_structure(folder: RunFolder) -> Atoms | None:
    """None too if it has blown up beyond what can be drawn."""
    if not folder.stopped.exists():
        return None
    atoms = parse_xyz_frame(folder.stopped.read_text(encoding="utf-8"), str(folder.stopped))
    return atoms if np.isfinite([*atoms.positions, *atoms.cell]).all() else None


def stopped_shot(atoms: Atoms, step: int, at: float, evaluator: Callable[[], Evaluator]) -> Shot:
    """The file has uncertainties only where they stopped a model alone."""
    columns: dict[str, Any] = {name: atoms.arrays.get(name) for name in ("epistemic", "aleatoric")}
    columns["charge"] = results_of(atoms).get("charges")
    if columns["epistemic"] is None:
        try:
            (said,) = evaluator().predict_frames([Frame(atoms, origin="")])
            columns = {"epistemic": said.epistemic, "aleatoric": said.aleatoric}
            columns["charge"] = said.charges
        except NNPError:  # There is no model yet, or it cannot take this structure.
            pass
    return Shot.of(f"step {step:,}", at, "at which the run ended", atoms, **columns)


def last_handoffs(labels: Sequence[Placed]) -> list[Placed]:
    own = [each for each in labels if each.label.query.purpose in ("handoff", "ahead")]
    return own[-_MOST_HANDOFFS:]


def handoffs_table(handoffs: Sequence[Placed]) -> Table | None:
    def number(value: float) -> str:
        return "not known" if np.isnan(value) else f"{value:.3g}"

    if not handoffs:
        return None
    rows = [Row([e.name, number(e.uncertainty), number(e.error)], e.name) for e in handoffs[::-1]]
    note = (
        "The latest comes first. Both numbers are the largest of any atom, before the model "
        "learned the label. Click a row to see its structure."
    )
    headings = "hand-off", "uncertainty (eV/Å)", "force error (eV/Å)"
    return Table(headings, rows, "The last hand-offs before the run ended", [note])
