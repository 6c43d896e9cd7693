"""The page of `neb`: its path, or as much of one as it has."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ase import Atoms

from nnp_uq.data.records import Label
from nnp_uq.data.structures import read_structures
from nnp_uq.reports import charts
from nnp_uq.reports.charts import Axis, Chart, Point, Series
from nnp_uq.reports.content import Figure, Opening
from nnp_uq.reports.shots import Shot
from nnp_uq.reports.task_view import TaskRun, TaskView, labels_view, placed
from nnp_uq.workflows.tasks.first_path import aligned
from nnp_uq.workflows.tasks.guide import with_results
from nnp_uq.workflows.tasks.neb import END, PATH, START

_AXES = Axis("distance along the path", "Å"), Axis("energy", "eV")


def neb_view(run: TaskRun) -> TaskView:
    if run.is_finished:
        return _path(run)
    return _band(run) if run.folder.band.exists() else _ends(run)


def _along(images: Sequence[Atoms], energies: Sequence[float]) -> list[Point]:
    gaps = np.diff([image.positions for image in images], axis=0)
    places = np.r_[0, np.cumsum(np.linalg.norm(gaps, axis=(1, 2)))].tolist()
    pairs = enumerate(zip(places, energies, strict=True))
    return [Point(place, energy, f"image {index}", place) for index, (place, energy) in pairs]


def _path(run: TaskRun) -> TaskView:
    summary, images = run.summary, read_structures(run.folder.path / "path.xyz")
    points, sources = _along(images, summary["energies"]), summary["sources"]
    sure = [point for point, source in zip(points, sources, strict=True) if source == "reference"]
    series = [
        Series("estimated", points, style="both"),
        Series("by the reference", sure, charts.ORANGE),
    ]
    meaning = "The ends and the saddle are the reference's. The images between are estimates."
    shots = [
        Shot.of(p.name, float(p.x), "by the reference" if p in sure else "estimated", image)
        for p, image in zip(points, images, strict=True)
    ]
    target = f"The target is under {run.settings['fmax']:g} eV/Å (fmax)"
    figures = [
        Figure("Barrier", f"{summary['barrier']:.3f} eV", "From the start, by the reference"),
        Figure("Reverse barrier", f"{summary['reverse_barrier']:.3f} eV", "From the end"),
        Figure("Largest force at the saddle", f"{summary['max_force']:.2g} eV/Å", target),
    ]
    opening = Opening(shots[points.index(sure[1])], "The saddle")
    return TaskView(
        [Chart("timeline", "The path", meaning, *_AXES, series)], shots, opening, figures
    )


def _band(run: TaskRun) -> TaskView:
    images = read_structures(run.folder.band)
    start = images[0].get_potential_energy()
    points = _along(images, [image.get_potential_energy() - start for image in images])
    shots = [
        Shot.of(point.name, float(point.x), "estimated", image)
        for point, image in zip(points, images, strict=True)
    ]
    top, computed = max(range(len(points)), key=lambda index: points[index].y), []
    for label in (each for each in run.labels if each.query.round == PATH):
        atoms = with_results(images[0], label.frame)
        gaps = [np.linalg.norm(aligned(e, atoms).positions - e.positions) for e in images]
        near = placed(label)._replace(at=float(points[int(np.argmin(gaps))].x))
        computed.append(near.point(near.at, atoms.get_potential_energy() - start))
        shots.append(near.shot())
    series = [
        Series("estimated", points, style="both"),
        Series("by the reference, near the path", computed, charts.ORANGE),
    ]
    meaning = (
        "The band has not converged, so its energies are estimates. Each structure that the "
        "reference has computed on the way is drawn at the image nearest to it."
    )
    chart = Chart("timeline", "The path so far", meaning, *_AXES, series, has_twins=True)
    figures = [
        Figure("Reaction energy", f"{points[-1].y:z.3f} eV", "The end's energy above the start's")
    ]
    if computed:
        meaning = "An estimate, and no barrier: the saddle has not been confirmed"
        figures.append(Figure("Highest image so far", f"{points[top].y:.3f} eV", meaning))
    details = ["Both ends are relaxed. The images of the band so far are in band.xyz."]
    opening = Opening(shots[top], "The highest point of the band so far")
    return TaskView([chart], shots, opening, figures, details)


def _ends(run: TaskRun) -> TaskView:
    """Before there is a band, or in a run whose format kept none."""
    view, stages = labels_view(run), {START: "start", END: "end", PATH: "path"}
    if not run.labels:
        return view
    firsts = {_stage_of(label): label.row for label in reversed(run.labels)}
    sections = [(row - 0.5, stages[stage]) for stage, row in sorted(firsts.items())]
    details = ["The run relaxes the start, then the end, and only then forms a path between them."]
    return view._replace(charts=[replace(view.charts[0], sections=sections)], details=details)


def _stage_of(label: Label) -> int:
    return min(label.query.round or START, PATH)
