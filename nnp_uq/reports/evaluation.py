"""The plots of an evaluation: parity, error against uncertainty, and calibration."""

from typing import Any

import numpy as np
from ase.data import chemical_symbols
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nnp_uq.files import PathLike
from nnp_uq.reports.figures import save_figure
from nnp_uq.training.comparison import Comparison

_DOTS: dict[str, Any] = {"marker": ".", "ls": "", "ms": 2.5, "alpha": 0.4, "rasterized": True}


def plot_evaluation(comparison: Comparison, path: PathLike) -> None:
    figure = Figure(figsize=(13, 8), layout="constrained")
    parity, uncertainty = figure.subplots(2, 3)
    _parity(parity[0], comparison.energies / comparison.sizes, "energy", "eV/atom")
    _parity(parity[1], comparison.forces, "force", "eV/Å")
    _parity(parity[2], comparison.stresses, "stress", "eV/Å³")
    summary = comparison.summary()
    if np.isfinite(comparison.force_errors).any():
        _error_against_uncertainty(uncertainty[0], comparison)
        _calibration(uncertainty[1], summary["coverage_curve"])
        _dropping(uncertainty[2], summary["force_rmse_after_dropping"])
    else:
        for axes in uncertainty:
            axes.set_axis_off()
    save_figure(figure, path)


def _parity(axes: Axes, pair: np.ndarray, name: str, unit: str) -> None:
    label, prediction = pair.reshape(2, -1)
    known = np.isfinite(label + prediction)
    if not known.any():
        axes.text(0.5, 0.5, f"no {name} labels", ha="center", color="0.5")
        axes.set_axis_off()
        return
    larger: dict[str, Any] = _DOTS | {"ms": 4}
    axes.plot(label[known], prediction[known], **larger)
    axes.axline((label[known][0],) * 2, slope=1, color="k", lw=0.7)
    axes.set(xlabel=f"labelled {name} ({unit})", ylabel=f"predicted {name} ({unit})")
    axes.ticklabel_format(useOffset=False)
    axes.locator_params(nbins=4)


def _error_against_uncertainty(axes: Axes, comparison: Comparison) -> None:
    for number in np.unique(comparison.numbers):
        own = comparison.numbers == number
        values = comparison.epistemic[own], comparison.force_errors[own]
        axes.plot(*values, label=chemical_symbols[number], **_DOTS)
    if np.isfinite(factor := comparison.calibration.bound_factor(0.9)):
        span = np.array([comparison.epistemic.min(), comparison.epistemic.max()])
        axes.plot(span, factor * span, "k", lw=1, label="90% bound")
    axes.set(xscale="log", yscale="log", xlabel="epistemic (eV/Å)", ylabel="force error (eV/Å)")
    # Errors that symmetry cancels would stretch the axis over many empty decades.
    axes.set_ylim(bottom=max(axes.get_ylim()[0], comparison.epistemic.min() / 30))
    axes.legend(markerscale=4, loc="upper left")


def _calibration(axes: Axes, curve: dict[str, float]) -> None:
    axes.plot([0, 1], [0, 1], "k", lw=0.7)
    axes.plot([float(level) for level in curve], list(curve.values()), "o-", ms=3)
    axes.set(xlabel="coverage asked of the bound", ylabel="share of atoms within it")


def _dropping(axes: Axes, errors: dict[str, float]) -> None:
    axes.plot([100 * float(share) for share in errors], [1e3 * e for e in errors.values()], "o-")
    axes.set(xlabel="most uncertain frames dropped (%)", ylabel="force RMSE of the rest (meV/Å)")
    axes.set_ylim(bottom=0)
