"""Saving figures. They are made without pyplot, which needs a screen and keeps global state."""

from pathlib import Path

from matplotlib.figure import Figure

from nnp_uq.errors import InputError
from nnp_uq.files import PathLike, replacing

_SUFFIXES = (".png", ".pdf", ".svg")


def check_picture_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: a plot's name must end in {', '.join(_SUFFIXES)}")


def save_figure(figure: Figure, path: PathLike) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=130)
