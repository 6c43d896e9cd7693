"""A run's analysis as files: JSON, CSV and plots."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, check_output, write_csv, write_text
from nnp_uq.formats import FORMAT_VERSION
from nnp_uq.reports.figures import save_figure
from nnp_uq.reports.of_analysis import CHARTS, COLOURS, shown_parts
from nnp_uq.runs.folder import RunFolder
from nnp_uq.workflows.analysis.conditions import AnalysisSettings
from nnp_uq.workflows.analysis.measuring import Analysis, Progress
from nnp_uq.workflows.analysis.record import CURVES, rows_of

log = logging.getLogger(__name__)


def analyse(
    run: PathLike, output: PathLike, *, progress: Progress | None = None, **settings: Any
) -> dict[str, Any]:
    """Write the numbers of a run of `md`, `lammps` or a script to a folder, and return them as
    analysis.json holds them. `AnalysisSettings` lists the keywords."""
    chosen, output = AnalysisSettings.parse(settings), Path(output)
    if (folder := RunFolder.of(run)) is None:
        raise InputError(f"{run} is not a run folder, nor the store of a script's calculator")
    _check_folder(output)
    record = Analysis(folder, output, chosen).record(progress or (lambda done, total: None))
    for name in CURVES:
        table, picture = output / f"{name}.csv", output / f"{name}.png"
        if curve := record["curves"].get(name):
            write_csv(table, rows_of(curve))
            _plot(name, curve, picture)
        else:  # An earlier analysis may have had it.
            table.unlink(missing_ok=True)
            picture.unlink(missing_ok=True)
    numbers = {"format_version": FORMAT_VERSION, **record}
    numbers["curves"] = [f"{name}.csv" for name in record["curves"]]
    write_text(output / "analysis.json", json.dumps(numbers, indent=2, ensure_ascii=False))
    try:
        folder.write_analysis(record)
    except OSError as error:
        log.warning("The run's report will not show this analysis: %s", error)
    return numbers


def _check_folder(output: Path) -> None:
    """An earlier analysis is replaced, and no file that is anyone else's."""
    check_output(own := output / "analysis.json", overwrite=True)
    if not own.exists():
        for name in CURVES:
            for path in (output / f"{name}.csv", output / f"{name}.png"):
                if path.exists():
                    raise InputError(f"{path} exists, and is of no analysis: choose another folder")


def _plot(name: str, curve: Mapping[str, Any], path: Path) -> None:
    figure, grid = Figure(figsize=(6.4, 4), layout="constrained"), curve["grid"]
    axes, (title, upward, _) = figure.subplots(), CHARTS[name]
    for (part, entry), colour in zip(shown_parts(curve).items(), COLOURS, strict=False):
        values, error = (
            np.array(entry["value"]),
            np.hypot(entry["error"], entry["model_error"] or 0),
        )
        axes.plot(grid["values"], values, color=colour, label=part, linewidth=1.2)
        band = np.maximum(values - 2 * error, 0), values + 2 * error
        axes.fill_between(grid["values"], *band, color=colour, alpha=0.25, linewidth=0)
    shaded = "sampling and model" if entry["model_error"] else "sampling alone"
    axes.set_title(f"{title}. Shaded: twice the error of {shaded}", fontsize=10)
    axes.set_xlabel(f"{grid['name']} ({grid['unit']})")
    axes.set_ylabel(f"{upward} ({entry['unit']})" if entry["unit"] else upward)
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    save_figure(figure, path)
