"""A run's uncertainty, hand-offs and temperature over time."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from nnp_uq.files import PathLike
from nnp_uq.reports.figures import save_figure
from nnp_uq.runs.folder import RunFolder

_MAX_POINTS = 5000


def plot_timeline(run: PathLike) -> Path:
    folder = RunFolder(run)
    femtoseconds, temperature, uncertainty, threshold, handed_off, calls, spot = np.loadtxt(
        folder.steps,
        delimiter=",",
        skiprows=1,
        usecols=(1, 2, 5, 6, 7, 8, 9),
        converters={
            6: lambda text: float(text or "nan"),
            7: lambda text: text == "reference",
            9: lambda text: text == "spot",
        },
        ndmin=2,
        unpack=True,
        encoding="utf-8",
    )
    time, handoffs, checks = femtoseconds / 1000, handed_off > spot, spot > 0
    # A long run is drawn in bins, each by its largest uncertainty, so that no peak is lost.
    starts = np.arange(0, len(time), -(-len(time) // _MAX_POINTS))

    figure = Figure(figsize=(9, 6.5), layout="constrained")
    top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=(3, 1, 1))
    top.plot(time[starts], np.maximum.reduceat(uncertainty, starts), lw=0.6, label="largest atom")
    if np.isfinite(threshold).any():
        top.plot(time[starts], threshold[starts], "k--", lw=1, label="threshold")
    if handoffs.any():
        label = f"hand-offs ({handoffs.sum()} of {len(time)} steps)"
        top.plot(time[handoffs], uncertainty[handoffs], "o", color="C3", ms=4, label=label)
    if checks.any():
        label = f"spot checks ({checks.sum()})"
        top.plot(time[checks], uncertainty[checks], "D", color="C1", ms=4, label=label)
    top.set(yscale="log", ylabel="epistemic uncertainty (eV/Å)")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    middle.step(time[starts], calls[starts], where="post", color="C3")
    middle.set(ylabel="reference calls", ylim=(0, 1.1 * max(calls[-1], 1)))
    bottom.plot(time[starts], temperature[starts], lw=0.6, color="0.4")
    bottom.set(xlabel="time (ps)", ylabel="temperature (K)")
    save_figure(figure, path := folder.path / "timeline.png")
    return path
