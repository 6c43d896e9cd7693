"""The page of `vibrations`: the spectrum, a table of the modes, and each mode in motion."""

import math
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnp_uq.data.structures import read_structures
from nnp_uq.reports.charts import Axis, Chart, Point, Series
from nnp_uq.reports.content import Figure, Opening, Row, Table
from nnp_uq.reports.shots import Shot
from nnp_uq.reports.task_view import TaskRun, TaskView, labels_view, left_out
from nnp_uq.reports.thinning import room_for_frames
from nnp_uq.training.split import spread

_AMPLITUDE = 0.3  # Å, of the atom that moves most: far more than heat would, to be seen


def vibrations_view(run: TaskRun) -> TaskView:
    if not run.is_finished:
        return labels_view(run)
    if not run.summary["frequencies"]:  # A lone atom has none.
        return labels_view(run, reason="The atom")._replace(charts=[])
    summary, modes = run.summary, read_structures(run.folder.path / "modes.xyz")
    frequencies, shots = summary["frequencies"], []
    for index in spread(range(len(modes)), room_for_frames(len(modes[0]))):
        atoms, frequency = modes[index], frequencies[index]
        moves = atoms.arrays["mode"] / np.linalg.norm(atoms.arrays["mode"], axis=1).max()
        shot = Shot.of(_name(index), frequency, f"{_written(frequency)} cm⁻¹", atoms)
        shots.append(replace(shot, mode=_AMPLITUDE * moves))
    return TaskView(
        [_spectrum(frequencies, summary["intensities"])],
        shots,
        Opening(shots[0], "The lowest mode"),
        _figures(run),
        table=_table(summary, {shot.name for shot in shots}),
        dropped=left_out("modes", len(shots), len(modes)),
    )


def _name(index: int) -> str:
    return f"mode {index + 1}"


def _written(frequency: float) -> str:
    return f"{abs(frequency):.0f}{'i' * (frequency < 0)}"


def _spectrum(frequencies: list[float], intensities: list[float] | None) -> Chart:
    pairs = enumerate(zip(frequencies, intensities or range(1, len(frequencies) + 1), strict=True))
    points = [Point(frequency, up, _name(index), frequency) for index, (frequency, up) in pairs]
    meaning = (
        "Harmonic frequencies, by the reference. An imaginary one is shown as negative. Where "
        "modes coincide, click again to see the next."
    )
    return Chart(
        "timeline",
        "The infrared spectrum" if intensities else "The frequencies",
        meaning,
        Axis("frequency", "cm⁻¹"),
        Axis("intensity", "km/mol") if intensities else Axis("mode", is_count=True),
        [Series("modes", points, style="sticks" if intensities else "points")],
        has_twins=True,
    )


def _table(summary: Mapping[str, Any], shown: Container[str]) -> Table:
    columns = {"frequency (cm⁻¹)": [_written(each) for each in summary["frequencies"]]}
    if errors := summary.get("frequency_errors"):  # Format 2 has none.
        columns["error (cm⁻¹)"] = [str(math.ceil(each)) for each in errors]
    if intensities := summary["intensities"]:
        columns["intensity (km/mol)"] = [f"{each:.1f}" for each in intensities]
    rows = [
        Row([name := _name(index), *cells], name if name in shown else "")
        for index, cells in enumerate(zip(*columns.values(), strict=True))
    ]
    return Table(["mode", *columns], rows, "The modes", ["Click a row to see the mode move."])


def _figures(run: TaskRun) -> list[Figure]:
    summary = run.summary
    return [
        Figure("Zero-point energy", f"{summary['zero_point_energy']:.4f} eV", "Of the real modes"),
        Figure(
            "Imaginary modes",
            str(sum(each < 0 for each in summary["frequencies"])),
            "A minimum has none, and a transition state has one",
        ),
    ]
