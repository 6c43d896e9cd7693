"""What a task adds to its page, and what any task can show: its labels so far."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nnp_uq.data.records import Label
from nnp_uq.reports.charts import Axis, Chart, Guide, Series
from nnp_uq.reports.content import Figure, Opening, Table
from nnp_uq.reports.labels import Placed
from nnp_uq.reports.shots import Shot
from nnp_uq.reports.thinning import room_for_frames
from nnp_uq.runs.folder import RunFolder
from nnp_uq.training.split import spread
from nnp_uq.workflows.tasks.guide import with_results
from nnp_uq.workflows.tasks.relax import largest_force

LABELS = Axis("label", is_count=True)


class TaskRun(NamedTuple):
    folder: RunFolder
    settings: Mapping[str, Any]
    summary: Mapping[str, Any]
    labels: list[Label]  # those in use

    @property
    def is_finished(self) -> bool:
        return self.summary.get("status") == "finished"

    def force_of(self, label: Label) -> float:
        """The largest, as the task's own search counts it."""
        is_with_cell = self.settings.get("cell", False) and label.frame.stress is not None
        return largest_force(with_results(label.query.atoms, label.frame), is_with_cell)


class TaskView(NamedTuple):
    charts: list[Chart]
    shots: list[Shot]
    opening: Opening | None
    figures: Sequence[Figure] = ()
    details: Sequence[str] = ()
    table: Table | None = None
    dropped: Sequence[str] = ()


def placed(label: Label) -> Placed:
    return Placed(label, f"label {label.row}", label.row)


def labels_view(run: TaskRun, best: Label | None = None, reason: str = "") -> TaskView:
    """It opens on `best`, or else on the latest label."""
    if not run.labels:
        return TaskView([], [], None, details=["The reference has computed nothing yet."])
    forces = [placed(label).point(label.row, run.force_of(label)) for label in run.labels]
    fmax = run.settings.get("fmax")
    chart = Chart(
        "timeline",
        "Largest force",
        "The reference's largest force on a free atom, in each structure that it has computed.",
        LABELS,
        Axis("force", "eV/Å", is_logarithmic=True),
        [Series("force", forces, style="both" if fmax else "points")],
        [Guide(f"target of {fmax:g} eV/Å", fmax)] if fmax else [],
    )
    first = best or run.labels[-1]
    kept = spread(run.labels, room_for_frames(max(len(label.frame) for label in run.labels)))
    shots = {label.row: placed(label).shot() for label in (*kept, first)}
    opening = Opening(shots[first.row], reason or "The latest structure")
    dropped = left_out("labels", len(shots), len(run.labels))
    return TaskView([chart], [shots[row] for row in sorted(shots)], opening, dropped=dropped)


def left_out(what: str, kept: int, total: int) -> list[str]:
    return [f"The page has the structures of {kept:,} of {total:,} {what}."] * (kept < total)
