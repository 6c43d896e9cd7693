"""The page of `relax`: how the force and the energy fell."""

from nnp_uq.reports.charts import Axis, Chart, Series
from nnp_uq.reports.content import Figure
from nnp_uq.reports.task_view import LABELS, TaskRun, TaskView, labels_view, placed


def relax_view(run: TaskRun) -> TaskView:
    target = f"The target is under {run.settings['fmax']:g} eV/Å (fmax)"
    if not run.labels:
        return labels_view(run)._replace(figures=[Figure("Largest force", "not known", target)])
    energies = {label.row: label.frame.energy or 0.0 for label in run.labels}
    # A run of format 2 does not say which label is its result.
    rows = run.summary.get("label_rows") if run.is_finished else None
    own = [label for label in run.labels if label.row in (rows or energies)] or run.labels
    best = min(own, key=lambda label: energies[label.row])
    if run.is_finished:
        energy, force = run.summary["energy"], run.summary["max_force"]
        reason, meaning = "The relaxed structure", "By the reference"
    else:
        energy, force = energies[best.row], run.force_of(best)
        reason, meaning = "The lowest structure so far", "The lowest so far, by the reference"
    figures = [
        Figure("Energy", f"{energy:.4f} eV", meaning),
        Figure("Largest force", f"{force:.2g} eV/Å", target),
    ]
    lowest = min(energies.values())
    points = [placed(label).point(label.row, energies[label.row] - lowest) for label in run.labels]
    meaning, series = "The reference's, above its lowest.", [Series("energy", points, style="both")]
    chart = Chart("energy", "Energy", meaning, LABELS, Axis("energy", "eV"), series)
    view = labels_view(run, best, reason)
    return view._replace(figures=figures, charts=[*view.charts, chart])
