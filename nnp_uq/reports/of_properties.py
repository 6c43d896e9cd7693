"""The report of `properties`: the table, the curves, and the structures behind them."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from ase import Atoms

from nnp_uq.crystals.lattice import STRAINS, swollen_name
from nnp_uq.data.structures import read_structures
from nnp_uq.reports import charts
from nnp_uq.reports.charts import Axis, Chart, Guide, Point, Series
from nnp_uq.reports.content import Content, NextStep, Opening, Result, Row, Table
from nnp_uq.reports.labels import calls_table
from nnp_uq.reports.shots import Shot
from nnp_uq.runs.commands import command_line
from nnp_uq.runs.folder import RunFolder
from nnp_uq.workflows.crystal.table import cells, headline

_METHODS = {"reference": ("the reference", charts.ORANGE), "nnp": ("the model", charts.BLUE)}
_LEAST_WIDTH = 7.0  # Å, to which a small cell is repeated
_TERMS = (
    "The reference is the method, such as DFT, that the model learns. It was asked at geometries "
    "that the model found. The model's column is by the model alone."
)
_PHONON = "crystal, displacement 1"


def properties_content(folder: RunFolder, summary: Mapping[str, Any]) -> Content:
    shots: dict[str, Shot] = {}
    for atoms in read_structures(folder.path / "structures.xyz"):  # The reference's come first.
        name, whose = atoms.info["name"], _METHODS[atoms.info["source"]][0]
        remark, shown = f"{len(atoms)} atom{'s' * (len(atoms) > 1)}, by {whose}", _widened(atoms)
        shot = Shot.of(name, len(shots) + 1, remark, shown, epistemic=shown.arrays["epistemic"])
        shots.setdefault(name, shot)
    table, is_checked = summary["properties"], summary["reference_calls"] > 0
    rows = [Row([*cells(k, row), str(row["atoms"])], row["structure"]) for k, row in table.items()]
    result = Result(
        "bad" if summary["warnings"] else "good" if is_checked else "open",
        headline(summary),
        [],
        [f"{warning}." for warning in summary["warnings"]],
        calls_table(summary["calls"], teacher_calls=summary["teacher_calls"]),
        NextStep(
            "Use the model in LAMMPS:", command_line("export", folder.path, "-o", "potential.lmp")
        )
        if is_checked and not summary["warnings"]
        else None,
        _TERMS,
        Table(["property", "reference", "model", "unit", "atoms"], rows),
    )
    plots = [_uncertainties(shots), *_differences(table), *_curves(folder)]
    plots.append(charts.time_spent(summary["seconds"], "searching"))
    worst = max(shots.values(), key=lambda shot: shot.atoms.arrays["epistemic"].max())
    opening = Opening(worst, "The most uncertain structure")
    return Content(folder.path.resolve().name, result, [*shots.values()], opening, plots, [])


def _widened(atoms: Atoms) -> Atoms:
    return atoms * np.ceil(_LEAST_WIDTH / atoms.cell.lengths()).astype(int)


def _uncertainties(shots: Mapping[str, Shot]) -> Chart:
    points = [Point(s.at, s.atoms.arrays["epistemic"].max(), s.name, s.at) for s in shots.values()]
    meaning = "The model's uncertainty of the forces, on each structure that the table rests on."
    across, series = Axis("structure", is_count=True), [Series("uncertainty", points)]
    return Chart("timeline", "The structures", meaning, across, charts.UNCERTAINTY, series)


def _differences(table: Mapping[str, Any]) -> Iterator[Chart]:
    """A small difference of two energies has no telling percentage."""
    points = [
        Point(number, 100 * (row["model"] / row["value"] - 1), row["structure"], None)
        for number, row in enumerate(table.values(), start=1)
        if row["source"] == "reference" and row["model"] and abs(row["value"]) > 0.01
    ]
    if points:
        axes = Axis("row of the table", is_count=True), Axis("difference", "%")
        meaning = "Numbers under 0.01 are left out."
        series, level = [Series("the model", points)], [Guide("the reference")]
        yield Chart("differences", "The model against the reference", meaning, *axes, series, level)


def _curves(folder: RunFolder) -> Iterator[Chart]:
    if found := _read(folder, "equation_of_state"):
        names = [*map(swollen_name, STRAINS)]
        series = [
            Series(
                whose,
                [
                    Point(*each, None)
                    for each in zip(c["volume"], c["pressure"], names, strict=True)
                ],
                colour,
                "both",
            )
            for (whose, colour), c in found.items()
        ]
        axes = Axis("volume", "Å³/atom"), Axis("pressure", "GPa")
        yield Chart("state", "Equation of state", "At 0 K.", *axes, series)
    if found := _read(folder, "dispersion"):
        yield _dispersion(found)
    curves = (
        (
            "density_of_states",
            "Density of states",
            "frequency",
            "THz",
            "states",
            "per THz and atom",
        ),
        ("thermal", "Linear expansion", "temperature", "K", "expansion", "10⁻⁶/K"),
        ("thermal", "Heat capacity", "temperature", "K", "heat_capacity", "J/(K mol of atoms)"),
    )
    for file, title, across, unit, upward, other_unit in curves:
        if found := _read(folder, file):
            series = [_line(method, c[across], c[upward]) for method, c in found.items()]
            meaning = "Of phonons." if file != "thermal" else "Quasi-harmonic, at no pressure."
            axes = Axis(across, unit), Axis(upward.replace("_", " "), other_unit)
            yield Chart(upward, title, meaning, *axes, series)


def _dispersion(found: Mapping[tuple[str, str], Mapping[str, list[Any]]]) -> Chart:
    series = []
    for method, columns in found.items():
        bands = [[*values, np.nan] for name, values in columns.items() if name.startswith("band")]
        path = [*columns["path"], columns["path"][-1]]
        series.append(_line(method, path * len(bands), np.ravel(bands).tolist()))
    marks = defaultdict[float, list[str]](list)
    for place, name in zip(columns["path"], columns["point"], strict=True):
        marks[place] += [name.replace("G", "Γ")] * bool(name)
    sections = [(place, "|".join(names)) for place, names in marks.items() if names]
    meaning = (
        "An imaginary frequency is shown as negative. LO is split from TO by the model's charges."
    )
    axes = Axis("wave vector", "1/Å"), Axis("frequency", "THz")
    return Chart("dispersion", "Phonons", meaning, *axes, series, sections=sections)


def _line(method: tuple[str, str], xs: list[float], ys: list[float]) -> Series:
    points = [Point(x, y, _PHONON, None) for x, y in zip(xs, ys, strict=True)]
    return Series(method[0], points, method[1], "dashes" if method == _METHODS["nnp"] else "line")


def _read(folder: RunFolder, name: str) -> dict[tuple[str, str], dict[str, list[Any]]]:
    """Each method's columns."""
    found: dict[tuple[str, str], dict[str, list[Any]]] = {}
    if (path := folder.path / f"{name}.csv").exists():
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines()):
            columns = found.setdefault(_METHODS[row.pop("source")], defaultdict(list))
            for key, text in row.items():
                columns[key].append(text if key == "point" else float(text))
    return found
