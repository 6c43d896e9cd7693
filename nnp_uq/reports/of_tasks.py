"""The report of a task: its result, a plot of it, and the structures."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnp_uq.data.constraints import free_atoms
from nnp_uq.data.records import Label
from nnp_uq.data.restraints import Coordinate
from nnp_uq.data.structures import read_structures
from nnp_uq.errors import InputError
from nnp_uq.reports import charts
from nnp_uq.reports.charts import Axis, Chart, Guide, Point, Series
from nnp_uq.reports.content import Content, Figure, NextStep, Opening, Result, state_of
from nnp_uq.reports.labels import Placed, calls_table
from nnp_uq.reports.of_properties import properties_content
from nnp_uq.reports.shots import Shot
from nnp_uq.reports.thinning import room_for_frames
from nnp_uq.runs.commands import command_line
from nnp_uq.runs.folder import RunFolder
from nnp_uq.runs.summary import current_summary
from nnp_uq.task_table import task_class
from nnp_uq.training.split import spread

Values = Mapping[str, Any]
_TERMS = (
    "The reference is the method, such as DFT, whose result this is. A label is one call to it."
)


class _Shown(NamedTuple):
    figures: list[Figure]
    charts: list[Chart]
    shots: list[Shot]
    opening: int  # among the shots
    reason: str


def task_content(folder: RunFolder, settings: Values) -> Content:
    summary, command = current_summary(folder), settings["command"]
    if command == "properties" and summary["status"] == "finished":
        return properties_content(folder, summary)
    if not (labels := [label for label in folder.read_labels() if label.is_in_use]):
        raise InputError(f"{folder.path} has no label yet")
    is_done = summary["status"] == "finished"
    shown = (_TASKS.get(command, _search) if is_done else _search)(
        folder, settings, summary, labels
    )
    headline, *details = (
        task_class(command).in_words(summary) if is_done else ["There is no result yet."]
    )
    again = command_line(command, "--config", folder.settings, "-o", folder.path)
    result = Result(
        "open" if not is_done else "bad" if summary["warnings"] else "good",
        headline,
        shown.figures,
        [*(f"{warning}." for warning in summary["warnings"]), *details]
        + [state_of(summary["status"], summary["reason"])] * (not is_done),
        calls_table(summary["calls"], teacher_calls=summary["teacher_calls"]),
        NextStep("Resume it:", again) if settings["structures"] and not is_done else None,
        _TERMS,
    )
    plots = [*shown.charts, charts.time_spent(summary["seconds"], "other")]
    opening = Opening(shown.shots[shown.opening], shown.reason)
    return Content(folder.path.resolve().name, result, shown.shots, opening, plots, [])


def _search(folder: RunFolder, settings: Values, summary: Values, labels: list[Label]) -> _Shown:
    placed = [Placed(label, f"label {label.row}", label.row) for label in labels]
    lowest = min(label.frame.energy or 0.0 for label in labels)
    energies = [e.point(e.at, (e.label.frame.energy or 0.0) - lowest) for e in placed]
    forces = [e.point(e.at, _largest_force(e.label)) for e in placed]
    across, limit = (
        Axis("label", is_count=True),
        [Guide("fmax", settings["fmax"])] if "fmax" in settings else [],
    )
    plots = [
        Chart(
            "timeline",
            "Largest force",
            "The reference's, on a free atom.",
            across,
            Axis("force", "eV/Å", is_logarithmic=True),
            [Series("force", forces, style="both")],
            limit,
        ),
        Chart(
            "energy",
            "Energy",
            "The reference's, above its lowest.",
            across,
            Axis("energy", "eV"),
            [Series("energy", energies, style="both")],
        ),
    ]
    shots = [each.shot() for each in spread(placed[::-1], room_for_frames(len(labels[0].frame)))]
    return _Shown([], plots, shots[::-1], -1, "The latest structure")


def _largest_force(label: Label) -> float:
    return float(
        np.linalg.norm(np.asarray(label.frame.forces)[free_atoms(label.query.atoms)], axis=1).max()
    )


def _relax(folder: RunFolder, settings: Values, summary: Values, labels: list[Label]) -> _Shown:
    figures = [
        Figure("Energy", f"{summary['energy']:.4f} eV", "The reference's"),
        Figure("Largest force", f"{summary['max_force']:.2g} eV/Å", "The reference's"),
    ]
    return _search(folder, settings, summary, labels)._replace(figures=figures)


def _neb(folder: RunFolder, settings: Values, summary: Values, labels: list[Label]) -> _Shown:
    images, names = (
        read_structures(folder.path / "path.xyz"),
        {"nnp": "model", "reference": "reference"},
    )
    gaps = np.diff([image.positions for image in images], axis=0)
    places = np.r_[0, np.cumsum(np.linalg.norm(gaps, axis=(1, 2)))].tolist()
    rows = list(enumerate(zip(places, summary["energies"], summary["sources"], strict=True)))
    points = [Point(place, energy, f"image {index}", place) for index, (place, energy, _) in rows]
    sure = [points[index] for index, (*_, source) in rows if source == "reference"]
    series = [
        Series("the model's", points, style="both"),
        Series("the reference's", sure, charts.ORANGE),
    ]
    meaning = "The ends and the saddle are the reference's. The images between are estimates."
    chart = Chart("timeline", "The path", meaning, Axis("path", "Å"), Axis("energy", "eV"), series)
    shots = [
        Shot.of(points[i].name, place, f"the {names[by]}'s", images[i])
        for i, (place, _, by) in rows
    ]
    figures = [
        Figure("Barrier", f"{summary['barrier']:.3f} eV", "From the start, by the reference"),
        Figure("Reverse barrier", f"{summary['reverse_barrier']:.3f} eV", "From the end"),
    ]
    return _Shown(figures, [chart], shots, points.index(sure[1]), "The saddle")


def _vibrations(
    folder: RunFolder, settings: Values, summary: Values, labels: list[Label]
) -> _Shown:
    modes, frequencies = read_structures(folder.path / "modes.xyz"), summary["frequencies"]
    heights = summary["intensities"] or range(1, len(frequencies) + 1)
    points = [
        Point(f, h, f"mode {n}", f)
        for n, (f, h) in enumerate(zip(frequencies, heights, strict=True), 1)
    ]
    shots = []
    for point, atoms in spread(
        list(zip(points, modes, strict=True)), room_for_frames(len(modes[0]))
    ):
        atoms.positions += 0.3 * atoms.arrays["mode"]
        shots.append(
            Shot.of(point.name, float(point.x), f"{point.x:.0f} cm⁻¹, moved along it", atoms)
        )
    upward = Axis("intensity", "km/mol") if summary["intensities"] else Axis("mode", is_count=True)
    meaning = "Harmonic, by the reference. An imaginary frequency is shown as negative."
    chart = Chart(
        "timeline",
        "The spectrum",
        meaning,
        Axis("frequency", "cm⁻¹"),
        upward,
        [Series("modes", points)],
    )
    figures = [
        Figure("Zero-point energy", f"{summary['zero_point_energy']:.4f} eV", "Of the real modes"),
        Figure("Imaginary modes", str(sum(f < 0 for f in frequencies)), "A saddle has one"),
    ]
    return _Shown(figures, [chart], shots, 0, "The lowest")


def _profile(folder: RunFolder, settings: Values, summary: Values, labels: list[Label]) -> _Shown:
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
    return _Shown(figures, [chart], shots, int(energies.argmax()), "The top")


_TASKS: dict[str, Callable[[RunFolder, Values, Values, list[Label]], _Shown]] = {
    "relax": _relax,
    "neb": _neb,
    "vibrations": _vibrations,
    "profile": _profile,
}
