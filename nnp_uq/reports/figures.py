"""Saving figures. They are made without pyplot, which needs a screen and keeps global state."""

from pathlib import Path

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from matplotlib.transforms import Bbox

from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, replacing

_SUFFIXES = (".png", ".pdf", ".svg")
_LABEL_GAP = 3  # pixels


def check_picture_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: a plot's name must end in {', '.join(_SUFFIXES)}")


def save_figure(figure: Figure, path: PathLike) -> None:
    axes = [axis for each in figure.axes if each.axison for axis in (each.xaxis, each.yaxis)]
    for axis in axes:
        if axis.get_scale() == "log":
            _label_plainly(axis)
    figure.set_dpi(130)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # The labels stay where they are measured.
    for axis in axes:
        _hide_crowded_labels(axis)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi="figure")


def _label_plainly(axis: Axis) -> None:
    """As 0.02, which is half as wide as 2 × 10⁻²."""
    low, high = sorted(axis.get_view_interval())
    digits = "23456789" if high < 5 * low else "25"

    def minor(value: float, _: float) -> str:
        return f"{value:g}" if high < 2 * low or f"{value:e}"[0] in digits else ""

    axis.set_major_formatter("{x:g}")
    axis.set_tick_params(which="minor", pad=5)  # in line with the labels of the longer ticks
    axis.set_minor_formatter(minor if high < 200 * low else NullFormatter())


def _hide_crowded_labels(axis: Axis) -> None:
    """Matplotlib counts ticks without measuring their labels."""
    kept: list[Bbox] = []
    for label in axis.get_ticklabels(which="major") + axis.get_ticklabels(which="minor"):
        box = label.get_window_extent().padded(_LABEL_GAP)
        if label.get_text() and box.count_overlaps(kept):
            label.set_visible(False)
        elif label.get_text():
            kept.append(box)
