"""The page of `profile`: the free energy, with a structure for each point."""

from typing import Any

import numpy as np

from nnp_uq.data.restraints import Coordinate
from nnp_uq.reports import charts
from nnp_uq.reports.charts import Axis, Chart, Point, Series
from nnp_uq.reports.content import Figure, Opening
from nnp_uq.reports.shots import Shot
from nnp_uq.reports.task_view import TaskRun, TaskView, labels_view


def profile_view(run: TaskRun) -> TaskView:
    if not run.is_finished:
        return labels_view(run)
    _, settings, summary, labels = run
    coordinate, places = Coordinate.parse(settings["coordinate"]), summary["coordinate"]
    energies, errors = np.array(summary["free_energy"]), np.array(summary["error"])
    structures = [label.query.atoms for label in labels if label.query.purpose == "window"]
    values = np.array([coordinate.of(atoms)[0] for atoms in structures])
    shots = [
        Shot.of(
            f"a frame near {place:g}",
            place,
            "",
            structures[np.abs(coordinate.gap(values, place)).argmin()],
        )
        for place in places
    ]

    def points(heights: Any) -> list[Point]:
        return [
            Point(s.at, float(height), s.name, s.at)
            for s, height in zip(shots, heights, strict=True)
        ]

    series = [
        Series("corrected", points(energies), style="both"),
        Series("+ 2 errors", points(energies + 2 * errors), charts.DARK, "dashes"),
        Series("− 2 errors", points(energies - 2 * errors), charts.DARK, "dashes"),
        Series("the model alone", points(summary["uncorrected"]), charts.ORANGE, "line"),
    ]
    across = Axis(coordinate.kind, "°" if coordinate.is_angular else "Å")
    meaning = "Sampled by the model, and corrected by the reference's labels in each window."
    chart = Chart("timeline", "Free energy", meaning, across, Axis("free energy", "eV"), series)
    barrier = f"{summary['barrier']:.3f} ± {summary['barrier_error']:.3f} eV"
    figures = [Figure("Rise", barrier, "From the lowest point to the highest; one standard error")]
    return TaskView([chart], shots, Opening(shots[int(energies.argmax())], "The top"), figures)
