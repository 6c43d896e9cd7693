"""What a run's report shows of its latest analysis."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from nnp_uq.reports import charts
from nnp_uq.reports.charts import Axis, Chart, Point, Series
from nnp_uq.reports.content import Content, Row, Table
from nnp_uq.runs.folder import RunFolder
from nnp_uq.workflows.analysis.record import HEADINGS, remarks_of, stretch_in_words, table_of

COLOURS = (
    charts.BLUE,
    charts.ORANGE,
    charts.GREEN,
    charts.PINK,
    "#e69f00",
    "#56b4e9",
    charts.DARK,
    "#8c564b",
    "#6a3d9a",
    "#999999",
)
# A title, the name of the upward axis, and a meaning.
CHARTS = {
    "radial_distribution": ("Radial distribution", "g(r)", "For each pair of elements."),
    "distance_distribution": (
        "Distances",
        "neighbours",
        "Of the second element, around an atom of the first.",
    ),
    "squared_displacement": (
        "Mean squared displacement",
        "displacement",
        "Where it grows in a straight line, its slope gives the diffusion coefficient.",
    ),
    "vibrational_spectrum": ("Vibrational spectrum", "states", "From the atoms' velocities."),
    "infrared_spectrum": ("Infrared spectrum", "intensity", "From the model's charges."),
}


def shown_parts(curve: Mapping[str, Any]) -> dict[str, Any]:
    """As many as there are colours. The CSV file has all."""
    return dict(islice(curve["parts"].items(), len(COLOURS)))


def with_analysis(content: Content, folder: RunFolder, last: int) -> Content:
    if (record := folder.read_analysis()) is None:
        return content
    if record["run_steps"] != last:
        remark = "The run has gone on since it was analysed, so that analysis is not shown."
        return replace(content, dropped=[*content.dropped, remark])
    notes = [stretch_in_words(record), *remarks_of(record)]
    rows = [Row(cells, "") for cells in table_of(record)]
    table = Table(HEADINGS, rows, "The run's numbers, with their standard errors", notes)
    timeline, *others = content.charts
    return replace(
        content,
        result=replace(content.result, table=table),
        charts=[timeline, *_charts(record["curves"]), *others],
    )


def _charts(curves: Mapping[str, Any]) -> Iterator[Chart]:
    for name, curve in curves.items():
        (title, upward, meaning), grid, series = CHARTS[name], curve["grid"], []
        for (part, entry), colour in zip(shown_parts(curve).items(), COLOURS, strict=False):
            pairs = zip(grid["values"], entry["value"], strict=True)
            points = [Point(x, y, "an average", None) for x, y in pairs]
            band = 2 * np.hypot(entry["error"], entry["model_error"] or 0)
            series.append(Series(part, points, colour, "line", "as before", band.tolist()))
        meaning += " The band is twice the error of sampling"
        meaning += " and model." if entry["model_error"] else " alone."
        axes = Axis(grid["name"], grid["unit"]), Axis(upward, entry["unit"])
        yield Chart(name, title, meaning, *axes, series)
