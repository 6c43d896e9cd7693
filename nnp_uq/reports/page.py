"""One HTML file that needs no network: the content as JSON, with the viewer and the plots' code."""

import json
import math
import re
from dataclasses import asdict
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from ase.data import covalent_radii
from ase.geometry import wrap_positions
from matplotlib import colormaps
from matplotlib.colors import to_hex

from nnp_uq.reports.content import MOST_ATOMS, Content, Shot
from nnp_uq.reports.drawing import COLOUR_MAP

_COLUMNS = ("epistemic", "aleatoric", "class_uncertainty")


def render(content: Content) -> str:
    names = sorted({str(n) for s in content.shots for n in set(s.atoms.arrays.get("class", ()))})
    dropped = list(content.dropped)
    if any(len(shot.atoms) > MOST_ATOMS for shot in content.shots):
        dropped.append(f"A frame shows only its {MOST_ATOMS:,} most uncertain atoms.")
    symbols = {a.symbol: a.number for s in content.shots for a in s.atoms[_one_of_each(s)]}
    data = vars(content) | {
        "timeline": asdict(content.timeline),
        "shots": [_shot(shot, names) for shot in content.shots],
        "classes": names,
        "radii": {symbol: covalent_radii[number] for symbol, number in symbols.items()},
        "colours": [to_hex(colour) for colour in colormaps[COLOUR_MAP](np.linspace(0, 1, 64))],
        "dropped": dropped,
        "licences": _installed("chemiscope", "static/chemiscope-widget.mjs.LICENSE.txt"),
    }
    assets = files(__package__) / "assets"
    scripts = [
        _installed("chemiscope", "sphinx/static/chemiscope.min.js"),  # It holds 3Dmol.js.
        _installed("plotly", "package_data/plotly.min.js"),
        *((assets / name).read_text("utf-8") for name in ("player.js", "plots.js", "page.js")),
    ]
    text = json.dumps(_plain(data), separators=(",", ":"), allow_nan=False)
    return Template((assets / "page.html").read_text("utf-8")).substitute(
        style=(assets / "page.css").read_text("utf-8"),
        data=text.replace("<", "\\u003c"),  # No user's text can then end its element.
        scripts="\n".join(f"<script>{_inline(script)}</script>" for script in scripts),
    )


def _installed(package: str, name: str) -> str:
    return Path(str(distribution(package).locate_file(f"{package}/{name}"))).read_text("utf-8")


def _inline(script: str) -> str:
    return re.sub(r"<(?=/script|!--)", r"\\x3C", script, flags=re.IGNORECASE)


def _one_of_each(shot: Shot) -> np.ndarray:
    return np.unique(shot.atoms.numbers, return_index=True)[1]


def _shot(shot: Shot, names: list[str]) -> dict[str, Any]:
    atoms, arrays = shot.atoms, shot.atoms.arrays
    is_periodic = bool(atoms.pbc.any())
    if is_periodic:
        positions = wrap_positions(atoms.positions, atoms.cell, atoms.pbc)
        positions -= atoms.cell.sum(0) / 2
    else:  # A molecule drifts.
        positions = atoms.positions - atoms.positions.mean(0)
    kept = np.sort(np.argsort(-arrays.get("epistemic", np.zeros(len(atoms))))[:MOST_ATOMS])
    columns = {name: arrays[name][kept] for name in _COLUMNS if name in arrays}
    if "class" in arrays:
        columns["class"] = np.searchsorted(names, arrays["class"][kept].astype(str))
    return {
        "x": shot.x,
        "caption": shot.caption,
        "symbols": " ".join(atoms.symbols[kept]),
        "positions": positions[kept].round(2).ravel(),
        "indices": kept if len(kept) < len(atoms) else None,
        "cell": atoms.cell.array if is_periodic else None,
        "columns": {name: _rounded(values) for name, values in columns.items()},
    }


def _rounded(values: np.ndarray) -> list[Any]:
    return [float(f"{v:.3g}") if isinstance(v, float) else v for v in values.tolist()]


def _plain(value: Any) -> Any:
    """JSON has no infinity, and eight digits are plenty."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return float(f"{value:.8g}") if math.isfinite(value) else None
    return value
